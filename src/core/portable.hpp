// Small helpers for code that both the host and CUDA devices run.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define NORMKIT_HD __host__ __device__ __forceinline__
#define NORMKIT_HD_RARE inline __host__ __device__ __noinline__
#else
#define NORMKIT_HD inline __attribute__((always_inline))
#define NORMKIT_HD_RARE inline __attribute__((noinline))
#endif

namespace normkit {

using Index = std::int64_t;

template <class I>
NORMKIT_HD constexpr I ceil_div(I value, I divisor) {
  return (value + divisor - 1) / divisor;
}

template <class I>
NORMKIT_HD constexpr I round_up(I value, I multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// Kahan's sum, whose error does not grow with the number of terms.
template <class C>
struct CompensatedSum {
  C total = 0;
  C excess = 0;

  NORMKIT_HD void add(C term) {
    const C corrected = term - excess;
    const C next = total + corrected;
    excess = (next - total) - corrected;
    total = next;
  }
};

}  // namespace normkit
