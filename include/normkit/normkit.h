/* The C interface (C99). Functions may be called from any thread, and none aborts or prints.
 *
 * A struct starts with its own size, which its _INIT macro fills in along with the defaults.
 * Later releases only append fields, whose default is zero, so a program and the library need not
 * have been built from the same header: fields that the program lacks take their defaults, and
 * fields that the library lacks are refused unless they are zero. */
#ifndef NORMKIT_NORMKIT_H
#define NORMKIT_NORMKIT_H

#include <stddef.h>
#include <stdint.h>

#include "normkit/export.h"

#ifdef __cplusplus
extern "C" {
#endif

/** This header's release. normkit_version gives the library's. */
#define NORMKIT_VERSION_MAJOR 0
#define NORMKIT_VERSION_MINOR 2
#define NORMKIT_VERSION_PATCH 0
#define NORMKIT_VERSION_AT_LEAST(major, minor, patch)                                            \
  ((NORMKIT_VERSION_MAJOR * 1000000) + (NORMKIT_VERSION_MINOR * 1000) + NORMKIT_VERSION_PATCH >= \
   ((major) * 1000000) + ((minor) * 1000) + (patch))

/* ---- Errors ---- */

typedef int32_t normkit_status;
enum {
  NORMKIT_OK = 0,
  NORMKIT_INVALID_TYPE = 1,   /**< An argument has the wrong dtype. */
  NORMKIT_INVALID_VALUE = 2,  /**< A wrong value, shape or layout, or mixed devices. */
  NORMKIT_OUT_OF_MEMORY = 3,  /**< Host or device memory ran out. */
  NORMKIT_UNAVAILABLE = 4,    /**< This build or this machine lacks the back end. */
  NORMKIT_DEVICE_FAILURE = 5, /**< The device or its driver reported an error. */
  NORMKIT_UNEXPECTED = -1     /**< Any other failure, such as an exception from a callback. */
};

/** The message of this thread's latest failed call, or "". It lasts until the next one fails. */
NORMKIT_API const char* normkit_last_error(void);

/* ---- Tensors ---- */

enum { NORMKIT_MAX_RANK = 16 };

/** The first four are the float types. The next two serve as counts and positions, and the rest as
 *  quantized values and their scales. */
typedef int32_t normkit_dtype;
enum {
  NORMKIT_FLOAT16 = 1,
  NORMKIT_BFLOAT16 = 2,
  NORMKIT_FLOAT32 = 3,
  NORMKIT_FLOAT64 = 4,
  NORMKIT_INT32 = 5,
  NORMKIT_INT64 = 6,
  NORMKIT_FLOAT8_E4M3FN = 7,
  NORMKIT_FLOAT8_E5M2 = 8,
  NORMKIT_INT8 = 9,
  NORMKIT_FLOAT8_E8M0FNU = 10
};

typedef int32_t normkit_device_kind;
enum { NORMKIT_DEVICE_CPU = 0, NORMKIT_DEVICE_CUDA = 1, NORMKIT_DEVICE_WEBGPU = 2 };

/** A tensor that the caller owns. Nothing here is kept after a call returns. */
typedef struct normkit_tensor {
  size_t struct_size;
  /** The device's name for the memory: an address on the CPU and CUDA. An output's is written. */
  const void* data;
  normkit_dtype dtype;
  int32_t rank;
  const int64_t* shape;
  /** In elements; they may be negative, or zero in an input. NULL means dense and row-major. */
  const int64_t* strides;
  normkit_device_kind device_kind;
  int32_t device_index;
  /** From `data` to the element at index 0 on every axis. */
  uint64_t byte_offset;
} normkit_tensor;

/** A dense tensor on the CPU. */
#define NORMKIT_TENSOR_INIT(data, dtype, rank, shape) \
  {sizeof(normkit_tensor), (data), (dtype), (rank), (shape), NULL, NORMKIT_DEVICE_CPU, 0, 0}

/* ---- How a call runs ---- */

typedef void (*normkit_task)(void* argument, int index);

/** Must call `task(argument, i)` once for each i in [0, count), in any order and on any threads,
 *  and return when all have returned. Tasks never wait for each other. */
typedef void (*normkit_parallel_for)(void* user, int count, normkit_task task, void* argument);

typedef struct normkit_context {
  size_t struct_size;
  /** The cudaStream_t for tensors on a CUDA device; NULL is the default stream. */
  void* stream;
  /** Working memory on the tensors' device, at any alignment, used by no other call at the same
   *  time. If NULL, normkit allocates what it needs. Too small a buffer is an error. */
  void* scratch;
  size_t scratch_bytes;
  /** If set, the call checks its arguments, stores the scratch bytes that it needs here, and does
   *  nothing else. */
  size_t* required_scratch_bytes;
  /** Lends the program's threads to a CPU call, in place of normkit's own. */
  normkit_parallel_for parallel_for;
  void* parallel_for_user;
  /** How many tasks can run at once; `count` never exceeds it. */
  size_t parallel_for_threads;
} normkit_context;

#define NORMKIT_CONTEXT_INIT {sizeof(normkit_context), NULL, NULL, 0, NULL, NULL, NULL, 1}

/* ---- Operators ----
 *
 * Each runs on the device where its tensors live, and finds bad input before it writes anything.
 * `options` and `context` may be NULL for the defaults, and so may each tensor in the options.
 *
 * `out` has x's shape, with any strides, and may be x itself. `axes` lists `axis_count`
 * axes, counted from the end if negative; NULL means the last one. Statistics have x's shape with
 * the reduced axes either of length 1 or left out, and as outputs are float32 or float64.
 *
 * All that have an `out`, but normkit_lrn, end in the same options. `activation` is applied last;
 * leaky ReLU multiplies what is below 0 by `negative_slope`, which starts as 0. `out` is then
 * rounded once, to `dtype`: 0 for x's or the sum's, or float32 from 16 bits, or the other way
 * round. `neighbours` adds the steps on either side of the norm. */

typedef int32_t normkit_activation;
enum {
  NORMKIT_ACTIVATION_NONE = 0,
  NORMKIT_ACTIVATION_SILU = 1,
  NORMKIT_ACTIVATION_SIGMOID = 2,
  NORMKIT_ACTIVATION_TANH = 3,
  NORMKIT_ACTIVATION_RELU = 4,
  NORMKIT_ACTIVATION_LEAKY_RELU = 5,
  NORMKIT_ACTIVATION_GELU = 6,
  NORMKIT_ACTIVATION_GELU_TANH = 7
};

/** The elementwise steps beside a norm, for its forward and its backward call:
 *
 *      s = x * x_scale + residual
 *      out = rope(activation((norm(s) * weight + bias) * scale + shift))
 *      values, scales = quantize(out)
 *
 *  Any tensor may be NULL, and one that the operator lacks is refused. */
typedef struct normkit_neighbours {
  size_t struct_size;

  /** Each is broadcast against x, has x's dtype or float32, and counts as its own activation of
   *  itself plus its offset. Only normkit_layer_norm, normkit_rms_norm and their fused adds have
   *  `x_scale`. */
  const normkit_tensor* x_scale;
  const normkit_tensor* scale;
  const normkit_tensor* shift;
  double x_scale_offset;
  double scale_offset;
  double shift_offset;
  normkit_activation x_scale_activation;
  normkit_activation scale_activation;
  normkit_activation shift_activation;

  /** The rotation, for normkit_layer_norm and normkit_rms_norm over the last axis. A pair (a, b)
   *  becomes (a * cos - b * sin, a * sin + b * cos). Column i pairs with i + half, or if
   *  `interleaved` is not 0, column 2i with 2i + 1. */
  int32_t interleaved;
  /** Their last axis is half the rotated width; further columns of x pass through. The other axes
   *  broadcast against x's, or with `positions` there is one other, which those index. */
  const normkit_tensor* cos;
  const normkit_tensor* sin;
  /** int32 or int64, broadcast against x without its last axis. One outside the tables gives a row
   *  of NaN. */
  const normkit_tensor* positions;

  /** An output of x's shape, in fp8 or int8: out / d, rounded to nearest even and saturated. With
   *  it `out` may be NULL. It is for normkit_lp_normalize, normkit_layer_norm, normkit_rms_norm and
   *  their fused adds over the last axis, and needs `scales` or `given_scale`. */
  const normkit_tensor* values;
  /** An output of shape (..., blocks): d = max(the block's largest magnitude, `min_amax`) / the
   *  values' largest. It is float32, or NORMKIT_FLOAT8_E8M0FNU, to which d is rounded up. */
  const normkit_tensor* scales;
  /** One float32, which is d for all. */
  const normkit_tensor* given_scale;
  int64_t block; /**< 32, 64 or 128 columns, or 0 for the whole row. */
  double min_amax;

  /** Outputs of a backward call, in their operands' shapes and any float type. */
  const normkit_tensor* dx_scale;
  const normkit_tensor* dscale;
  const normkit_tensor* dshift;
  /** For the backward call of a fused add: its x, which `dx_scale` needs, and an output for the
   *  gradient of its residual. */
  const normkit_tensor* addend;
  const normkit_tensor* dresidual;
} normkit_neighbours;

/* clang-format off */
#define NORMKIT_NEIGHBOURS_INIT                                                               \
  {sizeof(normkit_neighbours), NULL, NULL, NULL, 0.0, 0.0, 0.0, 0, 0, 0, 0, NULL, NULL, NULL, \
   NULL, NULL, NULL, 0, 1e-10, NULL, NULL, NULL, NULL, NULL}
/* clang-format on */

typedef struct normkit_lp_normalize_options {
  size_t struct_size;
  const int64_t* axes;
  size_t axis_count;
  int p; /**< 1 or 2. */
  double eps;
  normkit_dtype dtype;
  normkit_activation activation;
  double negative_slope;
  const normkit_neighbours* neighbours;
} normkit_lp_normalize_options;

#define NORMKIT_LP_NORMALIZE_OPTIONS_INIT \
  {sizeof(normkit_lp_normalize_options), NULL, 0, 2, 0.0, 0, 0, 0.0, NULL}

/** out = x / max(p-norm of x, eps), and 0 where that divisor is 0. */
NORMKIT_API normkit_status normkit_lp_normalize(const normkit_tensor* x, const normkit_tensor* out,
                                                const normkit_lp_normalize_options* options,
                                                const normkit_context* context);

typedef struct normkit_layer_norm_options {
  size_t struct_size;
  const int64_t* axes;
  size_t axis_count;
  /** Of x's dtype or float32. Shaped as the normalized axes, or broadcast against x. */
  const normkit_tensor* weight;
  const normkit_tensor* bias;
  /** Outputs. */
  const normkit_tensor* mean;
  const normkit_tensor* rstd;
  double eps;
  normkit_dtype dtype;
  normkit_activation activation;
  double negative_slope;
  const normkit_neighbours* neighbours;
} normkit_layer_norm_options;

#define NORMKIT_LAYER_NORM_OPTIONS_INIT \
  {sizeof(normkit_layer_norm_options), NULL, 0, NULL, NULL, NULL, NULL, 1e-5, 0, 0, 0.0, NULL}

/** out = (x - mean) * rstd * weight + bias, where rstd = 1 / sqrt(variance + eps). */
NORMKIT_API normkit_status normkit_layer_norm(const normkit_tensor* x, const normkit_tensor* out,
                                              const normkit_layer_norm_options* options,
                                              const normkit_context* context);

/** Where an LRN window of even size takes its extra channel: above (ONNX) or below (PyTorch). */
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

/** out = x / pow(bias + alpha / size * sum of squares, beta), over `size` neighbouring channels. */
NORMKIT_API normkit_status normkit_lrn(const normkit_tensor* x, int64_t size,
                                       const normkit_tensor* out,
                                       const normkit_lrn_options* options,
                                       const normkit_context* context);

typedef struct normkit_normalize_options {
  size_t struct_size;
  const int64_t* axes;
  size_t axis_count;
  const normkit_tensor* weight;
  const normkit_tensor* bias;
  /** An output. */
  const normkit_tensor* rstd;
  double eps;
  normkit_dtype dtype;
  normkit_activation activation;
  double negative_slope;
  const normkit_neighbours* neighbours;
} normkit_normalize_options;

#define NORMKIT_NORMALIZE_OPTIONS_INIT \
  {sizeof(normkit_normalize_options), NULL, 0, NULL, NULL, NULL, 1e-5, 0, 0, 0.0, NULL}

/** normkit_layer_norm from the caller's mean and variance, which may have any float type. */
NORMKIT_API normkit_status normkit_normalize(const normkit_tensor* x, const normkit_tensor* mean,
                                             const normkit_tensor* variance,
                                             const normkit_tensor* out,
                                             const normkit_normalize_options* options,
                                             const normkit_context* context);

typedef struct normkit_moments_options {
  size_t struct_size;
  const int64_t* axes;
  size_t axis_count;
} normkit_moments_options;

#define NORMKIT_MOMENTS_OPTIONS_INIT {sizeof(normkit_moments_options), NULL, 0}

/** The mean and the variance (divided by N) of x. Those of an empty group are NaN. */
NORMKIT_API normkit_status normkit_moments(const normkit_tensor* x, const normkit_tensor* mean,
                                           const normkit_tensor* variance,
                                           const normkit_moments_options* options,
                                           const normkit_context* context);

/** The moments of a whole from those of its parts, which are stacked on axis 0. `counts` has an
 *  integer or float type and holds one count for each part, on the CPU or on the device of `means`,
 *  or one for each mean, on that device. Parts with count 0 are ignored. */
NORMKIT_API normkit_status normkit_merge_moments(
    const normkit_tensor* means, const normkit_tensor* variances, const normkit_tensor* counts,
    const normkit_tensor* mean, const normkit_tensor* variance, const normkit_context* context);

typedef struct normkit_rms_norm_options {
  size_t struct_size;
  const int64_t* axes;
  size_t axis_count;
  /** As for normkit_layer_norm. */
  const normkit_tensor* weight;
  /** An output. */
  const normkit_tensor* rstd;
  double eps;
  /** Added to the weight. With no weight the factor is 1, whatever this is. */
  double weight_offset;
  normkit_dtype dtype;
  normkit_activation activation;
  double negative_slope;
  const normkit_neighbours* neighbours;
} normkit_rms_norm_options;

#define NORMKIT_RMS_NORM_OPTIONS_INIT \
  {sizeof(normkit_rms_norm_options), NULL, 0, NULL, NULL, 1e-5, 0.0, 0, 0, 0.0, NULL}

/** out = x * rstd * (weight + weight_offset), where rstd = 1 / sqrt(mean of squares + eps). */
NORMKIT_API normkit_status normkit_rms_norm(const normkit_tensor* x, const normkit_tensor* out,
                                            const normkit_rms_norm_options* options,
                                            const normkit_context* context);

/** sum = x * x_scale + residual, and `out` is normkit_layer_norm of that sum. All four have one
 *  shape. The residual has x's dtype, or float32 beside 16 bits, and the sum has the residual's.
 *  Either output may be x or residual, but not the same. */
NORMKIT_API normkit_status normkit_add_layer_norm(const normkit_tensor* x,
                                                  const normkit_tensor* residual,
                                                  const normkit_tensor* out,
                                                  const normkit_tensor* sum,
                                                  const normkit_layer_norm_options* options,
                                                  const normkit_context* context);

/** As normkit_add_layer_norm, with normkit_rms_norm. */
NORMKIT_API normkit_status normkit_add_rms_norm(const normkit_tensor* x,
                                                const normkit_tensor* residual,
                                                const normkit_tensor* out,
                                                const normkit_tensor* sum,
                                                const normkit_rms_norm_options* options,
                                                const normkit_context* context);

/* In the next three x is (N, C, ...), with any number of spatial axes and in any memory order.
 * Weight and bias have shape (C), and x's dtype or float32. */

typedef struct normkit_group_norm_options {
  size_t struct_size;
  const normkit_tensor* weight;
  const normkit_tensor* bias;
  /** Outputs of shape (N, groups). */
  const normkit_tensor* mean;
  const normkit_tensor* rstd;
  normkit_activation activation;
  double eps;
  normkit_dtype dtype;
  int32_t reserved; /**< Must be 0. */
  double negative_slope;
  const normkit_neighbours* neighbours;
} normkit_group_norm_options;

/* clang-format off */
#define NORMKIT_GROUP_NORM_OPTIONS_INIT                                                          \
  {sizeof(normkit_group_norm_options), NULL, NULL, NULL, NULL, NORMKIT_ACTIVATION_NONE, 1e-5, 0, \
   0, 0.0, NULL}
/* clang-format on */

/** normkit_layer_norm over each of a sample's `groups` runs of channels. */
NORMKIT_API normkit_status normkit_group_norm(const normkit_tensor* x, int64_t groups,
                                              const normkit_tensor* out,
                                              const normkit_group_norm_options* options,
                                              const normkit_context* context);

typedef struct normkit_instance_norm_options {
  size_t struct_size;
  const normkit_tensor* weight;
  const normkit_tensor* bias;
  /** Outputs of shape (N, C). */
  const normkit_tensor* mean;
  const normkit_tensor* rstd;
  double eps;
  normkit_dtype dtype;
  normkit_activation activation;
  double negative_slope;
  const normkit_neighbours* neighbours;
} normkit_instance_norm_options;

#define NORMKIT_INSTANCE_NORM_OPTIONS_INIT \
  {sizeof(normkit_instance_norm_options), NULL, NULL, NULL, NULL, 1e-5, 0, 0, 0.0, NULL}

/** normkit_layer_norm over each channel of each sample. */
NORMKIT_API normkit_status normkit_instance_norm(const normkit_tensor* x, const normkit_tensor* out,
                                                 const normkit_instance_norm_options* options,
                                                 const normkit_context* context);

typedef struct normkit_running_statistics {
  size_t struct_size;
  /** Of shape (C) and any float type. Each becomes (1 - momentum) * itself + momentum * the
   *  batch's, the variance being divided by N - 1. */
  const normkit_tensor* running_mean;
  const normkit_tensor* running_variance;
  double momentum;
} normkit_running_statistics;

#define NORMKIT_RUNNING_STATISTICS_INIT {sizeof(normkit_running_statistics), NULL, NULL, 0.1}

typedef struct normkit_batch_norm_options {
  size_t struct_size;
  /** Of shape (C) and any float type. Give both, or neither for the batch's own. */
  const normkit_tensor* mean;
  const normkit_tensor* variance;
  const normkit_tensor* weight;
  const normkit_tensor* bias;
  /** Outputs of shape (C): the batch's statistics, or copies of the given ones. */
  const normkit_tensor* used_mean;
  const normkit_tensor* used_variance;
  double eps;
  normkit_dtype dtype;
  normkit_activation activation;
  double negative_slope;
  const normkit_neighbours* neighbours;
  /** Only with the batch's own statistics. */
  const normkit_running_statistics* running;
} normkit_batch_norm_options;

/* clang-format off */
#define NORMKIT_BATCH_NORM_OPTIONS_INIT                                                     \
  {sizeof(normkit_batch_norm_options), NULL, NULL, NULL, NULL, NULL, NULL, 1e-5, 0, 0, 0.0, \
   NULL, NULL}
/* clang-format on */

/** normkit_layer_norm, or normkit_normalize, over each channel of the whole batch. */
NORMKIT_API normkit_status normkit_batch_norm(const normkit_tensor* x, const normkit_tensor* out,
                                              const normkit_batch_norm_options* options,
                                              const normkit_context* context);

typedef struct normkit_mean_variance_normalize_options {
  size_t struct_size;
  /** Here NULL means axes 0, 2 and 3. */
  const int64_t* axes;
  size_t axis_count;
  normkit_dtype dtype;
  normkit_activation activation;
  double negative_slope;
  const normkit_neighbours* neighbours;
} normkit_mean_variance_normalize_options;

#define NORMKIT_MEAN_VARIANCE_NORMALIZE_OPTIONS_INIT \
  {sizeof(normkit_mean_variance_normalize_options), NULL, 0, 0, 0, 0.0, NULL}

/** out = (x - mean) / (sqrt(variance) + 1e-9). */
NORMKIT_API normkit_status normkit_mean_variance_normalize(
    const normkit_tensor* x, const normkit_tensor* out,
    const normkit_mean_variance_normalize_options* options, const normkit_context* context);

/* ---- Gradients ----
 *
 * On the CPU and CUDA. Each takes dy, the gradient of `out`, and the forward call's inputs. dy has
 * the shape and dtype of `out`, and dx has x's, with any strides. The bias is read only for an
 * activation or `dscale`. `dweight` and `dbias` have a shape that the weight could have, and any
 * float type. Outputs are overwritten, and share no memory with another tensor. Any may be NULL,
 * but for the dx of the first two functions.
 *
 * The `saved_` options are the forward call's statistics, in float64. They may be NULL, and spare a
 * pass over an x whose groups don't fit on a GPU's chip. */

/** The divisor counts as a constant where eps is above the norm. */
NORMKIT_API normkit_status normkit_lp_normalize_backward(
    const normkit_tensor* dy, const normkit_tensor* x, const normkit_tensor* dx,
    const normkit_lp_normalize_options* options, const normkit_context* context);

NORMKIT_API normkit_status normkit_lrn_backward(const normkit_tensor* dy, const normkit_tensor* x,
                                                int64_t size, const normkit_tensor* dx,
                                                const normkit_lrn_options* options,
                                                const normkit_context* context);

typedef struct normkit_layer_norm_backward_options {
  size_t struct_size;
  const int64_t* axes;
  size_t axis_count;
  const normkit_tensor* weight;
  /** Outputs. */
  const normkit_tensor* dweight;
  const normkit_tensor* dbias;
  double eps;
  const normkit_tensor* bias;
  normkit_dtype dtype;
  normkit_activation activation;
  double negative_slope;
  const normkit_neighbours* neighbours;
  const normkit_tensor* saved_mean;
  const normkit_tensor* saved_rstd;
} normkit_layer_norm_backward_options;

/* clang-format off */
#define NORMKIT_LAYER_NORM_BACKWARD_OPTIONS_INIT                                             \
  {sizeof(normkit_layer_norm_backward_options), NULL, 0, NULL, NULL, NULL, 1e-5, NULL, 0, 0, \
   0.0, NULL, NULL, NULL}
/* clang-format on */

NORMKIT_API normkit_status normkit_layer_norm_backward(
    const normkit_tensor* dy, const normkit_tensor* x, const normkit_tensor* dx,
    const normkit_layer_norm_backward_options* options, const normkit_context* context);

typedef struct normkit_rms_norm_backward_options {
  size_t struct_size;
  const int64_t* axes;
  size_t axis_count;
  const normkit_tensor* weight;
  /** An output. */
  const normkit_tensor* dweight;
  double eps;
  double weight_offset;
  normkit_dtype dtype;
  normkit_activation activation;
  double negative_slope;
  const normkit_neighbours* neighbours;
  const normkit_tensor* saved_rstd;
} normkit_rms_norm_backward_options;

/* clang-format off */
#define NORMKIT_RMS_NORM_BACKWARD_OPTIONS_INIT                                                 \
  {sizeof(normkit_rms_norm_backward_options), NULL, 0, NULL, NULL, 1e-5, 0.0, 0, 0, 0.0, NULL, \
   NULL}
/* clang-format on */

NORMKIT_API normkit_status normkit_rms_norm_backward(
    const normkit_tensor* dy, const normkit_tensor* x, const normkit_tensor* dx,
    const normkit_rms_norm_backward_options* options, const normkit_context* context);

/** `sum` is the forward call's output, and `dsum` its gradient, or NULL. dx may have 16 bits
 *  beside a float32 sum. Without `x_scale` it is the residual's gradient too. */
NORMKIT_API normkit_status normkit_add_layer_norm_backward(
    const normkit_tensor* dy, const normkit_tensor* dsum, const normkit_tensor* sum,
    const normkit_tensor* dx, const normkit_layer_norm_backward_options* options,
    const normkit_context* context);

NORMKIT_API normkit_status normkit_add_rms_norm_backward(
    const normkit_tensor* dy, const normkit_tensor* dsum, const normkit_tensor* sum,
    const normkit_tensor* dx, const normkit_rms_norm_backward_options* options,
    const normkit_context* context);

typedef struct normkit_group_norm_backward_options {
  size_t struct_size;
  const normkit_tensor* weight;
  const normkit_tensor* bias;
  /** Outputs. */
  const normkit_tensor* dweight;
  const normkit_tensor* dbias;
  normkit_activation activation;
  double eps;
  normkit_dtype dtype;
  int32_t reserved; /**< Must be 0. */
  double negative_slope;
  const normkit_neighbours* neighbours;
  const normkit_tensor* saved_mean;
  const normkit_tensor* saved_rstd;
} normkit_group_norm_backward_options;

/* clang-format off */
#define NORMKIT_GROUP_NORM_BACKWARD_OPTIONS_INIT                                                 \
  {sizeof(normkit_group_norm_backward_options), NULL, NULL, NULL, NULL, NORMKIT_ACTIVATION_NONE, \
   1e-5, 0, 0, 0.0, NULL, NULL, NULL}
/* clang-format on */

NORMKIT_API normkit_status normkit_group_norm_backward(
    const normkit_tensor* dy, const normkit_tensor* x, int64_t groups, const normkit_tensor* dx,
    const normkit_group_norm_backward_options* options, const normkit_context* context);

typedef struct normkit_instance_norm_backward_options {
  size_t struct_size;
  const normkit_tensor* weight;
  /** Outputs. */
  const normkit_tensor* dweight;
  const normkit_tensor* dbias;
  double eps;
  const normkit_tensor* bias;
  normkit_dtype dtype;
  normkit_activation activation;
  double negative_slope;
  const normkit_neighbours* neighbours;
  const normkit_tensor* saved_mean;
  const normkit_tensor* saved_rstd;
} normkit_instance_norm_backward_options;

/* clang-format off */
#define NORMKIT_INSTANCE_NORM_BACKWARD_OPTIONS_INIT                                         \
  {sizeof(normkit_instance_norm_backward_options), NULL, NULL, NULL, 1e-5, NULL, 0, 0, 0.0, \
   NULL, NULL, NULL}
/* clang-format on */

NORMKIT_API normkit_status normkit_instance_norm_backward(
    const normkit_tensor* dy, const normkit_tensor* x, const normkit_tensor* dx,
    const normkit_instance_norm_backward_options* options, const normkit_context* context);

typedef struct normkit_batch_norm_backward_options {
  size_t struct_size;
  /** Those that the forward call was given, which are constants. NULL if it used the batch's. */
  const normkit_tensor* mean;
  const normkit_tensor* variance;
  const normkit_tensor* weight;
  /** Outputs. */
  const normkit_tensor* dweight;
  const normkit_tensor* dbias;
  double eps;
  const normkit_tensor* bias;
  normkit_dtype dtype;
  normkit_activation activation;
  double negative_slope;
  const normkit_neighbours* neighbours;
  const normkit_tensor* saved_mean;
  const normkit_tensor* saved_variance;
} normkit_batch_norm_backward_options;

/* clang-format off */
#define NORMKIT_BATCH_NORM_BACKWARD_OPTIONS_INIT                                                \
  {sizeof(normkit_batch_norm_backward_options), NULL, NULL, NULL, NULL, NULL, 1e-5, NULL, 0, 0, \
   0.0, NULL, NULL, NULL}
/* clang-format on */

NORMKIT_API normkit_status normkit_batch_norm_backward(
    const normkit_tensor* dy, const normkit_tensor* x, const normkit_tensor* dx,
    const normkit_batch_norm_backward_options* options, const normkit_context* context);

typedef struct normkit_normalize_backward_options {
  size_t struct_size;
  const int64_t* axes;
  size_t axis_count;
  const normkit_tensor* weight;
  /** Shaped as the statistics, in any float type. NULL means 0. */
  const normkit_tensor* g_mean;
  const normkit_tensor* gx_mean;
  /** Outputs. */
  const normkit_tensor* dweight;
  const normkit_tensor* dbias;
  /** Outputs shaped as the statistics: each group's sum of g, and of g * n. */
  const normkit_tensor* g_sum;
  const normkit_tensor* gx_sum;
  double eps;
  const normkit_tensor* bias;
  normkit_dtype dtype;
  normkit_activation activation;
  double negative_slope;
  const normkit_neighbours* neighbours;
} normkit_normalize_backward_options;

/* clang-format off */
#define NORMKIT_NORMALIZE_BACKWARD_OPTIONS_INIT                                             \
  {sizeof(normkit_normalize_backward_options), NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL, \
   NULL, 1e-5, NULL, 0, 0, 0.0, NULL}
/* clang-format on */

/** dx = rstd * (g - g_mean - n * gx_mean), where g = dy * weight and n = (x - mean) * rstd. A group
 *  that is split over devices takes two calls: the totals of the first one's `g_sum` and `gx_sum`,
 *  divided by the whole group's length, are the second one's `g_mean` and `gx_mean`. */
NORMKIT_API normkit_status normkit_normalize_backward(
    const normkit_tensor* dy, const normkit_tensor* x, const normkit_tensor* mean,
    const normkit_tensor* variance, const normkit_tensor* dx,
    const normkit_normalize_backward_options* options, const normkit_context* context);

/* ---- Defaults, without macros ---- */

/** Fills `size` bytes as the _INIT macro does of the struct called `type`, such as
 *  "normkit_layer_norm_options", and sets its `struct_size` to `size`. */
NORMKIT_API normkit_status normkit_init(const char* type, void* target, size_t size);

/* ---- Operators by name ----
 *
 * `op` is one of the functions above without its prefix, such as "rms_norm". Tensors have the names
 * that they have there, and so do options, but `axes` is "axis". What is left out has its default,
 * which for "negative_slope" is 0.01. A choice, such as "activation", is its constant or its name:
 * NORMKIT_ACTIVATION_GELU or "gelu".
 *
 * The fields of normkit_neighbours and normkit_running_statistics are arguments too. To describe
 * quantized results, name their types: "values_dtype" is "float8_e4m3fn", "float8_e5m2" or "int8",
 * and "scale_dtype" is "float32" or "e8m0". These two have no constants. */

typedef int32_t normkit_argument_type;
enum {
  NORMKIT_ARGUMENT_TENSOR = 1, /**< A normkit_tensor. */
  NORMKIT_ARGUMENT_INT = 2,    /**< An int64_t. */
  NORMKIT_ARGUMENT_DOUBLE = 3,
  NORMKIT_ARGUMENT_STRING = 4, /**< Characters that end in a null one. */
  NORMKIT_ARGUMENT_INTS = 5,   /**< `count` of int64_t. */
  NORMKIT_ARGUMENT_DOUBLES = 6
};

/** It comes in arrays, so it has no `struct_size` and will never grow. */
typedef struct normkit_argument {
  const char* name;
  normkit_argument_type type;
  const void* value;
  size_t count; /**< Read only for a list. */
} normkit_argument;

NORMKIT_API normkit_status normkit_run(const char* op, const normkit_argument* arguments,
                                       size_t count, const normkit_context* context);

/** A dense tensor that has yet to be allocated. */
typedef struct normkit_layout {
  size_t struct_size;
  normkit_dtype dtype;
  int32_t rank;
  int64_t shape[NORMKIT_MAX_RANK];
  int64_t strides[NORMKIT_MAX_RANK];
  uint64_t bytes;
} normkit_layout;

#define NORMKIT_LAYOUT_INIT {sizeof(normkit_layout), 0, 0, {0}, {0}, 0}

/** The layout of the output called `output`, in x's memory order if it has x's shape. `arguments`
 *  need hold no output, and no `data` is read. Only what decides the layout is checked. */
NORMKIT_API normkit_status normkit_describe_result(const char* op,
                                                   const normkit_argument* arguments, size_t count,
                                                   const char* output, normkit_layout* layout);

/* ---- ONNX nodes ----
 *
 * Inputs and outputs are in the operator's order. An omitted one is NULL, or is left off the end.
 */

/** A parsed node, which any number of threads may run at once. */
typedef struct normkit_onnx_node normkit_onnx_node;

/** `domain` may be NULL for ONNX's own, and `opset` is the model's. Bit i of `outputs` says whether
 *  the node has output i. */
NORMKIT_API normkit_status normkit_onnx_create_node(const char* op_type, const char* domain,
                                                    int opset, const normkit_argument* attributes,
                                                    size_t attribute_count, uint32_t outputs,
                                                    normkit_onnx_node** node);

/** Takes NULL too. */
NORMKIT_API void normkit_onnx_destroy_node(normkit_onnx_node* node);

/** Checks the inputs' dtypes and shapes, and gives the layout of one output. No `data` is read. */
NORMKIT_API normkit_status normkit_onnx_describe_result(const normkit_onnx_node* node,
                                                        const normkit_tensor* const* inputs,
                                                        size_t input_count, size_t output,
                                                        normkit_layout* layout);

/** Outputs may have any strides. On a GPU, a node that needs temporaries must be given scratch. */
NORMKIT_API normkit_status normkit_onnx_run(const normkit_onnx_node* node,
                                            const normkit_tensor* const* inputs, size_t input_count,
                                            const normkit_tensor* const* outputs,
                                            size_t output_count, const normkit_context* context);

/* ---- Memory ----
 *
 * For programs that have none of their own on a device. `stream` is as in normkit_context. */

/** Uninitialized bytes on a device, aligned to at least 64. */
typedef struct normkit_buffer normkit_buffer;

NORMKIT_API normkit_status normkit_create_buffer(size_t bytes, normkit_device_kind device_kind,
                                                 int32_t device_index, normkit_buffer** buffer);

/** Takes NULL too. On CUDA it waits for the device. */
NORMKIT_API void normkit_destroy_buffer(normkit_buffer* buffer);

/** What a tensor in this buffer has as its `data`. NULL gives NULL. */
NORMKIT_API void* normkit_buffer_data(const normkit_buffer* buffer);

/** Copies within or between devices, after the work already on `stream`, and waits for the copy. */
NORMKIT_API normkit_status normkit_copy_bytes(void* to, normkit_device_kind to_kind,
                                              int32_t to_index, const void* from,
                                              normkit_device_kind from_kind, int32_t from_index,
                                              size_t bytes, void* stream);

/** Waits for the work on a device's `stream`, and fails if any of it did. */
NORMKIT_API normkit_status normkit_synchronize(normkit_device_kind device_kind,
                                               int32_t device_index, void* stream);

/* ---- Settings and back ends ----
 *
 * The strings given out here last as long as the library stays loaded. */

/** The library's, such as "0.2.0". */
NORMKIT_API const char* normkit_version(void);

/** Limits CPU calls to `n` threads, the caller's among them. The default is
 *  NORMKIT_NUM_THREADS, or else the cores that affinity and the cgroup allow. */
NORMKIT_API normkit_status normkit_set_num_threads(int n);
NORMKIT_API normkit_status normkit_get_num_threads(int* count);

/** The instruction sets that both this build and this processor have, best first. */
NORMKIT_API normkit_status normkit_instruction_sets(const char* const** names, size_t* count);

/** The one that CPU calls use. The default is NORMKIT_INSTRUCTION_SET, or else the best. */
NORMKIT_API normkit_status normkit_set_instruction_set(const char* name);
NORMKIT_API normkit_status normkit_get_instruction_set(const char** name);

typedef struct normkit_backend_info {
  size_t struct_size;
  const char* name;               /**< "cpu", "cuda", "webgpu" */
  size_t device_count;            /**< The usable ones. */
  const char* unavailable_reason; /**< "" unless there is no usable device. */
} normkit_backend_info;

#define NORMKIT_BACKEND_INFO_INIT {sizeof(normkit_backend_info), NULL, 0, NULL}

typedef struct normkit_device_info {
  size_t struct_size;
  const char* name;
  normkit_device_kind device_kind;
  int32_t device_index;
  uint64_t memory_bytes; /**< 0 for the CPU. */
} normkit_device_info;

#define NORMKIT_DEVICE_INFO_INIT {sizeof(normkit_device_info), NULL, NORMKIT_DEVICE_CPU, 0, 0}

/** Counts every back end, usable or not. The list is made once, so that its names stay valid. */
NORMKIT_API normkit_status normkit_get_backend_count(size_t* count);

/** These fill in as much of `info` as its `struct_size` covers; fields that the library lacks are
 *  set to zero. */
NORMKIT_API normkit_status normkit_get_backend_info(size_t backend, normkit_backend_info* info);
NORMKIT_API normkit_status normkit_get_device_info(size_t backend, size_t device,
                                                   normkit_device_info* info);

#ifdef __cplusplus
}
#endif

#endif
