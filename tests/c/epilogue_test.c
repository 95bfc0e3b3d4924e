/* `activation`, `negative_slope` and `dtype` reach the library from every struct that has them. */
#include "check.h"

/* As (N, C, length), so that every operator finds one group in it. */
static const int64_t kShape[] = {1, 1, 2};
static const int64_t kOne[] = {1, 1, 1};
static const int64_t kLastAxis[] = {2};

/* Each operator makes (-1, 1) of this, and lp_normalize with p = 1 half of that. */
static const uint16_t kHalves[] = {0xc400, 0x4400};

static float results[2];
static normkit_tensor x, out;

static void set_up(void) {
  const normkit_tensor narrow = NORMKIT_TENSOR_INIT(kHalves, NORMKIT_FLOAT16, 3, kShape);
  const normkit_tensor wide = NORMKIT_TENSOR_INIT(results, NORMKIT_FLOAT32, 3, kShape);
  x = narrow;
  out = wide;
}

static int has_results(double first, double second) {
  const int has = fabs(results[0] - first) < 1e-5 && fabs(results[1] - second) < 1e-5;
  results[0] = results[1] = NAN;
  return has;
}

#define LEAKY(options)                                  \
  (options).activation = NORMKIT_ACTIVATION_LEAKY_RELU; \
  (options).negative_slope = 0.25;                      \
  (options).dtype = NORMKIT_FLOAT32

static void test_each_activation(void) {
  const double gate = 0.5 + 0.5 * tanh(sqrt(2 / acos(-1)) * 1.044715);
  const struct {
    normkit_activation activation;
    double below, above;
  } cases[] = {{NORMKIT_ACTIVATION_NONE, -1, 1},
               {NORMKIT_ACTIVATION_SILU, -1 / (1 + exp(1)), 1 / (1 + exp(-1))},
               {NORMKIT_ACTIVATION_SIGMOID, 1 / (1 + exp(1)), 1 / (1 + exp(-1))},
               {NORMKIT_ACTIVATION_TANH, tanh(-1), tanh(1)},
               {NORMKIT_ACTIVATION_RELU, 0, 1},
               {NORMKIT_ACTIVATION_LEAKY_RELU, 0, 1},
               {NORMKIT_ACTIVATION_GELU, -erfc(sqrt(0.5)) / 2, erfc(-sqrt(0.5)) / 2},
               {NORMKIT_ACTIVATION_GELU_TANH, gate - 1, gate}};
  normkit_layer_norm_options options = NORMKIT_LAYER_NORM_OPTIONS_INIT;
  options.dtype = NORMKIT_FLOAT32;
  for (size_t i = 0; i < sizeof cases / sizeof cases[0]; ++i) {
    options.activation = cases[i].activation;
    CHECK_OK(normkit_layer_norm(&x, &out, &options, NULL));
    CHECK(has_results(cases[i].below, cases[i].above));
  }
}

static void test_operators_over_axes(void) {
  normkit_lp_normalize_options lp = NORMKIT_LP_NORMALIZE_OPTIONS_INIT;
  normkit_layer_norm_options layer = NORMKIT_LAYER_NORM_OPTIONS_INIT;
  normkit_rms_norm_options rms = NORMKIT_RMS_NORM_OPTIONS_INIT;
  normkit_normalize_options given = NORMKIT_NORMALIZE_OPTIONS_INIT;
  normkit_mean_variance_normalize_options mvn = NORMKIT_MEAN_VARIANCE_NORMALIZE_OPTIONS_INIT;
  LEAKY(lp);
  LEAKY(layer);
  LEAKY(rms);
  LEAKY(given);
  LEAKY(mvn);
  lp.p = 1;
  mvn.axes = kLastAxis;
  mvn.axis_count = 1;
  const double statistics[] = {0, 16};
  const normkit_tensor mean = doubles(statistics, 3, kOne);
  const normkit_tensor variance = doubles(statistics + 1, 3, kOne);
  uint16_t sums[2];
  const normkit_tensor sum = NORMKIT_TENSOR_INIT(sums, NORMKIT_FLOAT16, 3, kShape);

  CHECK(normkit_lp_normalize(&x, &out, &lp, NULL) == NORMKIT_OK && has_results(-0.125, 0.5));
  CHECK(normkit_layer_norm(&x, &out, &layer, NULL) == NORMKIT_OK && has_results(-0.25, 1));
  CHECK(normkit_rms_norm(&x, &out, &rms, NULL) == NORMKIT_OK && has_results(-0.25, 1));
  CHECK_OK(normkit_normalize(&x, &mean, &variance, &out, &given, NULL));
  CHECK(has_results(-0.25, 1));
  CHECK_OK(normkit_mean_variance_normalize(&x, &out, &mvn, NULL));
  CHECK(has_results(-0.25, 1));
  CHECK_OK(normkit_add_layer_norm(&x, &x, &out, &sum, &layer, NULL));
  CHECK(has_results(-0.25, 1) && sums[1] == 0x4800);
  CHECK_OK(normkit_add_rms_norm(&x, &x, &out, &sum, &rms, NULL));
  CHECK(has_results(-0.25, 1));
}

static void test_operators_over_channels(void) {
  normkit_group_norm_options group = NORMKIT_GROUP_NORM_OPTIONS_INIT;
  normkit_instance_norm_options instance = NORMKIT_INSTANCE_NORM_OPTIONS_INIT;
  normkit_batch_norm_options batch = NORMKIT_BATCH_NORM_OPTIONS_INIT;
  LEAKY(group);
  LEAKY(instance);
  LEAKY(batch);
  CHECK(normkit_group_norm(&x, 1, &out, &group, NULL) == NORMKIT_OK && has_results(-0.25, 1));
  CHECK(normkit_instance_norm(&x, &out, &instance, NULL) == NORMKIT_OK && has_results(-0.25, 1));
  CHECK(normkit_batch_norm(&x, &out, &batch, NULL) == NORMKIT_OK && has_results(-0.25, 1));
}

/* A bias of -2 puts both elements below the corner, so dbias is the slope times the sum of dy. */
#define CHECK_DBIAS(options, call) \
  LEAKY(options);                  \
  (options).bias = &bias;          \
  (options).dbias = &dbias;        \
  total = 0;                       \
  CHECK((call) == NORMKIT_OK && total == 3)

static void test_gradients(void) {
  const float dys[] = {4, 8};
  const float minus_two = -2;
  const double statistics[] = {0, 16};
  double total = 0;
  const normkit_tensor dy = NORMKIT_TENSOR_INIT(dys, NORMKIT_FLOAT32, 3, kShape);
  const normkit_tensor bias = NORMKIT_TENSOR_INIT(&minus_two, NORMKIT_FLOAT32, 1, kOne);
  const normkit_tensor dbias = doubles(&total, 1, kOne);
  const normkit_tensor mean = doubles(statistics, 3, kOne);
  const normkit_tensor variance = doubles(statistics + 1, 3, kOne);
  normkit_layer_norm_backward_options layer = NORMKIT_LAYER_NORM_BACKWARD_OPTIONS_INIT;
  normkit_group_norm_backward_options group = NORMKIT_GROUP_NORM_BACKWARD_OPTIONS_INIT;
  normkit_instance_norm_backward_options instance = NORMKIT_INSTANCE_NORM_BACKWARD_OPTIONS_INIT;
  normkit_batch_norm_backward_options batch = NORMKIT_BATCH_NORM_BACKWARD_OPTIONS_INIT;
  normkit_normalize_backward_options given = NORMKIT_NORMALIZE_BACKWARD_OPTIONS_INIT;
  CHECK_DBIAS(layer, normkit_layer_norm_backward(&dy, &x, NULL, &layer, NULL));
  CHECK_DBIAS(layer, normkit_add_layer_norm_backward(&dy, NULL, &x, NULL, &layer, NULL));
  CHECK_DBIAS(group, normkit_group_norm_backward(&dy, &x, 1, NULL, &group, NULL));
  CHECK_DBIAS(instance, normkit_instance_norm_backward(&dy, &x, NULL, &instance, NULL));
  CHECK_DBIAS(batch, normkit_batch_norm_backward(&dy, &x, NULL, &batch, NULL));
  CHECK_DBIAS(given, normkit_normalize_backward(&dy, &x, &mean, &variance, NULL, &given, NULL));

  normkit_rms_norm_backward_options rms = NORMKIT_RMS_NORM_BACKWARD_OPTIONS_INIT;
  LEAKY(rms);
  rms.dweight = &out;
  CHECK(normkit_rms_norm_backward(&dy, &x, NULL, &rms, NULL) == NORMKIT_OK && has_results(-1, 8));
}

static void test_refusals_write_nothing(void) {
  normkit_group_norm_options options = NORMKIT_GROUP_NORM_OPTIONS_INIT;
  results[0] = results[1] = 7;
  CHECK_REFUSED(normkit_group_norm(&x, 1, &out, &options, NULL), NORMKIT_INVALID_TYPE,
                "out has dtype float32");
  options.dtype = NORMKIT_FLOAT64;
  CHECK_REFUSED(normkit_group_norm(&x, 1, &out, &options, NULL), NORMKIT_INVALID_TYPE,
                "dtype is float64");
  LEAKY(options);
  options.negative_slope = NAN;
  CHECK_INVALID(normkit_group_norm(&x, 1, &out, &options, NULL), "negative_slope is nan");
  LEAKY(options);
  options.reserved = 1;
  CHECK_INVALID(normkit_group_norm(&x, 1, &out, &options, NULL), "reserved");
  CHECK(has_results(7, 7));
}

int main(void) {
  set_up();
  test_each_activation();
  test_operators_over_axes();
  test_operators_over_channels();
  test_gradients();
  test_refusals_write_nothing();
  return failures != 0;
}
