/* Programs built against an older or a newer header than the library's. */
#include "check.h"

static const int64_t kShape[] = {2};

static void test_older_options_take_the_defaults(void) {
  double values[] = {3, 4};
  const normkit_tensor x = doubles(values, 1, kShape);
  normkit_layer_norm_options options = NORMKIT_LAYER_NORM_OPTIONS_INIT;
  options.struct_size = offsetof(normkit_layer_norm_options, eps);
  options.eps = 100;
  CHECK_OK(normkit_layer_norm(&x, &x, &options, NULL));
  CHECK_VALUES(values, -0.5 / sqrt(0.25 + 1e-5));
}

/* In release 0.1 each of these ended where its epilogue now starts, or its bias. */
#define AS_IN_0_1(options, first_new_field)                                                \
  (options).struct_size = (size_t)((char*)&(options).first_new_field - (char*)&(options)); \
  memset((char*)&(options) + (options).struct_size, 0x55, sizeof(options) - (options).struct_size)

static void test_what_follows_older_options_is_not_read(void) {
  const int64_t shape[] = {1, 1, 2};
  const double values[] = {-4, 4};
  double results[2];
  const normkit_tensor x = doubles(values, 3, shape);
  const normkit_tensor out = doubles(results, 3, shape);
  normkit_rms_norm_options rms = NORMKIT_RMS_NORM_OPTIONS_INIT;
  normkit_group_norm_options group = NORMKIT_GROUP_NORM_OPTIONS_INIT;
  normkit_batch_norm_backward_options backward = NORMKIT_BATCH_NORM_BACKWARD_OPTIONS_INIT;
  AS_IN_0_1(rms, dtype);
  AS_IN_0_1(group, dtype);
  AS_IN_0_1(backward, bias);
  rms.eps = group.eps = backward.eps = 9;
  group.activation = NORMKIT_ACTIVATION_SILU;
  CHECK_OK(normkit_rms_norm(&x, &out, &rms, NULL));
  CHECK_VALUES(results, -0.8, 0.8);
  CHECK_OK(normkit_group_norm(&x, 1, &out, &group, NULL));
  CHECK_VALUES(results, -0.8 / (1 + exp(0.8)), 0.8 / (1 + exp(-0.8)));
  CHECK_OK(normkit_batch_norm_backward(&x, &x, &out, &backward, NULL));
  CHECK_VALUES(results, -0.8 * 0.36, 0.8 * 0.36);
}

static void test_older_tensors_and_contexts_are_not_read_past_their_end(void) {
  double values[] = {3, 4};
  normkit_tensor x = doubles(values, 1, kShape);
  x.struct_size = offsetof(normkit_tensor, byte_offset);
  x.byte_offset = 1;
  const size_t oldest_context = sizeof(size_t);
  CHECK_OK(normkit_lp_normalize(&x, &x, NULL, (const normkit_context*)&oldest_context));
  CHECK_VALUES(values, 0.6, 0.8);
}

static void test_newer_fields_must_be_zero(void) {
  double values[] = {3, 4};
  const normkit_tensor x = doubles(values, 1, kShape);
  struct {
    normkit_lp_normalize_options known;
    uint64_t added[2];
  } options = {NORMKIT_LP_NORMALIZE_OPTIONS_INIT, {0, 1}};
  options.known.struct_size = sizeof options;
  options.known.p = 1;
  CHECK_INVALID(normkit_lp_normalize(&x, &x, &options.known, NULL), "newer library");
  options.added[1] = 0;
  CHECK_OK(normkit_lp_normalize(&x, &x, &options.known, NULL));
  CHECK_VALUES(values, 3.0 / 7, 4.0 / 7);
}

static void test_information_fills_the_size_given(void) {
  struct {
    normkit_backend_info known;
    uint64_t added;
  } info = {NORMKIT_BACKEND_INFO_INIT, 9};
  info.known.struct_size = offsetof(normkit_backend_info, device_count);
  CHECK_OK(normkit_get_backend_info(0, &info.known));
  CHECK(info.known.name != NULL && info.known.device_count == 0 && info.added == 9);

  info.known.struct_size = sizeof info;
  CHECK_OK(normkit_get_backend_info(0, &info.known));
  CHECK(info.known.struct_size == sizeof info && info.known.device_count == 1 && info.added == 0);
}

int main(void) {
  test_older_options_take_the_defaults();
  test_what_follows_older_options_is_not_read();
  test_older_tensors_and_contexts_are_not_read_past_their_end();
  test_newer_fields_must_be_zero();
  test_information_fills_the_size_given();
  return failures != 0;
}
