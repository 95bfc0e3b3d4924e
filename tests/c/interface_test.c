/* Every function, field and constant of release 0.1 reaches the library and has its effect. This is
 * built against that release's header too, so tests of later additions belong in other files. */
#include <stdlib.h>

#include "check.h"

static const int64_t kSquare[] = {2, 2};
static const int64_t kPair[] = {2};
static const int64_t kFirstAxis[] = {0};
static const double kValues[] = {3, 4, -1, 12};

static void test_tensor_fields(void) {
  const double storage[] = {NAN, 4, NAN, 3};
  const int64_t backwards[] = {-2};
  double y[2];
  normkit_tensor x = doubles(storage, 1, kPair);
  const normkit_tensor out = doubles(y, 1, kPair);
  x.strides = backwards;
  x.byte_offset = 3 * sizeof(double);
  CHECK_OK(normkit_lp_normalize(&x, &out, NULL, NULL));
  CHECK_VALUES(y, 0.6, 0.8);

  x.device_kind = NORMKIT_DEVICE_CUDA;
  x.device_index = 5;
  CHECK_INVALID(normkit_lp_normalize(&x, &out, NULL, NULL), "cuda:5");
}

static void test_narrow_types(void) {
  uint16_t half[] = {0x4000, 0x4000};
  uint16_t brain[] = {0x4000, 0x4000};
  float single[] = {2, 2};
  const normkit_tensor tensors[] = {NORMKIT_TENSOR_INIT(half, NORMKIT_FLOAT16, 1, kPair),
                                    NORMKIT_TENSOR_INIT(brain, NORMKIT_BFLOAT16, 1, kPair),
                                    NORMKIT_TENSOR_INIT(single, NORMKIT_FLOAT32, 1, kPair)};
  normkit_lp_normalize_options options = NORMKIT_LP_NORMALIZE_OPTIONS_INIT;
  options.p = 1;
  for (int i = 0; i < 3; ++i)
    CHECK_OK(normkit_lp_normalize(&tensors[i], &tensors[i], &options, NULL));
  CHECK(half[1] == 0x3800 && brain[1] == 0x3f00 && fabsf(single[1] - 0.5F) < 1e-6F);
}

static void test_lp_normalize(void) {
  double y[4];
  const normkit_tensor x = doubles(kValues, 2, kSquare);
  const normkit_tensor out = doubles(y, 2, kSquare);
  normkit_lp_normalize_options options = NORMKIT_LP_NORMALIZE_OPTIONS_INIT;
  CHECK_OK(normkit_lp_normalize(&x, &out, &options, NULL));
  CHECK_VALUES(y, 0.6, 0.8);

  options.axes = kFirstAxis;
  CHECK_OK(normkit_lp_normalize(&x, &out, &options, NULL));
  CHECK_VALUES(y, 1, 1, -1, 1);

  options.axis_count = 1;
  options.p = 1;
  options.eps = 10;
  CHECK_OK(normkit_lp_normalize(&x, &out, &options, NULL));
  CHECK_VALUES(y, 0.3, 0.25, -0.1, 0.75);
}

static void test_layer_norm(void) {
  double y[4];
  double mean[2];
  double rstd[2];
  const normkit_tensor x = doubles(kValues, 2, kSquare);
  const normkit_tensor out = doubles(y, 2, kSquare);
  CHECK_OK(normkit_layer_norm(&x, &out, NULL, NULL));
  CHECK_VALUES(y, -0.5 / sqrt(0.25 + 1e-5));

  const normkit_tensor extras[] = {doubles(kValues, 1, kPair), doubles(kValues + 2, 1, kPair),
                                   doubles(mean, 1, kPair), doubles(rstd, 1, kPair)};
  normkit_layer_norm_options options = NORMKIT_LAYER_NORM_OPTIONS_INIT;
  options.axes = kFirstAxis;
  options.axis_count = 1;
  options.weight = &extras[0];
  options.bias = &extras[1];
  options.mean = &extras[2];
  options.rstd = &extras[3];
  options.eps = 0;
  CHECK_OK(normkit_layer_norm(&x, &out, &options, NULL));
  CHECK_VALUES(y, 2, -4, 8, 16);
  CHECK_VALUES(mean, 1, 8);
  CHECK_VALUES(rstd, 0.5, 0.25);
}

static void test_lrn(void) {
  double y[4];
  const normkit_tensor x = doubles(kValues, 2, kSquare);
  const normkit_tensor out = doubles(y, 2, kSquare);
  CHECK_OK(normkit_lrn(&x, 2, &out, NULL, NULL));
  CHECK_VALUES(y, 3 / pow(1 + 25e-4 / 2, 0.75), 4 / pow(1 + 16e-4 / 2, 0.75));

  normkit_lrn_options options = NORMKIT_LRN_OPTIONS_INIT;
  options.axis = 0;
  options.even_window = NORMKIT_EVEN_WINDOW_TORCH;
  options.alpha = 2;
  options.beta = 1;
  options.bias = 4;
  CHECK_OK(normkit_lrn(&x, 2, &out, &options, NULL));
  CHECK_VALUES(y, 3.0 / 13, 4.0 / 20, -1.0 / 14, 12.0 / 164);
}

static void test_moments_and_normalize(void) {
  double y[4];
  double means[2];
  double variances[2];
  double rstds[2];
  const normkit_tensor x = doubles(kValues, 2, kSquare);
  const normkit_tensor out = doubles(y, 2, kSquare);
  const normkit_tensor mean = doubles(means, 1, kPair);
  const normkit_tensor variance = doubles(variances, 1, kPair);
  CHECK_OK(normkit_moments(&x, &mean, &variance, NULL, NULL));
  CHECK_OK(normkit_normalize(&x, &mean, &variance, &out, NULL, NULL));
  CHECK_VALUES(y, -0.5 / sqrt(0.25 + 1e-5));

  normkit_moments_options over = NORMKIT_MOMENTS_OPTIONS_INIT;
  over.axes = kFirstAxis;
  over.axis_count = 1;
  CHECK_OK(normkit_moments(&x, &mean, &variance, &over, NULL));
  CHECK_VALUES(means, 1, 8);
  CHECK_VALUES(variances, 4, 16);

  const normkit_tensor weight = doubles(kValues + 1, 1, kPair);
  const normkit_tensor bias = doubles(kValues, 1, kPair);
  const normkit_tensor rstd = doubles(rstds, 1, kPair);
  normkit_normalize_options options = NORMKIT_NORMALIZE_OPTIONS_INIT;
  options.axes = over.axes;
  options.axis_count = over.axis_count;
  options.weight = &weight;
  options.bias = &bias;
  options.rstd = &rstd;
  options.eps = 0;
  CHECK_OK(normkit_normalize(&x, &mean, &variance, &out, &options, NULL));
  CHECK_VALUES(y, 7, -1, 5, 3);
  CHECK_VALUES(rstds, 0.5, 0.25);
}

static void test_merge_moments(void) {
  const int32_t narrow[] = {1, 3};
  const int64_t wide[] = {1, 3};
  const normkit_tensor counts[] = {NORMKIT_TENSOR_INIT(narrow, NORMKIT_INT32, 1, kPair),
                                   NORMKIT_TENSOR_INIT(wide, NORMKIT_INT64, 1, kPair)};
  const normkit_tensor means = doubles(kValues + 2, 1, kPair);
  const normkit_tensor variances = doubles(kValues, 1, kPair);
  for (int i = 0; i < 2; ++i) {
    double merged[2] = {0, 0};
    const normkit_tensor mean = doubles(&merged[0], 0, NULL);
    const normkit_tensor variance = doubles(&merged[1], 0, NULL);
    CHECK_OK(normkit_merge_moments(&means, &variances, &counts[i], &mean, &variance, NULL));
    CHECK_VALUES(merged, 8.75, 3.75 + 169.0 * 3 / 16);
  }
}

static void test_rms_norm(void) {
  double y[4];
  double rstds[2];
  const normkit_tensor x = doubles(kValues, 2, kSquare);
  const normkit_tensor out = doubles(y, 2, kSquare);
  CHECK_OK(normkit_rms_norm(&x, &out, NULL, NULL));
  CHECK_VALUES(y, 3 / sqrt(12.5 + 1e-5));

  const normkit_tensor weight = doubles(kValues, 1, kPair);
  const normkit_tensor rstd = doubles(rstds, 1, kPair);
  normkit_rms_norm_options options = NORMKIT_RMS_NORM_OPTIONS_INIT;
  options.axes = kFirstAxis;
  options.axis_count = 1;
  options.weight = &weight;
  options.rstd = &rstd;
  options.eps = 20;
  options.weight_offset = 1;
  CHECK_OK(normkit_rms_norm(&x, &out, &options, NULL));
  CHECK_VALUES(y, 2.4, 1.6, -1, 6);
  CHECK_VALUES(rstds, 0.2, 0.1);
}

static void test_fused_add(void) {
  double values[] = {1, 2};
  double residuals[] = {0, 5};
  const normkit_tensor x = doubles(values, 1, kPair);
  const normkit_tensor residual = doubles(residuals, 1, kPair);
  normkit_rms_norm_options rms = NORMKIT_RMS_NORM_OPTIONS_INIT;
  rms.eps = 0;
  CHECK_OK(normkit_add_rms_norm(&x, &residual, &x, &residual, &rms, NULL));
  CHECK_VALUES(values, 0.2, 1.4);
  CHECK_VALUES(residuals, 1, 7);

  normkit_layer_norm_options layer = NORMKIT_LAYER_NORM_OPTIONS_INIT;
  layer.eps = 0;
  CHECK_OK(normkit_add_layer_norm(&x, &residual, &x, &residual, &layer, NULL));
  CHECK_VALUES(values, -1, 1);
  CHECK_VALUES(residuals, 1.2, 8.4);
}

static double silu(double value) { return value / (1 + exp(-value)); }

static void test_group_norm(void) {
  const int64_t column[] = {2, 1};
  double y[4];
  double mean[2];
  double rstd[2];
  const normkit_tensor x = doubles(kValues, 2, kSquare);
  const normkit_tensor out = doubles(y, 2, kSquare);
  CHECK_OK(normkit_group_norm(&x, 1, &out, NULL, NULL));
  CHECK_VALUES(y, -0.5 / sqrt(0.25 + 1e-5));

  const normkit_tensor extras[] = {doubles(kValues, 1, kPair), doubles(kValues + 1, 1, kPair),
                                   doubles(mean, 2, column), doubles(rstd, 2, column)};
  normkit_group_norm_options options = NORMKIT_GROUP_NORM_OPTIONS_INIT;
  options.weight = &extras[0];
  options.bias = &extras[1];
  options.mean = &extras[2];
  options.rstd = &extras[3];
  options.activation = NORMKIT_ACTIVATION_SILU;
  options.eps = 0;
  CHECK_OK(normkit_group_norm(&x, 1, &out, &options, NULL));
  CHECK_VALUES(y, silu(1), silu(3), silu(1), silu(3));
  CHECK_VALUES(mean, 3.5, 5.5);
  CHECK_VALUES(rstd, 2, 1 / 6.5);
}

static void test_instance_norm(void) {
  const int64_t shape[] = {1, 2, 2};
  double y[4];
  double mean[2];
  double rstd[2];
  const normkit_tensor x = doubles(kValues, 3, shape);
  const normkit_tensor out = doubles(y, 3, shape);
  CHECK_OK(normkit_instance_norm(&x, &out, NULL, NULL));
  CHECK_VALUES(y, -0.5 / sqrt(0.25 + 1e-5));

  const normkit_tensor extras[] = {doubles(kValues, 1, kPair), doubles(kValues + 2, 1, kPair),
                                   doubles(mean, 2, shape), doubles(rstd, 2, shape)};
  normkit_instance_norm_options options = NORMKIT_INSTANCE_NORM_OPTIONS_INIT;
  options.weight = &extras[0];
  options.bias = &extras[1];
  options.mean = &extras[2];
  options.rstd = &extras[3];
  options.eps = 0;
  CHECK_OK(normkit_instance_norm(&x, &out, &options, NULL));
  CHECK_VALUES(y, -4, 2, 8, 16);
  CHECK_VALUES(mean, 3.5, 5.5);
  CHECK_VALUES(rstd, 2, 1 / 6.5);
}

static void test_batch_norm(void) {
  double y[4];
  double mean[2];
  double variance[2];
  const normkit_tensor x = doubles(kValues, 2, kSquare);
  const normkit_tensor out = doubles(y, 2, kSquare);
  CHECK_OK(normkit_batch_norm(&x, &out, NULL, NULL));
  CHECK_VALUES(y, 2 / sqrt(4 + 1e-5));

  const normkit_tensor extras[] = {doubles(kValues, 1, kPair), doubles(kValues + 2, 1, kPair),
                                   doubles(mean, 1, kPair), doubles(variance, 1, kPair)};
  normkit_batch_norm_options options = NORMKIT_BATCH_NORM_OPTIONS_INIT;
  options.weight = &extras[0];
  options.bias = &extras[1];
  options.used_mean = &extras[2];
  options.used_variance = &extras[3];
  options.eps = 0;
  CHECK_OK(normkit_batch_norm(&x, &out, &options, NULL));
  CHECK_VALUES(y, 2, 8, -4, 16);
  CHECK_VALUES(mean, 1, 8);
  CHECK_VALUES(variance, 4, 16);

  const double statistics[] = {1, 2, 1, 4};
  const normkit_tensor given[] = {doubles(statistics, 1, kPair), doubles(statistics + 2, 1, kPair)};
  options.mean = &given[0];
  options.variance = &given[1];
  CHECK_OK(normkit_batch_norm(&x, &out, &options, NULL));
  CHECK_VALUES(y, 5, 16, -7, 32);
  CHECK_VALUES(mean, 1, 2);
  CHECK_VALUES(variance, 1, 4);
}

static void test_mean_variance_normalize(void) {
  const int64_t shape[] = {2, 2, 1, 1};
  const int64_t channels[] = {1};
  double y[4];
  const normkit_tensor x = doubles(kValues, 4, shape);
  const normkit_tensor out = doubles(y, 4, shape);
  CHECK_OK(normkit_mean_variance_normalize(&x, &out, NULL, NULL));
  CHECK_VALUES(y, 2 / (2 + 1e-9), -4 / (4 + 1e-9));

  normkit_mean_variance_normalize_options options = NORMKIT_MEAN_VARIANCE_NORMALIZE_OPTIONS_INIT;
  options.axes = channels;
  options.axis_count = 1;
  CHECK_OK(normkit_mean_variance_normalize(&x, &out, &options, NULL));
  CHECK_VALUES(y, -0.5 / (0.5 + 1e-9));
}

static void run_in_turn(void* widest, int count, normkit_task task, void* argument) {
  if (count > *(int*)widest) *(int*)widest = count;
  for (int i = 0; i < count; ++i) task(argument, i);
}

static void test_context(void) {
  enum { kLength = 1 << 20 };
  static double row[kLength];
  const int64_t shape[] = {kLength};
  const normkit_tensor x = doubles(row, 1, shape);
  for (int i = 0; i < kLength; ++i) row[i] = 5;

  int widest = 0;
  size_t bytes = 0;
  normkit_context context = NORMKIT_CONTEXT_INIT;
  context.parallel_for = run_in_turn;
  context.parallel_for_user = &widest;
  context.parallel_for_threads = 3;
  context.required_scratch_bytes = &bytes;
  CHECK_OK(normkit_lp_normalize(&x, &x, NULL, &context));
  CHECK(bytes > 0 && row[0] == 5 && widest == 0);

  context.required_scratch_bytes = NULL;
  context.scratch = malloc(bytes);
  context.scratch_bytes = bytes - 1;
  CHECK_INVALID(normkit_lp_normalize(&x, &x, NULL, &context), "scratch");
  context.scratch_bytes = bytes;
  CHECK_OK(normkit_lp_normalize(&x, &x, NULL, &context));
  CHECK_VALUES(row + kLength - 1, 1.0 / 1024);
  CHECK(widest == 3);
  free(context.scratch);
}

static void test_settings(void) {
  int threads = 0;
  CHECK(strcmp(normkit_version(), EXPECTED_VERSION) == 0);
  CHECK_OK(normkit_set_num_threads(3));
  CHECK_OK(normkit_get_num_threads(&threads));
  CHECK(threads == 3);

  const char* const* names = NULL;
  size_t count = 0;
  CHECK_OK(normkit_instruction_sets(&names, &count));
  CHECK(count > 0);
  for (size_t i = 0; i < count; ++i) {
    const char* current = "";
    CHECK_OK(normkit_set_instruction_set(names[i]));
    CHECK_OK(normkit_get_instruction_set(&current));
    CHECK(strcmp(current, names[i]) == 0);
  }
}

static void test_backends(void) {
  size_t count = 0;
  CHECK_OK(normkit_get_backend_count(&count));
  CHECK(count >= 2);
  for (size_t i = 0; i < 2; ++i) {
    normkit_backend_info backend = NORMKIT_BACKEND_INFO_INIT;
    CHECK_OK(normkit_get_backend_info(i, &backend));
    CHECK(strcmp(backend.name, i == 0 ? "cpu" : "cuda") == 0);
    CHECK((backend.device_count > 0) == (backend.unavailable_reason[0] == '\0'));
    for (size_t j = 0; j < backend.device_count; ++j) {
      normkit_device_info device = NORMKIT_DEVICE_INFO_INIT;
      CHECK_OK(normkit_get_device_info(i, j, &device));
      CHECK(device.device_kind == (i == 0 ? NORMKIT_DEVICE_CPU : NORMKIT_DEVICE_CUDA));
      CHECK(device.name[0] != '\0' && device.device_index >= 0 &&
            (device.memory_bytes > 0) == (i > 0));
    }
  }
}

int main(void) {
  test_tensor_fields();
  test_narrow_types();
  test_lp_normalize();
  test_layer_norm();
  test_lrn();
  test_moments_and_normalize();
  test_merge_moments();
  test_rms_norm();
  test_fused_add();
  test_group_norm();
  test_instance_norm();
  test_batch_norm();
  test_mean_variance_normalize();
  test_context();
  test_settings();
  test_backends();
  return failures != 0;
}
