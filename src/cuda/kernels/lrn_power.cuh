// s^−beta, for s between the bounds in `LrnConstants`.
#pragma once

#include "cuda/kernels/roots.cuh"

namespace normkit::cuda {

/// The exponent of s is split off, so that its size costs no digits.
NORMKIT_DEVICE float general_power(float s, const LrnConstants<float>& constants) {
  constexpr int kMantissaBits = 23;
  constexpr float kRounder = 0x1.8p23F;
  const int whole =
      (__float_as_int(s) - __float_as_int(std::numbers::sqrt2_v<float> / 2)) >> kMantissaBits;
  const float mantissa =
      __uint_as_float(__float_as_uint(s) - (static_cast<unsigned>(whole) << kMantissaBits));
  const auto exponent = static_cast<float>(whole);
  const float head = exponent * constants.exponent_head;
  const float rest = fma(__log2f(mantissa), constants.exponent, exponent * constants.exponent_tail);
  const float biased = (head + rest) + kRounder;
  const float power = exp2f((head - (biased - kRounder)) + rest);
  return __uint_as_float(__float_as_uint(power) + (__float_as_uint(biased) << kMantissaBits));
}

inline __device__ __noinline__ double general_power(double s,
                                                    const LrnConstants<double>& constants) {
  return pow(s, constants.exponent);
}

/// Replaces each s by its power.
template <class C, std::size_t kCount>
NORMKIT_DEVICE void raise_all(std::array<C, kCount>& values, const LrnConstants<C>& constants) {
  const auto raise = [&](const auto& power) {
#pragma unroll
    for (C& s : values) s = power(s);
  };
  if (constants.power == LrnPower::three_quarters) {
    raise([](C s) {
      const C root = inverse_sqrt(s);
      return root * quick_sqrt(root);
    });
  } else if (constants.power == LrnPower::half) {
    raise([](C s) { return inverse_sqrt(s); });
  } else if (constants.power == LrnPower::one) {
    raise([](C s) {
      const C root = inverse_sqrt(s);
      return root * root;
    });
  } else {
    raise([&](C s) { return general_power(s, constants); });
  }
}

template <class C>
NORMKIT_DEVICE bool is_in_range(C s, const LrnConstants<C>& constants) {
  return s >= constants.least && s <= constants.greatest;
}

}  // namespace normkit::cuda
