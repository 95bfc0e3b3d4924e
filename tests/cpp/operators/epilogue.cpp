#include "operators/epilogue.hpp"

#include <algorithm>
#include <cmath>

#include "support/judge.hpp"

namespace normkit::test {
namespace {

// NOLINTBEGIN(*-throwing-static-initialization): these roots have nothing to throw for.
const Real kRootOfTwo = sqrt(Real{2});
/// 1 / √(2π)
const Real kPeak = 1 / sqrt(2 * acos(Real{-1}));
// NOLINTEND(*-throwing-static-initialization)
const Real kCubic = Real{44715} / 1e6;

Real sigmoid(Real z) { return 1 / (1 + exp(-std::max<Real>(z, -5000))); }
Real sigmoid_slope(Real z) { return sigmoid(z) * sigmoid(-z); }
Real normal_share(Real z) { return erfc(-z / kRootOfTwo) / 2; }

/// Both GELUs' gates are 0 or 1 long before this, and its cube can't overflow.
Real within_reach(Real z) { return std::clamp<Real>(z, -100, 100); }
Real gelu_tanh_argument(Real z) { return 4 * kPeak * z * (1 + kCubic * z * z); }

}  // namespace

ExactActivation::ExactActivation(const Options& options, DType x)
    : kind_(static_cast<Activation>(static_cast<int>(options.get("activation", 0)))),
      negative_slope_(kind_ == Activation::leaky_relu ? options.get("negative_slope", 0.01) : 0),
      tolerance_factor_(documented_tolerance("factor", "activation")),
      arithmetic_(format_of(arithmetic_dtype(x))) {}

double ExactActivation::steepness() const { return std::max(1.0, abs(negative_slope_)); }

double ExactActivation::corner() const {
  const bool has_corner = kind_ == Activation::relu || kind_ == Activation::leaky_relu;
  return has_corner ? abs(1 - negative_slope_) : 0;
}

Real ExactActivation::value(Real z) const {
  switch (kind_) {
    case Activation::none:
      break;
    case Activation::silu:
      return z * sigmoid(z);
    case Activation::sigmoid:
      return sigmoid(z);
    case Activation::tanh:
      return tanh(z);
    case Activation::relu:
    case Activation::leaky_relu:
      return z < 0 ? z * negative_slope_ : z;
    case Activation::gelu:
      return z * normal_share(z);
    case Activation::gelu_tanh:
      return z * sigmoid(gelu_tanh_argument(within_reach(z)));
  }
  return z;
}

Real ExactActivation::slope(Real z) const {
  if (isnan(z)) return z;
  const Real near = within_reach(z);
  switch (kind_) {
    case Activation::none:
      break;
    case Activation::silu:
      return sigmoid(near) + near * sigmoid_slope(near);
    case Activation::sigmoid:
      return sigmoid_slope(z);
    case Activation::tanh:
      return 4 * sigmoid_slope(2 * z);
    case Activation::relu:
    case Activation::leaky_relu:
      return z > 0 ? 1 : negative_slope_;
    case Activation::gelu:
      return normal_share(near) + near * kPeak * exp(-near * near / 2);
    case Activation::gelu_tanh: {
      const Real inner = gelu_tanh_argument(near);
      return sigmoid(inner) +
             near * sigmoid_slope(inner) * 4 * kPeak * (1 + 3 * kCubic * near * near);
    }
  }
  return 1;
}

Expected ExactActivation::apply(const Expected& before) const {
  if (!is_present() || !isfinite(before.value)) return before;
  const Real y = value(before.value);
  // A steep slope magnifies the rounding of a subnormal z to a few steps of a subnormal y.
  const double floor = steepness() > 1 ? arithmetic_.smallest_normal() : 0;
  const Real scale = std::max<Real>(before.scale, floor) + (kind_ == Activation::sigmoid ? y : 0);
  return {.value = y,
          .scale = tolerance_factor_ * steepness() * scale,
          .may_overflow = negative_slope_ != 0 && before.value < -arithmetic_.largest()};
}

}  // namespace normkit::test
