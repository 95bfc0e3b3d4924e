/* Whatever a C caller gets wrong comes back as a status and a message. */
#ifdef _WIN32
#include <windows.h>
#else
#include <pthread.h>
#endif

#include "check.h"

static const int64_t kShape[] = {1, 2};
static double values[] = {3, 4};

static void test_null_pointers(void) {
  const normkit_tensor x = doubles(values, 2, kShape);
  const char* const* names = NULL;
  size_t count = 0;
  CHECK_INVALID(normkit_lp_normalize(NULL, &x, NULL, NULL), "lp_normalize: x is null");
  CHECK_INVALID(normkit_layer_norm(&x, NULL, NULL, NULL), "layer_norm: out is null");
  CHECK_INVALID(normkit_lrn(NULL, 3, &x, NULL, NULL), "lrn: x is null");
  CHECK_INVALID(normkit_normalize(&x, NULL, &x, &x, NULL, NULL), "normalize: mean is null");
  CHECK_INVALID(normkit_moments(&x, &x, NULL, NULL, NULL), "moments: variance is null");
  CHECK_INVALID(normkit_merge_moments(&x, &x, NULL, &x, &x, NULL), "merge_moments: counts is null");
  CHECK_INVALID(normkit_rms_norm(NULL, &x, NULL, NULL), "rms_norm: x is null");
  CHECK_INVALID(normkit_add_layer_norm(&x, NULL, &x, &x, NULL, NULL),
                "add_layer_norm: residual is null");
  CHECK_INVALID(normkit_add_rms_norm(&x, &x, &x, NULL, NULL, NULL), "add_rms_norm: sum is null");
  CHECK_INVALID(normkit_group_norm(&x, 1, NULL, NULL, NULL), "group_norm: out is null");
  CHECK_INVALID(normkit_instance_norm(NULL, &x, NULL, NULL), "instance_norm: x is null");
  CHECK_INVALID(normkit_batch_norm(&x, NULL, NULL, NULL), "batch_norm: out is null");
  CHECK_INVALID(normkit_mean_variance_normalize(NULL, &x, NULL, NULL),
                "mean_variance_normalize: x is null");
  CHECK_INVALID(normkit_get_num_threads(NULL), "count is null");
  CHECK_INVALID(normkit_instruction_sets(NULL, &count), "names is null");
  CHECK_INVALID(normkit_instruction_sets(&names, NULL), "count is null");
  CHECK_INVALID(normkit_set_instruction_set(NULL), "name is null");
  CHECK_INVALID(normkit_get_instruction_set(NULL), "name is null");
  CHECK_INVALID(normkit_get_backend_count(NULL), "count is null");
  CHECK_INVALID(normkit_get_backend_info(0, NULL), "info is null");
  CHECK_INVALID(normkit_get_device_info(0, 0, NULL), "info is null");
}

#define CHECK_BAD_TENSOR(change, status, words)                           \
  do {                                                                    \
    normkit_tensor x = doubles(values, 2, kShape);                        \
    change;                                                               \
    CHECK_REFUSED(normkit_layer_norm(&x, &x, NULL, NULL), status, words); \
  } while (0)

static void test_tensors(void) {
  CHECK_BAD_TENSOR(x.rank = -1, NORMKIT_INVALID_VALUE, "rank -1");
  CHECK_BAD_TENSOR(x.rank = NORMKIT_MAX_RANK + 1, NORMKIT_INVALID_VALUE, "rank 17");
  CHECK_BAD_TENSOR(x.shape = NULL, NORMKIT_INVALID_VALUE, "null shape");
  CHECK_BAD_TENSOR((x.data = NULL, x.byte_offset = 64), NORMKIT_INVALID_VALUE, "null");
  CHECK_BAD_TENSOR(x.byte_offset = UINT64_MAX - 7, NORMKIT_INVALID_VALUE, "byte_offset");
  CHECK_BAD_TENSOR(x.byte_offset = 4, NORMKIT_INVALID_VALUE, "aligned");
  CHECK_BAD_TENSOR(x.dtype = 0, NORMKIT_INVALID_TYPE, "unknown (0)");
  CHECK_BAD_TENSOR(x.dtype = NORMKIT_INT64, NORMKIT_INVALID_TYPE, "int64");
  CHECK_BAD_TENSOR(x.device_kind = -3, NORMKIT_INVALID_VALUE, "unknown (-3)");
  CHECK_BAD_TENSOR(x.struct_size = 0, NORMKIT_INVALID_VALUE, "struct_size 0");
  CHECK_BAD_TENSOR(x.struct_size = 13, NORMKIT_INVALID_VALUE, "struct_size 13");
  CHECK_BAD_TENSOR(x.struct_size = (size_t)1 << 30, NORMKIT_INVALID_VALUE, "_INIT");
}

static void test_options(void) {
  const normkit_tensor x = doubles(values, 2, kShape);
  normkit_layer_norm_options options = NORMKIT_LAYER_NORM_OPTIONS_INIT;
  options.axis_count = 1;
  CHECK_INVALID(normkit_layer_norm(&x, &x, &options, NULL), "axes is null");
  options.axes = kShape;
  options.axis_count = SIZE_MAX;
  CHECK_INVALID(normkit_layer_norm(&x, &x, &options, NULL), "at most 16");

  normkit_lrn_options window = NORMKIT_LRN_OPTIONS_INIT;
  window.even_window = 7;
  CHECK_INVALID(normkit_lrn(&x, 2, &x, &window, NULL), "even_window is 7");

  normkit_group_norm_options grouped = NORMKIT_GROUP_NORM_OPTIONS_INIT;
  grouped.activation = 8;
  CHECK_INVALID(normkit_group_norm(&x, 2, &x, &grouped, NULL), "activation is 8");
  CHECK_INVALID(normkit_group_norm(&x, 3, &x, NULL, NULL), "groups is 3");

  normkit_context context = NORMKIT_CONTEXT_INIT;
  context.parallel_for_threads = SIZE_MAX;
  CHECK_INVALID(normkit_lrn(&x, 2, &x, NULL, &context), "parallel_for_threads");
}

static void test_settings(void) {
  normkit_backend_info backend = NORMKIT_BACKEND_INFO_INIT;
  normkit_device_info device = NORMKIT_DEVICE_INFO_INIT;
  CHECK_INVALID(normkit_set_num_threads(-2), "-2");
  CHECK(normkit_set_instruction_set("mmx") != NORMKIT_OK && strstr(normkit_last_error(), "mmx"));
  CHECK_INVALID(normkit_get_backend_info(99, &backend), "backend is 99");
  CHECK_INVALID(normkit_get_device_info(0, 1, &device), "device is 1");
}

#ifdef _WIN32
static DWORD WINAPI fail_otherwise(void* unused) {
#else
static void* fail_otherwise(void* unused) {
#endif
  (void)unused;
  CHECK(normkit_last_error()[0] == '\0');
  CHECK_INVALID(normkit_get_backend_count(NULL), "get_backend_count");
  return 0;
}

static int fail_on_another_thread(void) {
#ifdef _WIN32
  const HANDLE thread = CreateThread(NULL, 0, fail_otherwise, NULL, 0, NULL);
  return thread != NULL && WaitForSingleObject(thread, INFINITE) == WAIT_OBJECT_0;
#else
  pthread_t thread;
  return pthread_create(&thread, NULL, fail_otherwise, NULL) == 0 &&
         pthread_join(thread, NULL) == 0;
#endif
}

static void test_message_outlasts_successes_and_other_threads(void) {
  CHECK_INVALID(normkit_get_num_threads(NULL), "get_num_threads");
  CHECK(fail_on_another_thread());
  CHECK_OK(normkit_set_num_threads(1));
  CHECK(strstr(normkit_last_error(), "get_num_threads") != NULL);
}

int main(void) {
  test_null_pointers();
  test_tensors();
  test_options();
  test_settings();
  test_message_outlasts_successes_and_other_threads();
  CHECK(values[0] == 3 && values[1] == 4);
  return failures != 0;
}
