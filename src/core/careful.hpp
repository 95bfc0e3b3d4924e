// One group of a norm with any neighbours and any layout, by the definition, in numbers that
// neither overflow nor underflow. Kernels come here for the few groups or elements that they can't
// do.
//
// A team shares a group. Teams that must keep in step all make each call, an idle one with a length
// of 0.
#pragma once

#include "core/coefficients.hpp"
#include "core/fused.hpp"
#include "core/quantizing.hpp"
#include "core/scalar_math.hpp"

namespace normkit {

NORMKIT_HD double product_error(double a, double b) { return std::fma(a, b, -(a * b)); }

/// x̂ = (s − pivot − tail) · rstd + shift.
template <class C>
struct WideFrame {
  Wider<C> pivot = 0;
  Wider<C> tail = 0;
  Wider<C> rstd = 0;
  Wider<C> shift = 0;
  bool has_constant_divisor = false;

  static NORMKIT_HD WideFrame of(const Transform<C>& transform, double eps) {
    // A huge eps makes the gain itself underflow. So does an infinite x, whose rstd is rightly 0.
    const bool has_lost_gain = transform.gain < std::numeric_limits<C>::min() && eps > kHugeEps;
    return {
        Wider<C>(transform.pivot) / transform.scale, 0,
        has_lost_gain ? Wider<C>(1 / std::sqrt(eps)) : Wider<C>(transform.scale) * transform.gain,
        transform.shift};
  }
};

template <class C, class Norm>
class CarefulGroup {
 public:
  using Number = Wider<C>;

  WideFrame<C> frame;

  /// With given statistics the frame is ready.
  NORMKIT_HD CarefulGroup(const Norm& problem, Index group) : problem_(problem), group_(group) {
    if (!is_given()) return;
    frame.pivot = read(kMean, 0);
    frame.rstd = 1 / detail::divisor_of({.variance = read(kVariance, 0)}, problem.rule);
  }

  [[nodiscard]] NORMKIT_HD bool is_given() const {
    return problem_.rule.statistic == Statistic::given;
  }

  /// Finds the frame.
  template <class Team>
  NORMKIT_HD Report measure(Index length, Team& team) {
    using std::abs, std::sqrt;
    const Rule& rule = problem_.rule;
    if (is_given()) return {0, 0, static_cast<double>(frame.rstd)};
    frame = {};
    if (rule.centres() && length > 0) {
      // Starting from an element leaves a constant group at exactly 0.
      const auto [product, error] = input(0);
      frame = {product, error};
    }
    const double count = rule.averages() ? static_cast<double>(problem_.length) : 1;
    const bool is_l1 = rule.statistic == Statistic::l1_norm;
    Number offset = 0;
    Number variance = 0;
    NORMKIT_NO_UNROLL
    for (int pass = rule.centres() ? 0 : 2; pass < 3; ++pass) {
      CompensatedSum<Number> sum;
      NORMKIT_NO_UNROLL
      for (Index i = team.lane; i < length; i += team.size) {
        const Number d = distance(i) - offset;
        sum.add(pass < 2 ? d : is_l1 ? abs(d) : d * d);
      }
      const Number mean = team.sum(sum.total) / count;
      if (pass == 0) frame.pivot = frame.pivot + mean;
      if (pass == 1) offset = mean;
      variance = mean;
    }
    Number divisor = is_l1 ? variance : sqrt(variance);
    if (rule.divisor == Divisor::eps_under_root) divisor = sqrt(variance + rule.eps);
    if (rule.divisor == Divisor::eps_beside_root) divisor = divisor + rule.eps;
    if (rule.divisor == Divisor::norm && divisor < rule.eps) {
      frame.has_constant_divisor = is_below_eps<C>(static_cast<double>(divisor / rule.eps), 1);
      divisor = rule.eps;
    }
    frame.rstd = divisor == 0 ? Number(0) : Number(1) / divisor;
    frame.shift = Number(0) - (offset * frame.rstd);
    return {static_cast<double>(frame.pivot + (frame.tail + offset)), static_cast<double>(variance),
            static_cast<double>(Number(1) / divisor)};
  }

  [[nodiscard]] NORMKIT_HD_RARE Number normalized(Index element) const {
    const Number d = distance(element);
    // A given variance can be 0, and 0 / 0 is 0.
    if (d == 0 && frame.rstd == std::numeric_limits<double>::infinity()) return 0;
    return frame.shift == 0 ? d * frame.rstd : (d * frame.rstd) + frame.shift;
  }

  [[nodiscard]] NORMKIT_HD double weight(Index element) const {
    return read(kWeight, element, 1) + problem_.epilogue.offset;
  }

  /// kXScale, kYScale or kYShift, with its offset and activation.
  [[nodiscard]] NORMKIT_HD_RARE double operand(int role, Index element) const {
    if (!problem_.has(role)) return role == kYShift ? -0.0 : 1;
    const Epilogue& form = problem_.neighbours.form(role);
    const double value = read(role, element) + form.offset;
    return form.has_activation()
               ? value_at(static_cast<C>(value), form.activation, form.slope_as<C>())
               : value;
  }

  [[nodiscard]] NORMKIT_HD Number affine(Index element, Number normalized) const {
    return (normalized * weight(element)) + read(kBias, element, -0.0);
  }

  [[nodiscard]] NORMKIT_HD double modulated(Index element, Number n) const {
    return static_cast<double>((n * operand(kYScale, element)) + operand(kYShift, element));
  }

  /// What goes into the activation.
  [[nodiscard]] NORMKIT_HD C preactivation(Index element) const {
    return static_cast<C>(modulated(element, affine(element, normalized(element))));
  }

  /// The element that a rotated one pairs with, and the pair's number.
  [[nodiscard]] NORMKIT_HD std::array<Index, 2> partner_and_pair(Index element) const {
    const Index pairs = problem_.neighbours.pairs;
    if (problem_.neighbours.is_interleaved) return {element ^ 1, element >> 1};
    if (element < pairs) return {element + pairs, element};
    return {element - pairs, element - pairs};
  }

  /// `value(element)`, turned forwards or, with a `direction` of −1, back.
  template <class Value>
  [[nodiscard]] NORMKIT_HD Number rotated(Index element, int direction, const Value& value) const {
    const Neighbours& neighbours = problem_.neighbours;
    const Number own = value(element);
    if (neighbours.pairs == 0) return own;
    const Index position = position_of(problem_, group_);
    if (position < 0) return std::numeric_limits<double>::quiet_NaN();
    if (element >= 2 * neighbours.pairs) return own;
    const auto [partner, pair] = partner_and_pair(element);
    const auto entry = [&, pair = pair](int table) {
      const auto [data, dtype] = problem_.operands[table];
      return read_float<double>(data, dtype,
                                problem_.offset(table, group_, pair) +
                                    (position * neighbours.position_stride[table - kCos]));
    };
    return (own * entry(kCos)) +
           (value(partner) * (entry(kSin) * (partner < element ? direction : -direction)));
  }

  [[nodiscard]] NORMKIT_HD_RARE double read(int role, Index element, double absent = 0) const {
    return problem_.read(role, group_, element, absent);
  }

  NORMKIT_HD_RARE void write(int role, Index element, double value) const {
    const auto [data, dtype] = problem_.operands[role];
    if (data != nullptr) write_float(data, dtype, problem_.offset(role, group_, element), value);
  }

 protected:
  const Norm& problem_;
  Index group_;

 private:
  /// s, and what rounding has taken from it.
  [[nodiscard]] NORMKIT_HD std::array<Number, 2> input(Index element) const {
    const Number x = read(kX, element);
    if (!problem_.neighbours.scales_x) return {x, 0};
    const Number factor = operand(kXScale, element);
    return {x * factor, product_error(x, factor)};
  }

  [[nodiscard]] NORMKIT_HD_RARE Number distance(Index element) const {
    const auto [product, error] = input(element);
    const Number head = product - frame.pivot;
    return error == frame.tail ? head : head + (error - frame.tail);
  }
};

/// What goes into the activation, for an element that `needs_care`. The sum has been written.
template <class C>
NORMKIT_HD_RARE C preactivate_carefully(const Fused& problem, Index group, Index element,
                                        const Transform<C> transform) {
  CarefulGroup<C, Fused> own(problem, group);
  if (!own.is_given()) own.frame = WideFrame<C>::of(transform, problem.rule.eps);
  return own.preactivation(element);
}

/// A whole group's results.
template <class C>
class CarefulResults : CarefulGroup<C, Fused> {
  using Group = CarefulGroup<C, Fused>;
  using Group::group_;
  using Group::problem_;

 public:
  using Group::Group;

  template <class Team>
  NORMKIT_HD void run(Index length, Team& team) {
    if (problem_.has(kResidual)) {
      NORMKIT_NO_UNROLL
      for (Index i = team.lane; i < length; i += team.size) {
        const auto number = [&](int role) { return static_cast<C>(this->read(role, i)); };
        this->write(kX, i,
                    std::fma(number(kAddend), static_cast<C>(this->operand(kXScale, i)),
                             number(kResidual)));
      }
      team.sync();
    }
    if (!problem_.only_quantizes) measure_and_report(length, team);
    store(length, team);
  }

  template <class Team>
  NORMKIT_HD void measure_and_report(Index length, Team& team) {
    const Report report = this->measure(length, team);
    if (team.lane == 0 && length > 0) problem_.write_report(group_, report);
  }

  /// Takes a kernel's transform instead, and its arithmetic for each element that needs no care.
  NORMKIT_HD void follow(const Transform<C>& transform) {
    this->frame = WideFrame<C>::of(transform, problem_.rule.eps);
    transform_ = transform;
  }

  template <class Team>
  NORMKIT_HD void store(Index length, Team& team) const {
    if (problem_.has(kY)) write_y(length, team);
    if (problem_.has(kValues) || problem_.has(kScales)) quantize(length, team);
  }

 private:
  [[nodiscard]] NORMKIT_HD_RARE C z(Index element) const {
    if (transform_.scale == 0) return this->preactivation(element);
    const auto number = [&](int role, double absent) {
      return static_cast<C>(this->read(role, element, absent));
    };
    const auto operand = [&](int role) { return static_cast<C>(this->operand(role, element)); };
    const auto [head, tail] = problem_.epilogue.template offset_as<C>();
    const C weight =
        problem_.epilogue.has_offset() ? (number(kWeight, 1) + head) + tail : number(kWeight, 1);
    const C s = number(kX, 0) * (problem_.neighbours.scales_x ? operand(kXScale) : 1);
    const C normalized = std::fma(std::fma(s, transform_.scale, -transform_.pivot), transform_.gain,
                                  transform_.shift);
    const C n = std::fma(normalized, weight, number(kBias, -0.0));
    const C quick = std::fma(n, operand(kYScale), operand(kYShift));
    // An infinite x has no x̂, whatever the eps.
    return !std::isnan(normalized) && needs_care(problem_.rule.centres(), s, normalized, weight, n,
                                                 operand(kYScale), quick)
               ? this->preactivation(element)
               : quick;
  }

  [[nodiscard]] NORMKIT_HD_RARE C y(Index element) const {
    const Epilogue& epilogue = problem_.epilogue;
    return static_cast<C>(static_cast<double>(this->rotated(element, 1, [&](Index i) {
      return Wider<C>(value_at(z(i), epilogue.activation, epilogue.slope_as<C>()));
    })));
  }

  /// One thread takes both of a pair, as y may replace x.
  template <class Team>
  NORMKIT_HD void write_y(Index length, Team& team) const {
    NORMKIT_NO_UNROLL
    for (Index i = team.lane; i < length; i += team.size) {
      const Index partner = i < 2 * problem_.neighbours.pairs ? this->partner_and_pair(i)[0] : i;
      if (partner < i) continue;
      const C own = y(i);
      if (partner != i) this->write(kY, partner, y(partner));
      this->write(kY, i, own);
    }
    team.sync();
  }

  [[nodiscard]] NORMKIT_HD_RARE C rounded_y(Index element) const {
    if (problem_.only_quantizes || problem_.has(kY))
      return static_cast<C>(this->read(problem_.only_quantizes ? kX : kY, element));
    const C own = y(element);
    const auto wide = static_cast<float>(own);
    if (problem_.neighbours.y_dtype == DType::float16) return widen(narrow_number<Float16>(wide));
    if (problem_.neighbours.y_dtype == DType::bfloat16) return widen(narrow_number<BFloat16>(wide));
    return own;
  }

  template <class Team>
  NORMKIT_HD void quantize(Index length, Team& team) const {
    const Index block = problem_.neighbours.block;
    // A row of no elements has a scale too.
    if (block == problem_.length) return quantize_block(0, 0, length, length == block, team);
    Alone alone;
    NORMKIT_NO_UNROLL
    for (Index number = team.lane; number * block < length; number += team.size) {
      const Index end = (number + 1) * block;
      quantize_block(number, number * block, end < length ? end : length, true, alone);
    }
  }

  template <class Team>
  NORMKIT_HD void quantize_block(Index number, Index begin, Index end, bool exists,
                                 Team& team) const {
    const auto [values, dtype] = problem_.operands[kValues];
    auto divisor = static_cast<float>(this->read(kGivenScale, 0));
    if (problem_.has(kScales)) {
      Largest<C> largest;
      NORMKIT_NO_UNROLL
      for (Index i = begin + team.lane; i < end; i += team.size)
        largest = largest + Largest<C>{std::abs(rounded_y(i))};
      const Operand& scales = problem_.operands[kScales];
      divisor = divisor_of_block(team.sum(largest).magnitude, problem_.neighbours.min_amax, dtype,
                                 scales.dtype);
      if (team.lane == 0 && exists)
        write_scale(scales, problem_.offset(kScales, group_, number), divisor);
    }
    NORMKIT_NO_UNROLL
    for (Index i = begin + team.lane; i < end; i += team.size) {
      static_cast<std::uint8_t*>(values)[problem_.offset(kValues, group_, i)] =
          quantized(quotient(rounded_y(i), divisor), format_of_values(dtype));
    }
  }

  Transform<C> transform_{};  ///< Its scale is 0 unless it is followed.
};

}  // namespace normkit
