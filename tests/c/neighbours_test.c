/* How a norm's neighbours, their gradients, and saved and running statistics arrive. */
#include "by_name.h"
#include "check.h"

static const int64_t kOne[] = {1};
static const int64_t kPair[] = {2};
static const int64_t kRow[] = {1, 2};
static const int64_t kImage[] = {1, 1, 2};

/* Every norm of these is (-1, 1), as far as its eps lets it be. */
static const double kValues[] = {-2, 2};

static void test_every_operator_takes_them(void) {
  const double gains[] = {2, 4};
  const double statistics[] = {0, 4};
  double results[2];
  double sums[2];
  const normkit_tensor x = doubles(kValues, 3, kImage);
  const normkit_tensor out = doubles(results, 3, kImage);
  const normkit_tensor sum = doubles(sums, 3, kImage);
  const normkit_tensor gain = doubles(gains, 1, kPair);
  const normkit_tensor dscale = doubles(sums, 1, kPair);
  const normkit_tensor mean = doubles(statistics, 2, kImage);
  const normkit_tensor variance = doubles(statistics + 1, 2, kImage);
  normkit_neighbours forward = NORMKIT_NEIGHBOURS_INIT;
  forward.scale = forward.shift = &gain;
  forward.scale_offset = 1;
  forward.shift_offset = -3;
  forward.shift_activation = NORMKIT_ACTIVATION_RELU;
  normkit_neighbours backward = forward;
  backward.dscale = &dscale;

#define WITH(Options, around, call, found, ...)                 \
  {                                                             \
    Options options;                                            \
    CHECK_OK(normkit_init(#Options, &options, sizeof options)); \
    options.eps = 0;                                            \
    options.neighbours = &(around);                             \
    memset((found), 0, sizeof(found));                          \
    CHECK_OK(call);                                             \
    CHECK_VALUES((found), __VA_ARGS__);                         \
  }
#define FORWARD(options_of, op, ...)                                                       \
  WITH(normkit_##options_of##_options, forward, normkit_##op(__VA_ARGS__, &options, NULL), \
       results, -3, 6)
#define BACKWARD(options_of, op, ...)                     \
  WITH(normkit_##options_of##_backward_options, backward, \
       normkit_##op##_backward(__VA_ARGS__, &out, &options, NULL), sums, 2, 2)
  FORWARD(layer_norm, layer_norm, &x, &out)
  FORWARD(rms_norm, rms_norm, &x, &out)
  FORWARD(layer_norm, add_layer_norm, &x, &x, &out, &sum)
  FORWARD(rms_norm, add_rms_norm, &x, &x, &out, &sum)
  FORWARD(group_norm, group_norm, &x, 1, &out)
  FORWARD(instance_norm, instance_norm, &x, &out)
  FORWARD(batch_norm, batch_norm, &x, &out)
  FORWARD(normalize, normalize, &x, &mean, &variance, &out)
  WITH(normkit_lp_normalize_options, forward, normkit_lp_normalize(&x, &out, &options, NULL),
       results, -3 / sqrt(2), 5 / sqrt(2) + 1)
  BACKWARD(layer_norm, layer_norm, &x, &x)
  BACKWARD(rms_norm, rms_norm, &x, &x)
  BACKWARD(layer_norm, add_layer_norm, &x, NULL, &x)
  BACKWARD(rms_norm, add_rms_norm, &x, NULL, &x)
  BACKWARD(group_norm, group_norm, &x, &x, 1)
  BACKWARD(instance_norm, instance_norm, &x, &x)
  BACKWARD(batch_norm, batch_norm, &x, &x)
  BACKWARD(normalize, normalize, &x, &x, &mean, &variance)
  WITH(normkit_lp_normalize_options, backward,
       normkit_lp_normalize_backward(&x, &x, &out, &options, NULL), sums, sqrt(2), sqrt(2))

  const int64_t last = -1;
  normkit_mean_variance_normalize_options options = NORMKIT_MEAN_VARIANCE_NORMALIZE_OPTIONS_INIT;
  options.axes = &last;
  options.axis_count = 1;
  options.neighbours = &forward;
  CHECK_OK(normkit_mean_variance_normalize(&x, &out, &options, NULL));
  CHECK_VALUES(results, -6 / (2 + 1e-9), 10 / (2 + 1e-9) + 1);
}

static void test_rotation(void) {
  const int64_t shape[] = {4};
  const int64_t table_shape[] = {2, 2};
  const double values[] = {1, -1, 1, 1};
  const double cosines[] = {1, 1, 0, 1};
  const double sines[] = {0, 0, 1, 0};
  const int32_t position = 1;
  double results[4];
  const normkit_tensor x = doubles(values, 1, shape);
  const normkit_tensor out = doubles(results, 1, shape);
  const normkit_tensor cosine = doubles(cosines, 2, table_shape);
  const normkit_tensor sine = doubles(sines, 2, table_shape);
  const normkit_tensor positions = NORMKIT_TENSOR_INIT(&position, NORMKIT_INT32, 0, NULL);
  normkit_neighbours neighbours = NORMKIT_NEIGHBOURS_INIT;
  neighbours.cos = &cosine;
  neighbours.sin = &sine;
  neighbours.positions = &positions;
  normkit_rms_norm_options options = NORMKIT_RMS_NORM_OPTIONS_INIT;
  options.eps = 0;
  options.neighbours = &neighbours;
  CHECK_OK(normkit_rms_norm(&x, &out, &options, NULL));
  CHECK_VALUES(results, -1, -1, 1, 1);
  neighbours.interleaved = 1;
  CHECK_OK(normkit_rms_norm(&x, &out, &options, NULL));
  CHECK_VALUES(results, 1, 1, 1, 1);
  CHECK_OK(RUN("rms_norm", TENSOR("x", x), TENSOR("out", out), DOUBLE("eps", 0),
               TENSOR("cos", cosine), TENSOR("sin", sine), TENSOR("positions", positions)));
  CHECK_VALUES(results, -1, -1, 1, 1);
}

static void test_quantizing(void) {
  const float given = 0.25F;
  float divisor = 0;
  uint8_t bytes[2];
  uint8_t exponent = 0;
  double results[2];
  const normkit_tensor x = doubles(kValues, 1, kPair);
  const normkit_tensor out = doubles(results, 1, kPair);
  const normkit_tensor scales = NORMKIT_TENSOR_INIT(&divisor, NORMKIT_FLOAT32, 1, kOne);
  const normkit_tensor exponents = NORMKIT_TENSOR_INIT(&exponent, NORMKIT_FLOAT8_E8M0FNU, 1, kOne);
  const normkit_tensor given_scale = NORMKIT_TENSOR_INIT(&given, NORMKIT_FLOAT32, 0, NULL);
  normkit_tensor values = NORMKIT_TENSOR_INIT(bytes, NORMKIT_INT8, 1, kPair);
  normkit_neighbours neighbours = NORMKIT_NEIGHBOURS_INIT;
  neighbours.values = &values;
  neighbours.scales = &scales;
  normkit_rms_norm_options options = NORMKIT_RMS_NORM_OPTIONS_INIT;
  options.eps = 0;
  options.neighbours = &neighbours;
  CHECK_OK(normkit_rms_norm(&x, NULL, &options, NULL));
  CHECK(bytes[0] == 256 - 127 && bytes[1] == 127 && divisor == (float)(1.0 / 127));

  values.dtype = NORMKIT_FLOAT8_E4M3FN;
  neighbours.scales = &exponents;
  neighbours.block = 32;
  neighbours.min_amax = 448;
  CHECK_OK(normkit_rms_norm(&x, &out, &options, NULL));
  CHECK(bytes[0] == 0xB8 && bytes[1] == 0x38 && exponent == 127);
  CHECK_VALUES(results, -1, 1);

  values.dtype = NORMKIT_FLOAT8_E5M2;
  CHECK_OK(RUN("rms_norm", TENSOR("x", x), TENSOR("values", values),
               TENSOR("given_scale", given_scale)));
  CHECK(bytes[0] == 0xC4 && bytes[1] == 0x44);

  normkit_layout layout = NORMKIT_LAYOUT_INIT;
  CHECK_OK(normkit_describe_result("rms_norm", LIST(TENSOR("x", x), STRING("values_dtype", "int8")),
                                   "values", &layout));
  CHECK(layout.dtype == NORMKIT_INT8 && layout.bytes == 2);
  CHECK_OK(normkit_describe_result(
      "rms_norm", LIST(TENSOR("x", x), INT("block", 32), STRING("scale_dtype", "e8m0")), "scales",
      &layout));
  CHECK(layout.dtype == NORMKIT_FLOAT8_E8M0FNU && layout.bytes == 1);
  CHECK_REFUSED(RUN("rms_norm", TENSOR("x", x), TENSOR("values", values), TENSOR("scales", scales),
                    STRING("values_dtype", "int8")),
                NORMKIT_INVALID_TYPE, "values");
}

static void test_a_gated_add_and_its_gradients(void) {
  const double gates[] = {1, 3};
  const double residuals[] = {0, -4};
  const double ones[] = {1, 1};
  double results[5][2];
  const normkit_tensor x = doubles(kValues, 1, kPair);
  const normkit_tensor gate = doubles(gates, 1, kPair);
  const normkit_tensor residual = doubles(residuals, 1, kPair);
  const normkit_tensor dy = doubles(ones, 1, kPair);
  const normkit_tensor sum = doubles(results[0], 1, kPair);
  const normkit_tensor out = doubles(results[1], 1, kPair);
  const normkit_tensor dgate = doubles(results[2], 1, kPair);
  const normkit_tensor dresidual = doubles(results[3], 1, kPair);
  const normkit_tensor rstd = doubles(results[4], 1, kOne);
  normkit_neighbours neighbours = NORMKIT_NEIGHBOURS_INIT;
  neighbours.x_scale = &gate;
  normkit_rms_norm_options options = NORMKIT_RMS_NORM_OPTIONS_INIT;
  options.eps = 0;
  options.rstd = &rstd;
  options.neighbours = &neighbours;
  CHECK_OK(normkit_add_rms_norm(&x, &residual, &out, &sum, &options, NULL));
  CHECK_VALUES(results[0], -2, 2);

  neighbours.addend = &x;
  CHECK_INVALID(normkit_add_rms_norm(&x, &residual, &out, &sum, &options, NULL), "addend");
  neighbours.dx_scale = &dgate;
  neighbours.dresidual = &dresidual;
  normkit_rms_norm_backward_options backward = NORMKIT_RMS_NORM_BACKWARD_OPTIONS_INIT;
  backward.eps = 0;
  backward.neighbours = &neighbours;
  backward.saved_rstd = &rstd;
  CHECK_OK(normkit_add_rms_norm_backward(&dy, NULL, &sum, &out, &backward, NULL));
  CHECK_VALUES(results[1], 0.5, 1.5);
  CHECK_VALUES(results[2], -1, 1);
  CHECK_VALUES(results[3], 0.5, 0.5);
  backward.saved_rstd = &gate;
  CHECK_INVALID(normkit_add_rms_norm_backward(&dy, NULL, &sum, &out, &backward, NULL),
                "saved_rstd");
}

static void test_running_statistics(void) {
  double results[2];
  double statistics[] = {10, 18};
  const normkit_tensor x = doubles(kValues, 3, kImage);
  const normkit_tensor out = doubles(results, 3, kImage);
  const normkit_tensor mean = doubles(statistics, 1, kOne);
  const normkit_tensor variance = doubles(statistics + 1, 1, kOne);
  normkit_running_statistics running = NORMKIT_RUNNING_STATISTICS_INIT;
  running.running_mean = &mean;
  running.running_variance = &variance;
  normkit_batch_norm_options options = NORMKIT_BATCH_NORM_OPTIONS_INIT;
  options.running = &running;
  CHECK_OK(normkit_batch_norm(&x, &out, &options, NULL));
  CHECK_VALUES(statistics, 9, 17);
  CHECK_OK(RUN("batch_norm", TENSOR("x", x), TENSOR("out", out), TENSOR("running_mean", mean),
               TENSOR("running_variance", variance), DOUBLE("momentum", 1)));
  CHECK_VALUES(statistics, 0, 8);
}

static void test_mistakes(void) {
  double results[] = {7, 7};
  const normkit_tensor x = doubles(kValues, 2, kRow);
  const normkit_tensor out = doubles(results, 2, kRow);
  normkit_neighbours neighbours = NORMKIT_NEIGHBOURS_INIT;
  normkit_lp_normalize_options options = NORMKIT_LP_NORMALIZE_OPTIONS_INIT;
  options.neighbours = &neighbours;
  CHECK_INVALID(normkit_lp_normalize(&x, NULL, &options, NULL), "out is null");
  neighbours.x_scale = &x;
  CHECK_INVALID(normkit_lp_normalize(&x, &out, &options, NULL), "x_scale is given");
  neighbours.x_scale = NULL;
  neighbours.scale = &x;
  neighbours.scale_activation = 8;
  CHECK_INVALID(normkit_lp_normalize(&x, &out, &options, NULL), "scale_activation");
  neighbours.struct_size = 0;
  CHECK_INVALID(normkit_lp_normalize(&x, &out, &options, NULL), "neighbours has struct_size 0");
  CHECK_INVALID(RUN("rms_norm", TENSOR("x", x), TENSOR("out", out), DOUBLE("scale_offset", 1)),
                "scale_offset is given, but needs scale");
  CHECK_INVALID(RUN("group_norm", INT("block", 32)), "block is none of its arguments");
  CHECK_VALUES(results, 7, 7);
}

int main(void) {
  test_every_operator_takes_them();
  test_rotation();
  test_quantizing();
  test_a_gated_add_and_its_gradients();
  test_running_statistics();
  test_mistakes();
  return failures != 0;
}
