// The arithmetic that every back end shares: how a group's sums become a statistic, and the
// statistic a transform of each element. docs/accuracy.md explains the method.
#pragma once

#include <cmath>
#include <limits>

#include "core/extended.hpp"
#include "core/portable.hpp"

namespace normkit {

/// What is summed over a group.
enum class Statistic {
  l1_norm,  ///< Σ|x|
  l2_norm,  ///< Σx²
  moments,  ///< Σx and Σx², for the mean that is subtracted and the variance.
  given,    ///< Nothing: the caller has the mean and variance.
};

/// What x, or x − mean, is divided by.
enum class Divisor : std::uint8_t {
  norm,             ///< max(‖x‖, eps)
  eps_under_root,   ///< √(variance + eps), or the same of the mean square.
  eps_beside_root,  ///< √variance + eps
};

/// The longest run that may be summed in one frame; `Range` leaves room for this many terms.
inline constexpr Index kMaxFrameLength = Index{1} << 24;

/// Enough for one rescaling and for the pivot to reach the nearest float to the mean.
inline constexpr int kMaxPasses = 6;

template <class C>
struct Range;

template <>
struct Range<float> {
  static constexpr float kShrink = 0x1p-78F;       ///< Brings overflowing squares into range.
  static constexpr float kGrow = 0x1p100F;         ///< Brings underflowing squares into range.
  static constexpr float kTinySquare = 0x1p-100F;  ///< Below it, underflow may have cost digits.
  static constexpr float kHugeSquare = 0x1p100F;   ///< Above it, a reciprocal may be subnormal.
  static constexpr float kTinyPivot = 0x1p-20F;    ///< Above it, no x − pivot has a tiny square.
  static constexpr int kPlainExponent = 100;       ///< Divisors within 2^± this need no scaling.
};

template <>
struct Range<double> {
  static constexpr double kShrink = 0x1p-600;
  static constexpr double kGrow = 0x1p600;
  static constexpr double kTinySquare = 0x1p-900;
  static constexpr double kHugeSquare = 0x1p900;
  static constexpr double kTinyPivot = 0x1p-390;
  static constexpr int kPlainExponent = 900;
};

/// The share of a pass's mean square that the square of its mean may cancel.
inline constexpr float kMaxCancelled = 0.25F;
/// Sums of 16-bit values and of their squares round far less, and so leave room for more.
inline constexpr float kMaxCancelledOf16Bits = 0.5F;

/// What a call does with each group.
struct Rule {
  Statistic statistic = Statistic::moments;
  Divisor divisor = Divisor::eps_under_root;
  /// Whether squares that underflow matter; beside an ordinary eps they don't.
  bool resolves_tiny = false;
  /// What eps adds to `Summary::variance`, or raises it to, in both precisions.
  float narrow_floor = 0;
  double floor = 0;
  double eps = 0;
  /// kMaxCancelled, for a pass with pivot 0.
  float max_cancelled_uncentred = kMaxCancelled;
  /// A given variance that is infinite has overflowed, and is not taken to mean an x̂ of 0.
  bool infinite_variance_gives_nan = false;
  /// Whether x̂ can underflow, and a weight then bring it back to where y's bound is relative.
  bool guards_underflow = false;
  /// A group that was summed with a scale reports its mean and rstd as they are in that frame,
  /// where they can't leave float64, and the scale, negated, in place of its variance.
  bool reports_in_frame = false;

  template <class C>
  static Rule make(Statistic statistic, Divisor divisor, double eps, bool reports_tiny) {
    const bool is_l1 = statistic == Statistic::l1_norm;
    const double as_spread = is_l1 || divisor == Divisor::eps_under_root ? eps : eps * eps;
    const bool tiny = reports_tiny || as_spread < Range<C>::kTinySquare;
    const double floor = divisor == Divisor::eps_beside_root ? 0 : as_spread;
    return {statistic, divisor, tiny && !is_l1, static_cast<float>(floor), floor, eps};
  }

  [[nodiscard]] NORMKIT_HD bool averages() const { return divisor != Divisor::norm; }
  [[nodiscard]] NORMKIT_HD bool centres() const { return statistic >= Statistic::moments; }

  template <class C>
  [[nodiscard]] NORMKIT_HD C floor_as() const {
    if constexpr (sizeof(C) == sizeof(float)) {
      return narrow_floor;
    } else {
      return floor;
    }
  }
};

/// Σd and Σd² (Σ|d| for the L1 norm), where d = x · scale − pivot.
template <class C>
struct Sums {
  C sum = 0;
  C sum_of_squares = 0;
};

/// A group's statistic. `scale` and `pivot` are the frame in which it is summed, and the other two
/// are measured in that frame.
template <class C>
struct Summary {
  C scale = 1;     ///< A power of two.
  C pivot = 0;     ///< Near the mean.
  C offset = 0;    ///< The mean minus the pivot.
  C variance = 0;  ///< About 0 if no mean is subtracted; for a norm, Σ|d| or Σd² itself.
};

/// x̂ = (x · scale − pivot) · gain + shift.
template <class C>
struct Transform {
  C scale;
  C pivot;
  C gain;
  C shift;
};

/// The statistics that a caller can ask for.
struct Report {
  double mean;
  double variance;
  double rstd;
};

template <class C>
struct Outcome {
  Transform<C> transform;
  Report report;
};

/// Takes the sums of pass number `pass` into `summary`. If they can't be trusted, moves its frame
/// to where they can and returns true: the group must then be summed again.
template <class C>
NORMKIT_HD bool refine(Summary<C>& summary, const Sums<C>& sums, C inverse_count, const Rule& rule,
                       int pass) {
  const C mean_square = sums.sum_of_squares * inverse_count;
  const C offset = sums.sum * inverse_count;
  summary.offset = offset;
  summary.variance = rule.averages() ? mean_square - (offset * offset) : sums.sum_of_squares;
  if (pass + 1 == kMaxPasses) return false;

  const bool overflowed = !(sums.sum_of_squares <= std::numeric_limits<C>::max());
  const bool underflowed = rule.resolves_tiny && mean_square < Range<C>::kTinySquare &&
                           std::abs(summary.pivot) < Range<C>::kTinyPivot;
  if ((overflowed || underflowed) && summary.scale == 1) {
    summary.scale = overflowed ? Range<C>::kShrink : Range<C>::kGrow;
    summary.pivot *= summary.scale;
    return true;
  }
  const C centre = summary.pivot + offset;
  const C max_cancelled = summary.pivot == 0 ? rule.max_cancelled_uncentred : kMaxCancelled;
  if (offset * offset > max_cancelled * mean_square && centre != summary.pivot) {
    summary.pivot = centre;
    return true;
  }
  return false;
}

/// Exact, and unscaled: float64 has the range for any statistic of float32 values.
NORMKIT_HD Summary<double> widen(const Summary<float>& summary, const Rule& rule) {
  using R = Range<float>;
  const double unit = summary.scale == 1  ? 1.0
                      : summary.scale < 1 ? 1.0 / R::kShrink
                                          : 1.0 / R::kGrow;
  const double variance_unit = rule.statistic == Statistic::l1_norm ? unit : unit * unit;
  return {1.0, summary.pivot * unit, summary.offset * unit, summary.variance * variance_unit};
}

NORMKIT_HD Summary<double> widen(const Summary<double>& summary, const Rule& /*rule*/) {
  return summary;
}

/// A value that only rounding has carried past the largest number becomes that number.
NORMKIT_HD double unscale(double value, double scale) {
  const double result = value / scale;
  const bool is_just_past = std::isinf(result) && !std::isinf(value * (1 - 0x1p-49) / scale);
  return is_just_past ? std::copysign(std::numeric_limits<double>::max(), result) : result;
}

NORMKIT_HD double mean_of(const Summary<double>& summary) {
  return unscale(summary.pivot + summary.offset, summary.scale);
}

NORMKIT_HD double variance_of(const Summary<double>& summary) {
  return unscale(summary.variance / summary.scale, summary.scale);
}

/// The caller's statistics as a summary; the offset holds what C can't of the mean.
template <class C>
NORMKIT_HD Summary<C> given_summary(double mean, double variance) {
  const auto pivot = static_cast<C>(mean);
  return {1, pivot, static_cast<C>(mean - pivot), static_cast<C>(variance)};
}

/// The summary of a part of a group.
struct Partial {
  Summary<double> summary;
  double count = 0;
};

/// What a part adds to the sums of the whole group, in the frame of `whole`.
NORMKIT_HD Sums<double> sums_of_part(const Partial& part, const Summary<double>& whole,
                                     const Rule& rule) {
  if (part.count == 0) return {};
  const Summary<double>& own = part.summary;
  const double ratio = own.scale == whole.scale ? 1.0 : whole.scale / own.scale;
  if (rule.statistic == Statistic::l1_norm) return {0, own.variance * ratio};
  const double variance = own.variance * ratio * ratio;
  if (!rule.centres()) return {0, rule.averages() ? part.count * variance : variance};
  const double distance = ((own.pivot * ratio) - whole.pivot) + (own.offset * ratio);
  return {part.count * distance, part.count * ((distance * distance) + variance)};
}

/// A team of one thread.
struct Alone {
  int size = 1;
  int lane = 0;

  template <class Value>
  NORMKIT_HD static Value sum(Value value) {
    return value;
  }
  NORMKIT_HD static Index least(Index value) { return value; }
  NORMKIT_HD static bool any(bool value) { return value; }
  NORMKIT_HD static void sync() {}
};

/// Merges `part(0)` to `part(parts - 1)`, shared among a team of threads. With no elements in any
/// part it gives NaN.
template <class GetPart, class Team = Alone>
NORMKIT_HD Summary<double> merge_parts(Index parts, const Rule& rule, const GetPart& part,
                                       Team team = {}) {
  CompensatedSum<double> own_count;
  Index leader = parts;
  for (Index i = team.lane; i < parts; i += team.size) {
    const double count = part(i).count;
    if (leader == parts && count != 0) leader = i;
    own_count.add(count);
  }
  const double count = team.sum(Sums<double>{0, own_count.total}).sum_of_squares;
  leader = team.least(leader);

  // Starting at a part's mean, a sum overflows only if the variance is huge too.
  Summary<double> whole;
  if (leader < parts && rule.centres()) whole.pivot = mean_of(part(leader).summary);
  for (int pass = 0;; ++pass) {
    CompensatedSum<double> sum;
    CompensatedSum<double> squares;
    for (Index i = team.lane; i < parts; i += team.size) {
      const Sums<double> sums = sums_of_part(part(i), whole, rule);
      sum.add(sums.sum);
      squares.add(sums.sum_of_squares);
    }
    const Sums<double> total = team.sum(Sums<double>{sum.total, squares.total});
    if (!team.any(refine(whole, total, 1 / count, rule, pass))) return whole;
  }
}

namespace detail {

/// √(variance + eps). Halving keeps the sum of a huge variance and a huge eps finite.
NORMKIT_HD double root_of_sum(double variance, double eps, const Rule& rule) {
  if (rule.infinite_variance_gives_nan && std::isinf(variance))
    return std::numeric_limits<double>::quiet_NaN();
  const double half = variance > 1 ? 0.5 : 1.0;
  return std::sqrt((variance * half * half) + (eps * half * half)) * (half < 1 ? 2 : 1);
}

/// The divisor of x · scale. A NaN is kept.
NORMKIT_HD double divisor_of(const Summary<double>& summary, const Rule& rule) {
  if (rule.divisor == Divisor::eps_beside_root)
    return std::sqrt(summary.variance) + (rule.eps * summary.scale);
  if (rule.divisor == Divisor::eps_under_root)
    return root_of_sum(summary.variance, rule.eps * summary.scale * summary.scale, rule);
  const bool l1 = rule.statistic == Statistic::l1_norm;
  const double norm = l1 ? summary.variance : std::sqrt(summary.variance);
  const double floor = rule.eps * summary.scale;
  return norm < floor ? floor : norm;
}

/// The exponent of the scale under which C can hold both the pivot and the gain.
template <class C>
NORMKIT_HD int transform_exponent(const Summary<double>& summary, double divisor) {
  if (!(divisor > 0 && divisor <= std::numeric_limits<double>::max())) return 0;
  constexpr int kLimit = std::numeric_limits<C>::max_exponent - 2;
  const int frame = std::ilogb(summary.scale);
  const int exponent = std::ilogb(divisor) - frame;
  // Shrinking x by far less than the divisor does, leaves a subnormal result to be rounded once.
  if (const int excess = exponent - Range<C>::kPlainExponent; excess > 0)
    return excess < kLimit ? -excess : -kLimit;
  if (exponent >= -Range<C>::kPlainExponent) return 0;

  int room = kLimit;
  if (std::abs(summary.pivot) > summary.scale) {
    room = std::isfinite(summary.pivot) ? kLimit - (std::ilogb(summary.pivot) - frame) : 0;
  }
  const int wanted = -exponent - Range<C>::kPlainExponent;
  return wanted < room ? wanted : room > 0 ? room : 0;
}

}  // namespace detail

/// The outcome of any summary, however extreme. Kernels finish ordinary ones in C themselves.
template <class C>
NORMKIT_HD_COLD Outcome<C> finish_carefully(Summary<double> summary, const Rule rule) {
  if (rule.statistic != Statistic::given && summary.variance <= 0) {
    // A constant group leaves its frame, in which eps might underflow.
    summary = {1, summary.pivot / summary.scale, summary.offset / summary.scale, 0};
  }
  const double divisor = detail::divisor_of(summary, rule);
  if (std::isnan(divisor)) {
    // Which NaN an operation hands on differs from one loop to another, so they all get this one.
    constexpr C kNan = std::numeric_limits<C>::quiet_NaN();
    return {{1, 0, kNan, kNan}, {kNan, kNan, kNan}};
  }
  const int exponent = detail::transform_exponent<C>(summary, divisor);
  const int change = exponent - std::ilogb(summary.scale);

  Transform<C> transform;
  transform.scale = static_cast<C>(std::ldexp(1.0, exponent));
  transform.pivot = static_cast<C>(std::ldexp(summary.pivot, change));
  transform.gain = static_cast<C>(1 / std::ldexp(divisor, change));
  const double offset =
      (summary.pivot - std::ldexp(static_cast<double>(transform.pivot), -change)) + summary.offset;
  transform.shift = offset == 0 ? C{-0.0} : static_cast<C>(-offset / divisor);
  if (rule.statistic != Statistic::given && transform.gain > std::numeric_limits<C>::max()) {
    // Every element equals the pivot, and 0/0 normalizes to 0.
    transform.gain = 0;
    transform.shift = 0;
  }
  if (rule.reports_in_frame && summary.scale != 1)
    return {transform, {summary.pivot + summary.offset, -summary.scale, 1 / divisor}};
  return {transform, {mean_of(summary), variance_of(summary), summary.scale / divisor}};
}

/// One result of `Statistic::given`, for an x − mean or an x̂ that overflows in C although the
/// variance or a small weight may bring it back.
template <class C>
NORMKIT_HD C normalize_carefully(C x, double mean, double variance, const Rule& rule, C weight,
                                 C bias) {
  const Wider<C> weighted = (Wider<C>(x) - mean) * weight;
  const double divisor = detail::root_of_sum(variance, rule.eps, rule);
  if (weighted == 0 && divisor == 0) return 0 + bias;
  return static_cast<C>(static_cast<double>((weighted / divisor) + bias));
}

/// What a subnormal x̂ has lost stays well within y's bound under a weight up to this.
inline constexpr float kMaxHarmlessWeight = 4;

/// Only an eps beyond this can by itself make a float32 x̂ of float16 input, or a gain, underflow.
inline constexpr double kHugeEps = 1e50;

/// Under `Rule::guards_underflow`, whether this element needs `weigh_carefully`.
template <class C>
NORMKIT_HD bool has_underflowed(C x, const Transform<C>& transform, C weight) {
  return std::abs(weight) > kMaxHarmlessWeight && x != 0 &&
         std::abs(x * transform.scale * transform.gain) < std::numeric_limits<C>::min();
}

template <class C>
NORMKIT_HD C weigh_carefully(C x, const Transform<C>& transform, C weight, double eps) {
  // A huge eps makes the gain itself underflow. So does an infinite x, whose rstd is rightly 0.
  const Wider<C> rstd = transform.gain < std::numeric_limits<C>::min() && eps > kHugeEps
                            ? Wider<C>(1 / std::sqrt(eps))
                            : Wider<C>(transform.scale) * transform.gain;
  return static_cast<C>(static_cast<double>(rstd * x * weight));
}

}  // namespace normkit
