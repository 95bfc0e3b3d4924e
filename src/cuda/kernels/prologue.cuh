// What is done to the input before its statistic is taken.
#pragma once

#include "cuda/kernels/elements.cuh"

namespace normkit::cuda {

/// x + residual, rounded to T.
template <class T>
NORMKIT_DEVICE T prologue(T x, T residual) {
  return narrow<T>(widen(x) + widen(residual));
}

template <class T, int kWidth>
NORMKIT_DEVICE Pack<T, kWidth> prologue(Pack<T, kWidth> x, const Pack<T, kWidth>& residual) {
#pragma unroll
  for (int i = 0; i < static_cast<int>(x.words.size()); ++i) {
    if constexpr (Pack<T, kWidth>::kIsPaired) {
      using Pair = std::conditional_t<std::is_same_v<T, Float16>, __half2, __nv_bfloat162>;
      const Pair sum = __hadd2(reinterpret_cast<const Pair&>(x.words[i]),
                               reinterpret_cast<const Pair&>(residual.words[i]));
      x.words[i] = reinterpret_cast<const std::uint32_t&>(sum);
    } else {
      x.words[i] = prologue(x.words[i], residual.words[i]);
    }
  }
  return x;
}

}  // namespace normkit::cuda
