// The norms that exporters write out as elementary operators.
#pragma once

#include <optional>

#include "axis_norm.hpp"
#include "matcher.hpp"

namespace normkit::ort {

/// A norm without its weight and bias. Its type may be wider than that of x.
struct Formula {
  Value x;
  AxisNorm::Statistic statistic;
  /// Only its axes matter.
  Reduction reduction;
  double eps;
  /// The shape to which the divisor is expanded, unless that is known to be x's.
  Value expansion = Value();
};

/// The a of a Cast that loses nothing of it, or else the value itself.
Value before_widening(Matcher& matcher, const Value& value);

/// The norm that `value` is, if it is one.
std::optional<Formula> match_formula(Matcher& matcher, const Value& value);

}  // namespace normkit::ort
