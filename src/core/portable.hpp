// Small helpers for code that both the host and CUDA devices run.
#pragma once

#include <bit>
#include <cstdint>

// A RARE function is never inlined. A COLD one is inlined on a device, where a call would take
// registers from the code round it.
#ifdef __CUDACC__
#define NORMKIT_HD_COLD __host__ __device__ __forceinline__
#define NORMKIT_HD __host__ __device__ __forceinline__
#define NORMKIT_HD_RARE inline __host__ __device__ __noinline__
#elif defined(_MSC_VER)
#define NORMKIT_HD __forceinline
#define NORMKIT_HD_RARE inline __declspec(noinline)
#define NORMKIT_HD_COLD NORMKIT_HD_RARE
#else
#define NORMKIT_HD inline __attribute__((always_inline))
#define NORMKIT_HD_RARE inline __attribute__((noinline))
#define NORMKIT_HD_COLD NORMKIT_HD_RARE
#endif

#ifdef __CUDA_ARCH__
#define NORMKIT_NO_UNROLL _Pragma("unroll 1")
#else
#define NORMKIT_NO_UNROLL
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

inline Index ceil_to_power_of_two(Index value) {
  return static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(value)));
}

/// For operands that aren't negative; division is several times quicker in 32 bits.
NORMKIT_HD Index quick_divide(Index a, Index b) {
  if (((a | b) >> 32) != 0) return a / b;
  return static_cast<std::uint32_t>(a) / static_cast<std::uint32_t>(b);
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
