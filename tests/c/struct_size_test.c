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
  test_older_tensors_and_contexts_are_not_read_past_their_end();
  test_newer_fields_must_be_zero();
  test_information_fills_the_size_given();
  return failures != 0;
}
