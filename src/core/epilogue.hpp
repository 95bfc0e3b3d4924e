// What a store does beside the weight, the bias and rounding to y's own type.
#pragma once

#include <array>

#include "core/portable.hpp"
#include "normkit/operators.hpp"
#include "normkit/table.hpp"

namespace normkit {

struct Epilogue {
  Activation activation = Activation::none;
  /// Each number is also kept in float32, the offset in two parts, as the weight may cancel the
  /// first.
  float narrow_slope = 0;
  float narrow_offset = 0;
  float narrow_offset_tail = 0;
  double slope = 0;   ///< Of leaky ReLU, below 0.
  double offset = 0;  ///< Added to the weight.

  Epilogue() = default;
  Epilogue(Activation last, double negative_slope, double weight_offset)
      : activation(last),
        narrow_slope(static_cast<float>(negative_slope)),
        narrow_offset(static_cast<float>(weight_offset)),
        narrow_offset_tail(static_cast<float>(weight_offset - narrow_offset)),
        slope(negative_slope),
        offset(weight_offset) {}

  [[nodiscard]] NORMKIT_HD bool has_offset() const { return offset != 0; }
  [[nodiscard]] NORMKIT_HD bool has_activation() const { return activation != Activation::none; }

  template <class C>
  [[nodiscard]] NORMKIT_HD C slope_as() const {
    if constexpr (sizeof(C) == sizeof(float)) {
      return narrow_slope;
    } else {
      return slope;
    }
  }

  template <class C>
  [[nodiscard]] NORMKIT_HD std::array<C, 2> offset_as() const {
    if constexpr (sizeof(C) == sizeof(float)) {
      return {narrow_offset, narrow_offset_tail};
    } else {
      return {offset, 0};
    }
  }
};

inline constexpr int kActivationCount =
    static_cast<int>(info_of(Option::activation).choices.size());

/// Kernels compile this activation into their usual loops. The others share a call.
inline constexpr Activation kInlinedActivation = Activation::silu;

/// An exponential is 0 to within any tolerance below this, and is a normal number above it.
template <class C>
inline constexpr C kLeastExponent = sizeof(C) == sizeof(float) ? -87 : -700;

}  // namespace normkit
