/* Every function and field of the gradients reaches the library and has its effect. */
#include "check.h"

static const int64_t kColumn[] = {2, 1};
static const int64_t kChannels[] = {1, 2, 1};
static const int64_t kPositions[] = {1, 1, 2};
static const int64_t kOne[] = {1};
static const int64_t kPair[] = {2};
static const int64_t kFirstAxis[] = {0};

/* With this eps the divisor is 2, and the normalized values are -0.5 and 0.5. */
static const double kEps = 3;
static const double kX[] = {-1, 1};
static const double kDy[] = {1, 3};
static const double kWeight[] = {2, 4};

static void test_lp_normalize(void) {
  double found[2];
  const normkit_tensor x = doubles(kX, 2, kColumn);
  const normkit_tensor dy = doubles(kDy, 2, kColumn);
  const normkit_tensor dx = doubles(found, 2, kColumn);
  normkit_lp_normalize_options options = NORMKIT_LP_NORMALIZE_OPTIONS_INIT;
  options.axes = kFirstAxis;
  options.axis_count = 1;
  options.p = 1;
  CHECK_OK(normkit_lp_normalize_backward(&dy, &x, &dx, &options, NULL));
  CHECK_VALUES(found, 1, 1);
  options.eps = 10;
  CHECK_OK(normkit_lp_normalize_backward(&dy, &x, &dx, &options, NULL));
  CHECK_VALUES(found, 0.1, 0.3);
  CHECK_INVALID(normkit_lp_normalize_backward(&dy, &x, NULL, NULL, NULL), "dx is null");
}

static void test_lrn(void) {
  double found[2];
  const normkit_tensor x = doubles(kX, 2, kColumn);
  const normkit_tensor dy = doubles(kDy, 2, kColumn);
  const normkit_tensor dx = doubles(found, 2, kColumn);
  normkit_lrn_options options = NORMKIT_LRN_OPTIONS_INIT;
  options.axis = 0;
  options.alpha = 3;
  options.beta = 1;
  options.bias = 2;
  CHECK_OK(normkit_lrn_backward(&dy, &x, 3, &dx, &options, NULL));
  CHECK_VALUES(found, 0.5, 0.5);
}

static void test_layer_norm(void) {
  double found[3][2];
  const normkit_tensor x = doubles(kX, 2, kColumn);
  const normkit_tensor dy = doubles(kDy, 2, kColumn);
  const normkit_tensor weight = doubles(kWeight, 1, kPair);
  const normkit_tensor dx = doubles(found[0], 2, kColumn);
  const normkit_tensor dweight = doubles(found[1], 1, kPair);
  const normkit_tensor dbias = doubles(found[2], 1, kPair);
  normkit_layer_norm_backward_options options = NORMKIT_LAYER_NORM_BACKWARD_OPTIONS_INIT;
  options.axes = kFirstAxis;
  options.axis_count = 1;
  options.weight = &weight;
  options.dweight = &dweight;
  options.dbias = &dbias;
  options.eps = kEps;
  CHECK_OK(normkit_layer_norm_backward(&dy, &x, NULL, &options, NULL));
  CHECK_VALUES(found[1], -0.5, 1.5);
  CHECK_VALUES(found[2], 1, 3);
  CHECK_OK(normkit_layer_norm_backward(&dy, &x, &dx, &options, NULL));
  CHECK_VALUES(found[0], -1.875, 1.875);
  CHECK_OK(normkit_add_layer_norm_backward(&dy, &dy, &x, &dx, &options, NULL));
  CHECK_VALUES(found[0], -0.875, 4.875);
  CHECK_OK(normkit_add_layer_norm_backward(&dy, NULL, &x, &dx, &options, NULL));
  CHECK_VALUES(found[0], -1.875, 1.875);

  CHECK_INVALID(normkit_layer_norm_backward(NULL, &x, &dx, NULL, NULL), "dy is null");
  CHECK_INVALID(normkit_layer_norm_backward(&dx, &x, &dx, NULL, NULL), "dx overlaps dy");
  options.struct_size = offsetof(normkit_layer_norm_backward_options, eps);
  CHECK_OK(normkit_layer_norm_backward(&dy, &x, NULL, &options, NULL));
  CHECK_VALUES(found[1], -1 / sqrt(1 + 1e-5));
}

static void test_rms_norm(void) {
  double found[2][2];
  const normkit_tensor x = doubles(kX, 2, kColumn);
  const normkit_tensor dy = doubles(kDy, 2, kColumn);
  const normkit_tensor weight = doubles(kWeight, 1, kPair);
  const normkit_tensor dx = doubles(found[0], 2, kColumn);
  const normkit_tensor dweight = doubles(found[1], 1, kPair);
  normkit_rms_norm_backward_options options = NORMKIT_RMS_NORM_BACKWARD_OPTIONS_INIT;
  options.axes = kFirstAxis;
  options.axis_count = 1;
  options.weight = &weight;
  options.dweight = &dweight;
  options.eps = kEps;
  options.weight_offset = 1;
  CHECK_OK(normkit_rms_norm_backward(&dy, &x, &dx, &options, NULL));
  CHECK_VALUES(found[0], 2.25, 6.75);
  CHECK_VALUES(found[1], -0.5, 1.5);
  CHECK_OK(normkit_add_rms_norm_backward(&dy, &dy, &x, &dx, &options, NULL));
  CHECK_VALUES(found[0], 3.25, 9.75);
}

static void test_group_norm(void) {
  double found[3][2];
  const double biases[] = {1, -2};
  const normkit_tensor x = doubles(kX, 3, kChannels);
  const normkit_tensor dy = doubles(kDy, 3, kChannels);
  const normkit_tensor weight = doubles(kWeight, 1, kPair);
  const normkit_tensor bias = doubles(biases, 1, kPair);
  const normkit_tensor dx = doubles(found[0], 3, kChannels);
  const normkit_tensor dweight = doubles(found[1], 1, kPair);
  const normkit_tensor dbias = doubles(found[2], 1, kPair);
  normkit_group_norm_backward_options options = NORMKIT_GROUP_NORM_BACKWARD_OPTIONS_INIT;
  options.weight = &weight;
  options.bias = &bias;
  options.dweight = &dweight;
  options.dbias = &dbias;
  options.eps = kEps;
  /* The biases bring both results to 0, where SiLU's slope is one half. */
  options.activation = NORMKIT_ACTIVATION_SILU;
  CHECK_OK(normkit_group_norm_backward(&dy, &x, 1, &dx, &options, NULL));
  CHECK_VALUES(found[0], -0.9375, 0.9375);
  CHECK_VALUES(found[1], -0.25, 0.75);
  CHECK_VALUES(found[2], 0.5, 1.5);
}

static void test_instance_norm(void) {
  double found[4];
  const normkit_tensor x = doubles(kX, 3, kPositions);
  const normkit_tensor dy = doubles(kDy, 3, kPositions);
  const normkit_tensor weight = doubles(kWeight, 1, kOne);
  const normkit_tensor dx = doubles(found, 3, kPositions);
  const normkit_tensor dweight = doubles(found + 2, 1, kOne);
  const normkit_tensor dbias = doubles(found + 3, 1, kOne);
  normkit_instance_norm_backward_options options = NORMKIT_INSTANCE_NORM_BACKWARD_OPTIONS_INIT;
  options.weight = &weight;
  options.dweight = &dweight;
  options.dbias = &dbias;
  options.eps = kEps;
  CHECK_OK(normkit_instance_norm_backward(&dy, &x, &dx, &options, NULL));
  CHECK_VALUES(found, -0.75, 0.75, 1, 4);
}

static void test_batch_norm(void) {
  double found[4];
  const double given[] = {1, 13};
  const normkit_tensor x = doubles(kX, 2, kColumn);
  const normkit_tensor dy = doubles(kDy, 2, kColumn);
  const normkit_tensor weight = doubles(kWeight, 1, kOne);
  const normkit_tensor mean = doubles(given, 1, kOne);
  const normkit_tensor variance = doubles(given + 1, 1, kOne);
  const normkit_tensor dx = doubles(found, 2, kColumn);
  const normkit_tensor dweight = doubles(found + 2, 1, kOne);
  const normkit_tensor dbias = doubles(found + 3, 1, kOne);
  normkit_batch_norm_backward_options options = NORMKIT_BATCH_NORM_BACKWARD_OPTIONS_INIT;
  options.weight = &weight;
  options.dweight = &dweight;
  options.dbias = &dbias;
  options.eps = kEps;
  CHECK_OK(normkit_batch_norm_backward(&dy, &x, &dx, &options, NULL));
  CHECK_VALUES(found, -0.75, 0.75, 1, 4);
  options.mean = &mean;
  options.variance = &variance;
  CHECK_OK(normkit_batch_norm_backward(&dy, &x, &dx, &options, NULL));
  CHECK_VALUES(found, 0.5, 1.5, -0.5, 4);
}

static void test_normalize(void) {
  double found[8];
  const double given[] = {0, 1, 7, 2.5};
  const normkit_tensor x = doubles(kX, 2, kColumn);
  const normkit_tensor dy = doubles(kDy, 2, kColumn);
  const normkit_tensor weight = doubles(kWeight, 1, kPair);
  const normkit_tensor mean = doubles(given, 1, kOne);
  const normkit_tensor variance = doubles(given + 1, 1, kOne);
  const normkit_tensor g_mean = doubles(given + 2, 1, kOne);
  const normkit_tensor gx_mean = doubles(given + 3, 1, kOne);
  const normkit_tensor dx = doubles(found, 2, kColumn);
  const normkit_tensor dweight = doubles(found + 2, 1, kPair);
  const normkit_tensor dbias = doubles(found + 4, 1, kPair);
  const normkit_tensor g_sum = doubles(found + 6, 1, kOne);
  const normkit_tensor gx_sum = doubles(found + 7, 1, kOne);
  normkit_normalize_backward_options options = NORMKIT_NORMALIZE_BACKWARD_OPTIONS_INIT;
  options.axes = kFirstAxis;
  options.axis_count = 1;
  options.weight = &weight;
  options.g_mean = &g_mean;
  options.gx_mean = &gx_mean;
  options.dweight = &dweight;
  options.dbias = &dbias;
  options.g_sum = &g_sum;
  options.gx_sum = &gx_sum;
  options.eps = kEps;
  CHECK_OK(normkit_normalize_backward(&dy, &x, &mean, &variance, &dx, &options, NULL));
  CHECK_VALUES(found, -1.875, 1.875, -0.5, 1.5, 1, 3, 14, 5);

  size_t bytes = 0;
  normkit_context query = NORMKIT_CONTEXT_INIT;
  query.required_scratch_bytes = &bytes;
  CHECK_OK(normkit_normalize_backward(&dy, &x, &mean, &variance, &dx, &options, &query));
  CHECK(bytes > 0);
}

int main(void) {
  test_lp_normalize();
  test_lrn();
  test_layer_norm();
  test_rms_norm();
  test_group_norm();
  test_instance_norm();
  test_batch_norm();
  test_normalize();
  return failures != 0;
}
