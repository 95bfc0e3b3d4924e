/* Exhausted memory is a status, and the next call works. */
#include <sys/resource.h>

#include "check.h"

enum { kGroups = 1 << 20 };

static normkit_status gradients_within(rlim_t address_space, const double* zeros, double* dx) {
  const int64_t shape[] = {kGroups, 2};
  const normkit_tensor input = doubles(zeros, 2, shape);
  const normkit_tensor output = doubles(dx, 2, shape);
  struct rlimit usual;
  CHECK(getrlimit(RLIMIT_AS, &usual) == 0);
  const struct rlimit lowered = {address_space, usual.rlim_max};
  CHECK(address_space == RLIM_INFINITY || setrlimit(RLIMIT_AS, &lowered) == 0);
  const normkit_status status = normkit_layer_norm_backward(&input, &input, &output, NULL, NULL);
  CHECK(setrlimit(RLIMIT_AS, &usual) == 0);
  return status;
}

int main(void) {
  static double zeros[2 * kGroups];
  static double dx[2 * kGroups];
  /* So many groups take tens of megabytes of scratch memory. */
  dx[2 * kGroups - 1] = 1;
  CHECK_REFUSED(gradients_within(0, zeros, dx), NORMKIT_OUT_OF_MEMORY, "layer_norm_backward: ");
  CHECK(dx[2 * kGroups - 1] == 1);
  CHECK_OK(gradients_within(RLIM_INFINITY, zeros, dx));
  CHECK(dx[2 * kGroups - 1] == 0);
  return failures != 0;
}
