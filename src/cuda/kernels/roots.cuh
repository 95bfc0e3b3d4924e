// Square roots of normal numbers, within two ulps.
#pragma once

#include "cuda/kernels/elements.cuh"

namespace normkit::cuda {

NORMKIT_DEVICE float inverse_sqrt(float s) {
  float root;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(s));
  return root;
}
NORMKIT_DEVICE float quick_sqrt(float s) {
  float root;
  asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(s));
  return root;
}
NORMKIT_DEVICE double inverse_sqrt(double s) { return rsqrt(s); }
NORMKIT_DEVICE double quick_sqrt(double s) { return sqrt(s); }

}  // namespace normkit::cuda
