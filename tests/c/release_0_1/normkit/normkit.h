/* The declarations that programs built against release 0.1 were compiled with. Never edit them:
 * a test that fails with this header and passes with the current one shows a broken ABI. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef int32_t normkit_status;
enum {
  NORMKIT_OK = 0,
  NORMKIT_INVALID_TYPE = 1,
  NORMKIT_INVALID_VALUE = 2,
  NORMKIT_OUT_OF_MEMORY = 3,
  NORMKIT_UNAVAILABLE = 4,
  NORMKIT_DEVICE_FAILURE = 5,
  NORMKIT_UNEXPECTED = -1
};

const char* normkit_last_error(void);

enum { NORMKIT_MAX_RANK = 16 };

typedef int32_t normkit_dtype;
enum {
  NORMKIT_FLOAT16 = 1,
  NORMKIT_BFLOAT16 = 2,
  NORMKIT_FLOAT32 = 3,
  NORMKIT_FLOAT64 = 4,
  NORMKIT_INT32 = 5,
  NORMKIT_INT64 = 6
};

typedef int32_t normkit_device_kind;
enum { NORMKIT_DEVICE_CPU = 0, NORMKIT_DEVICE_CUDA = 1, NORMKIT_DEVICE_WEBGPU = 2 };

typedef struct normkit_tensor {
  size_t struct_size;
  const void* data;
  normkit_dtype dtype;
  int32_t rank;
  const int64_t* shape;
  const int64_t* strides;
  normkit_device_kind device_kind;
  int32_t device_index;
  uint64_t byte_offset;
} normkit_tensor;

#define NORMKIT_TENSOR_INIT(data, dtype, rank, shape) \
  {sizeof(normkit_tensor), (data), (dtype), (rank), (shape), NULL, NORMKIT_DEVICE_CPU, 0, 0}

typedef void (*normkit_task)(void* argument, int index);

typedef void (*normkit_parallel_for)(void* user, int count, normkit_task task, void* argument);

typedef struct normkit_context {
  size_t struct_size;
  void* stream;
  void* scratch;
  size_t scratch_bytes;
  size_t* required_scratch_bytes;
  normkit_parallel_for parallel_for;
  void* parallel_for_user;
  size_t parallel_for_threads;
} normkit_context;

#define NORMKIT_CONTEXT_INIT {sizeof(normkit_context), NULL, NULL, 0, NULL, NULL, NULL, 1}

typedef struct normkit_lp_normalize_options {
  size_t struct_size;
  const int64_t* axes;
  size_t axis_count;
  int p;
  double eps;
} normkit_lp_normalize_options;

#define NORMKIT_LP_NORMALIZE_OPTIONS_INIT {sizeof(normkit_lp_normalize_options), NULL, 0, 2, 0.0}

normkit_status normkit_lp_normalize(const normkit_tensor* x, const normkit_tensor* out,
                                    const normkit_lp_normalize_options* options,
                                    const normkit_context* context);

typedef struct normkit_layer_norm_options {
  size_t struct_size;
  const int64_t* axes;
  size_t axis_count;
  const normkit_tensor* weight;
  const normkit_tensor* bias;
  const normkit_tensor* mean;
  const normkit_tensor* rstd;
  double eps;
} normkit_layer_norm_options;

#define NORMKIT_LAYER_NORM_OPTIONS_INIT \
  {sizeof(normkit_layer_norm_options), NULL, 0, NULL, NULL, NULL, NULL, 1e-5}

normkit_status normkit_layer_norm(const normkit_tensor* x, const normkit_tensor* out,
                                  const normkit_layer_norm_options* options,
                                  const normkit_context* context);

typedef int32_t normkit_even_window;
enum { NORMKIT_EVEN_WINDOW_ONNX = 0, NORMKIT_EVEN_WINDOW_TORCH = 1 };

typedef struct normkit_lrn_options {
  size_t struct_size;
  int32_t axis;
  normkit_even_window even_window;
  double alpha;
  double beta;
  double bias;
} normkit_lrn_options;

#define NORMKIT_LRN_OPTIONS_INIT \
  {sizeof(normkit_lrn_options), 1, NORMKIT_EVEN_WINDOW_ONNX, 1e-4, 0.75, 1.0}

normkit_status normkit_lrn(const normkit_tensor* x, int64_t size, const normkit_tensor* out,
                           const normkit_lrn_options* options, const normkit_context* context);

typedef struct normkit_normalize_options {
  size_t struct_size;
  const int64_t* axes;
  size_t axis_count;
  const normkit_tensor* weight;
  const normkit_tensor* bias;
  const normkit_tensor* rstd;
  double eps;
} normkit_normalize_options;

#define NORMKIT_NORMALIZE_OPTIONS_INIT \
  {sizeof(normkit_normalize_options), NULL, 0, NULL, NULL, NULL, 1e-5}

normkit_status normkit_normalize(const normkit_tensor* x, const normkit_tensor* mean,
                                 const normkit_tensor* variance, const normkit_tensor* out,
                                 const normkit_normalize_options* options,
                                 const normkit_context* context);

typedef struct normkit_moments_options {
  size_t struct_size;
  const int64_t* axes;
  size_t axis_count;
} normkit_moments_options;

#define NORMKIT_MOMENTS_OPTIONS_INIT {sizeof(normkit_moments_options), NULL, 0}

normkit_status normkit_moments(const normkit_tensor* x, const normkit_tensor* mean,
                               const normkit_tensor* variance,
                               const normkit_moments_options* options,
                               const normkit_context* context);

normkit_status normkit_merge_moments(const normkit_tensor* means, const normkit_tensor* variances,
                                     const normkit_tensor* counts, const normkit_tensor* mean,
                                     const normkit_tensor* variance,
                                     const normkit_context* context);

typedef struct normkit_rms_norm_options {
  size_t struct_size;
  const int64_t* axes;
  size_t axis_count;
  const normkit_tensor* weight;
  const normkit_tensor* rstd;
  double eps;
  double weight_offset;
} normkit_rms_norm_options;

#define NORMKIT_RMS_NORM_OPTIONS_INIT \
  {sizeof(normkit_rms_norm_options), NULL, 0, NULL, NULL, 1e-5, 0.0}

normkit_status normkit_rms_norm(const normkit_tensor* x, const normkit_tensor* out,
                                const normkit_rms_norm_options* options,
                                const normkit_context* context);

normkit_status normkit_add_layer_norm(const normkit_tensor* x, const normkit_tensor* residual,
                                      const normkit_tensor* out, const normkit_tensor* sum,
                                      const normkit_layer_norm_options* options,
                                      const normkit_context* context);

normkit_status normkit_add_rms_norm(const normkit_tensor* x, const normkit_tensor* residual,
                                    const normkit_tensor* out, const normkit_tensor* sum,
                                    const normkit_rms_norm_options* options,
                                    const normkit_context* context);

typedef int32_t normkit_activation;
enum { NORMKIT_ACTIVATION_NONE = 0, NORMKIT_ACTIVATION_SILU = 1 };

typedef struct normkit_group_norm_options {
  size_t struct_size;
  const normkit_tensor* weight;
  const normkit_tensor* bias;
  const normkit_tensor* mean;
  const normkit_tensor* rstd;
  normkit_activation activation;
  double eps;
} normkit_group_norm_options;

#define NORMKIT_GROUP_NORM_OPTIONS_INIT \
  {sizeof(normkit_group_norm_options), NULL, NULL, NULL, NULL, NORMKIT_ACTIVATION_NONE, 1e-5}

normkit_status normkit_group_norm(const normkit_tensor* x, int64_t groups,
                                  const normkit_tensor* out,
                                  const normkit_group_norm_options* options,
                                  const normkit_context* context);

typedef struct normkit_instance_norm_options {
  size_t struct_size;
  const normkit_tensor* weight;
  const normkit_tensor* bias;
  const normkit_tensor* mean;
  const normkit_tensor* rstd;
  double eps;
} normkit_instance_norm_options;

#define NORMKIT_INSTANCE_NORM_OPTIONS_INIT \
  {sizeof(normkit_instance_norm_options), NULL, NULL, NULL, NULL, 1e-5}

normkit_status normkit_instance_norm(const normkit_tensor* x, const normkit_tensor* out,
                                     const normkit_instance_norm_options* options,
                                     const normkit_context* context);

typedef struct normkit_batch_norm_options {
  size_t struct_size;
  const normkit_tensor* mean;
  const normkit_tensor* variance;
  const normkit_tensor* weight;
  const normkit_tensor* bias;
  const normkit_tensor* used_mean;
  const normkit_tensor* used_variance;
  double eps;
} normkit_batch_norm_options;

#define NORMKIT_BATCH_NORM_OPTIONS_INIT \
  {sizeof(normkit_batch_norm_options), NULL, NULL, NULL, NULL, NULL, NULL, 1e-5}

normkit_status normkit_batch_norm(const normkit_tensor* x, const normkit_tensor* out,
                                  const normkit_batch_norm_options* options,
                                  const normkit_context* context);

typedef struct normkit_mean_variance_normalize_options {
  size_t struct_size;
  const int64_t* axes;
  size_t axis_count;
} normkit_mean_variance_normalize_options;

#define NORMKIT_MEAN_VARIANCE_NORMALIZE_OPTIONS_INIT \
  {sizeof(normkit_mean_variance_normalize_options), NULL, 0}

normkit_status normkit_mean_variance_normalize(
    const normkit_tensor* x, const normkit_tensor* out,
    const normkit_mean_variance_normalize_options* options, const normkit_context* context);

normkit_status normkit_lp_normalize_backward(const normkit_tensor* dy, const normkit_tensor* x,
                                             const normkit_tensor* dx,
                                             const normkit_lp_normalize_options* options,
                                             const normkit_context* context);

normkit_status normkit_lrn_backward(const normkit_tensor* dy, const normkit_tensor* x, int64_t size,
                                    const normkit_tensor* dx, const normkit_lrn_options* options,
                                    const normkit_context* context);

typedef struct normkit_layer_norm_backward_options {
  size_t struct_size;
  const int64_t* axes;
  size_t axis_count;
  const normkit_tensor* weight;
  const normkit_tensor* dweight;
  const normkit_tensor* dbias;
  double eps;
} normkit_layer_norm_backward_options;

#define NORMKIT_LAYER_NORM_BACKWARD_OPTIONS_INIT \
  {sizeof(normkit_layer_norm_backward_options), NULL, 0, NULL, NULL, NULL, 1e-5}

normkit_status normkit_layer_norm_backward(const normkit_tensor* dy, const normkit_tensor* x,
                                           const normkit_tensor* dx,
                                           const normkit_layer_norm_backward_options* options,
                                           const normkit_context* context);

typedef struct normkit_rms_norm_backward_options {
  size_t struct_size;
  const int64_t* axes;
  size_t axis_count;
  const normkit_tensor* weight;
  const normkit_tensor* dweight;
  double eps;
  double weight_offset;
} normkit_rms_norm_backward_options;

#define NORMKIT_RMS_NORM_BACKWARD_OPTIONS_INIT \
  {sizeof(normkit_rms_norm_backward_options), NULL, 0, NULL, NULL, 1e-5, 0.0}

normkit_status normkit_rms_norm_backward(const normkit_tensor* dy, const normkit_tensor* x,
                                         const normkit_tensor* dx,
                                         const normkit_rms_norm_backward_options* options,
                                         const normkit_context* context);

normkit_status normkit_add_layer_norm_backward(const normkit_tensor* dy, const normkit_tensor* dsum,
                                               const normkit_tensor* sum, const normkit_tensor* dx,
                                               const normkit_layer_norm_backward_options* options,
                                               const normkit_context* context);

normkit_status normkit_add_rms_norm_backward(const normkit_tensor* dy, const normkit_tensor* dsum,
                                             const normkit_tensor* sum, const normkit_tensor* dx,
                                             const normkit_rms_norm_backward_options* options,
                                             const normkit_context* context);

typedef struct normkit_group_norm_backward_options {
  size_t struct_size;
  const normkit_tensor* weight;
  const normkit_tensor* bias;
  const normkit_tensor* dweight;
  const normkit_tensor* dbias;
  normkit_activation activation;
  double eps;
} normkit_group_norm_backward_options;

#define NORMKIT_GROUP_NORM_BACKWARD_OPTIONS_INIT \
  {sizeof(normkit_group_norm_backward_options),  \
   NULL,                                         \
   NULL,                                         \
   NULL,                                         \
   NULL,                                         \
   NORMKIT_ACTIVATION_NONE,                      \
   1e-5}

normkit_status normkit_group_norm_backward(const normkit_tensor* dy, const normkit_tensor* x,
                                           int64_t groups, const normkit_tensor* dx,
                                           const normkit_group_norm_backward_options* options,
                                           const normkit_context* context);

typedef struct normkit_instance_norm_backward_options {
  size_t struct_size;
  const normkit_tensor* weight;
  const normkit_tensor* dweight;
  const normkit_tensor* dbias;
  double eps;
} normkit_instance_norm_backward_options;

#define NORMKIT_INSTANCE_NORM_BACKWARD_OPTIONS_INIT \
  {sizeof(normkit_instance_norm_backward_options), NULL, NULL, NULL, 1e-5}

normkit_status normkit_instance_norm_backward(const normkit_tensor* dy, const normkit_tensor* x,
                                              const normkit_tensor* dx,
                                              const normkit_instance_norm_backward_options* options,
                                              const normkit_context* context);

typedef struct normkit_batch_norm_backward_options {
  size_t struct_size;
  const normkit_tensor* mean;
  const normkit_tensor* variance;
  const normkit_tensor* weight;
  const normkit_tensor* dweight;
  const normkit_tensor* dbias;
  double eps;
} normkit_batch_norm_backward_options;

#define NORMKIT_BATCH_NORM_BACKWARD_OPTIONS_INIT \
  {sizeof(normkit_batch_norm_backward_options), NULL, NULL, NULL, NULL, NULL, 1e-5}

normkit_status normkit_batch_norm_backward(const normkit_tensor* dy, const normkit_tensor* x,
                                           const normkit_tensor* dx,
                                           const normkit_batch_norm_backward_options* options,
                                           const normkit_context* context);

typedef struct normkit_normalize_backward_options {
  size_t struct_size;
  const int64_t* axes;
  size_t axis_count;
  const normkit_tensor* weight;
  const normkit_tensor* g_mean;
  const normkit_tensor* gx_mean;
  const normkit_tensor* dweight;
  const normkit_tensor* dbias;
  const normkit_tensor* g_sum;
  const normkit_tensor* gx_sum;
  double eps;
} normkit_normalize_backward_options;

#define NORMKIT_NORMALIZE_BACKWARD_OPTIONS_INIT \
  {sizeof(normkit_normalize_backward_options),  \
   NULL,                                        \
   0,                                           \
   NULL,                                        \
   NULL,                                        \
   NULL,                                        \
   NULL,                                        \
   NULL,                                        \
   NULL,                                        \
   NULL,                                        \
   1e-5}

normkit_status normkit_normalize_backward(const normkit_tensor* dy, const normkit_tensor* x,
                                          const normkit_tensor* mean,
                                          const normkit_tensor* variance, const normkit_tensor* dx,
                                          const normkit_normalize_backward_options* options,
                                          const normkit_context* context);

const char* normkit_version(void);

normkit_status normkit_set_num_threads(int n);
normkit_status normkit_get_num_threads(int* count);

normkit_status normkit_instruction_sets(const char* const** names, size_t* count);

normkit_status normkit_set_instruction_set(const char* name);
normkit_status normkit_get_instruction_set(const char** name);

typedef struct normkit_backend_info {
  size_t struct_size;
  const char* name;
  size_t device_count;
  const char* unavailable_reason;
} normkit_backend_info;

#define NORMKIT_BACKEND_INFO_INIT {sizeof(normkit_backend_info), NULL, 0, NULL}

typedef struct normkit_device_info {
  size_t struct_size;
  const char* name;
  normkit_device_kind device_kind;
  int32_t device_index;
  uint64_t memory_bytes;
} normkit_device_info;

#define NORMKIT_DEVICE_INFO_INIT {sizeof(normkit_device_info), NULL, NORMKIT_DEVICE_CPU, 0, 0}

normkit_status normkit_get_backend_count(size_t* count);

normkit_status normkit_get_backend_info(size_t backend, normkit_backend_info* info);
normkit_status normkit_get_device_info(size_t backend, size_t device, normkit_device_info* info);
