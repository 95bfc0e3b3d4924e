// The few numbers of a group from which each element's gradient follows.
#pragma once

#include "core/statistics.hpp"

namespace normkit {

/// Σg and Σg·x̂, or the same of dy.
template <class C>
struct GradientSums {
  C plain = 0;
  C weighted = 0;

  friend NORMKIT_HD GradientSums operator+(const GradientSums& a, const GradientSums& b) {
    return {a.plain + b.plain, a.weighted + b.weighted};
  }
};

/// dx = (g − a − x̂ · b) · gain · scale. Before the sums are known, b is 1, or 0 if the divisor is a
/// constant.
template <class C>
struct Coefficients : Transform<C> {
  C a;
  C b;
};

inline constexpr int kCoefficients = 6;

NORMKIT_HD bool is_ordinary_divisor(double divisor) {
  return divisor > 0x1p-60 && divisor < 0x1p60;
}

/// x̂ = (x − mean) / divisor, for a divisor that is ordinary.
template <class C>
NORMKIT_HD Transform<C> transform_for(double mean, double divisor) {
  const auto pivot = static_cast<C>(mean);
  const double rstd = 1 / divisor;
  return {1, pivot, static_cast<C>(rstd), static_cast<C>((pivot - mean) * rstd)};
}

/// Unlike a group's own, a given variance can be 0, or nearly, while x is far from the mean. An x
/// at the pivot still has a finite x̂.
template <class C>
NORMKIT_HD void keep_gain_finite(Transform<C>& transform, double divisor) {
  constexpr C kLargest = std::numeric_limits<C>::max();
  if (divisor > 0 && transform.gain > kLargest) transform.gain = kLargest;
}

template <class C>
Transform<C> given_transform(const Rule& rule, const Report& given) {
  const Summary<double> summary = {.pivot = given.mean, .variance = given.variance};
  const double divisor = detail::divisor_of(summary, rule);
  if (is_ordinary_divisor(divisor)) return transform_for<C>(given.mean, divisor);
  Transform<C> transform = finish_carefully<C>(summary, rule).transform;
  keep_gain_finite(transform, divisor);
  return transform;
}

/// A norm that equals eps but for the rounding of its root still has its gradient.
template <class C>
NORMKIT_HD bool is_below_eps(double norm, double eps) {
  return norm < eps * (1 - (4 * std::numeric_limits<C>::epsilon()));
}

/// From any summary, however extreme.
template <class C>
NORMKIT_HD Coefficients<C> start_coefficients(const Summary<double>& summary, const Rule& rule) {
  const double norm =
      rule.statistic == Statistic::l1_norm ? summary.variance : std::sqrt(summary.variance);
  const bool is_constant = !rule.averages() && is_below_eps<C>(norm, rule.eps * summary.scale);
  return {finish_carefully<C>(summary, rule).transform, 0, is_constant ? C{0} : C{1}};
}

template <class C, class Sum>
NORMKIT_HD void finish_coefficients(const Rule& rule, const GradientSums<Sum>& sums,
                                    Sum inverse_length, Coefficients<C>& own) {
  own.a = rule.centres() ? static_cast<C>(sums.plain * inverse_length) : 0;
  if (own.b != 0)
    own.b = static_cast<C>(rule.averages() ? sums.weighted * inverse_length : sums.weighted);
}

}  // namespace normkit
