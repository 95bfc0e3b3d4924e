#include "operators/exact_gradients.hpp"

#include <algorithm>

#include "operators/exact_norm.hpp"
#include "support/judge.hpp"

namespace normkit::test {
namespace {

/// The CPU and CUDA have the same ones.
double tolerance_of(const std::string& direction, bool is_float64) {
  return documented_tolerance(direction, is_float64 ? "float64" : "cpu");
}

/// A sum, and the sum of its terms' bounds. An infinite bound makes no promise.
struct Term {
  Real value = 0;
  Real bound = 0;

  Term& operator+=(const Term& other) {
    value += other.value;
    // A NaN must not hide an infinite bound.
    bound = isinf(bound) || isinf(other.bound) ? kInfinity : bound + other.bound;
    return *this;
  }
};

/// Tells the judge of one output's terms.
class Verdicts {
 public:
  /// A result whose bound is above `limit` may overflow. Bounds count as no less than `floor`.
  Verdicts(const Call& call, const std::string& name, const Sinks& sinks, Real limit, Real floor)
      : sink_(sinks(name)), limit_(limit), floor_(floor) {
    const auto output = call.outputs.find(name);
    const DType dtype = output == call.outputs.end() ? DType::float64 : output->second.dtype;
    const bool is_float64 = call.input("x").dtype == DType::float64;
    tolerance_ = tolerance_of("gradient", is_float64);
    rounding_ = size_of(dtype) == 2 || (is_float64 && dtype == DType::float32) ? 0x1p-24 : 0;
    judges_tolerance_ = tolerance_of("forward", is_float64 && dtype == DType::float64);
    largest_ = format_of(dtype).largest();
  }

  void operator()(Index index, const Term& term, bool may_overflow = false) const {
    const Real magnitude = abs(term.value);
    const Real allowed = tolerance_ * std::max(term.bound, floor_) + rounding_ * magnitude;
    const bool is_promised = !isinf(term.bound) && !(magnitude + allowed > largest_);
    const Expected expected = {term.value, allowed / judges_tolerance_,
                               may_overflow || term.bound > limit_};
    sink_(index, is_promised ? expected : kUnspecified);
  }

 private:
  Sink sink_;
  Real limit_;
  Real floor_;
  Real largest_;
  double tolerance_;
  double rounding_;
  double judges_tolerance_;
};

/// A term times a factor whose size counts as `size`.
Term times(const Term& term, Real factor, Real size) {
  const bool is_open = isinf(term.bound) || isinf(size);
  return {term.value * factor, is_open ? kInfinity : term.bound * size};
}

/// The gradient of a tensor that is broadcast against x, which may not be wanted.
class Sums {
 public:
  Sums(const Call& call, const std::string& name) : name_(name) {
    const auto output = call.outputs.find(name);
    if (output == call.outputs.end()) return;
    const Dims& shape = output->second.shape;
    index_ = name == "dweight" || name == "dbias" ? parameter_indices(call, shape)
                                                  : broadcast_indices(shape, call.input("x").shape);
    entries_.resize(element_count(shape));
  }

  [[nodiscard]] bool is_wanted() const { return !entries_.empty(); }

  /// `factor` may magnify what has underflowed in the term.
  void add(Index index, const Term& term, Real factor, bool may_overflow) {
    if (!is_wanted()) return;
    Entry& entry = entries_[index_[index]];
    entry.sum += term;
    entry.factor = std::max(entry.factor, factor);
    entry.may_overflow |= may_overflow;
  }

  void report(const Call& call, const Sinks& sinks, Real limit) const {
    const Verdicts verdicts(call, name_, sinks, limit, 0);
    for (Index i = 0; i < std::ssize(entries_); ++i) {
      const auto& [sum, factor, may_overflow] = entries_[i];
      verdicts(i, {sum.value, std::max(sum.bound, factor / limit)}, may_overflow);
    }
  }

 private:
  struct Entry {
    Term sum;
    Real factor = 1;
    bool may_overflow = false;
  };

  std::string name_;
  std::vector<Index> index_;
  std::vector<Entry> entries_;
};

class Gradients {
 public:
  Gradients(const Call& call, const Sinks& sinks) : call_(call), sinks_(sinks) {}

  void run() {
    norm_.for_each_group([&](const ExactNorm::Normalized& group) { take(group); });
    for (const Sums* sums : {&dweight_, &dbias_, &dx_scale_, &dscale_, &dshift_})
      sums->report(call_, sinks_, sum_limit_);
  }

 private:
  struct Element {
    /// max(1, |x̂|), or infinite where x̂ is not promised.
    Real m;
    Term g;
    /// The largest bound on the way from dy to g.
    Real peak;
  };

  void take(const ExactNorm::Normalized& group) {
    const bool is_given = norm_.is_given;
    const bool is_promised = is_given ? !isinf(group.rstd) : group.is_promised;
    const Index count = std::ssize(group.elements);
    elements_.resize(count);
    Term g_sum;
    Term gx_sum;
    Real unweighted = 0;
    for (Index i = 0; i < count; ++i) {
      const Element& one = elements_[i] = pass_back_to_g(group, i, is_promised);
      unweighted += one.peak * one.m;
      g_sum += one.g;
      gx_sum += times(one.g, group.elements[i].normalized, one.m);
    }
    const bool sums_overflow = std::max(unweighted, gx_sum.bound) > sum_limit_;
    g_sum_(group.number, g_sum, sums_overflow);
    gx_sum_(group.number, gx_sum, sums_overflow);

    const Real share = norm_.is_lp ? 1 : Real{1} / count;
    const Real rstd = isinf(group.rstd) ? 0 : group.rstd;
    const Real a = is_given ? given("g_mean", group) : (norm_.centres ? share : 0) * g_sum.value;
    const Real b =
        is_given ? given("gx_mean", group) : (group.is_below_eps ? 0 : share) * gx_sum.value;
    const Real drift = 1 + 2 * forward_share_ * rstd * group.input_error;
    const bool is_l1 = call_.options.get("p", 2) == 1;
    const bool is_linear = is_given && optional_input("gx_mean") == nullptr;
    for (Index i = 0; i < count; ++i) {
      const Element& one = elements_[i];
      const ExactNorm::Element& own = group.elements[i];
      const Real direction = is_linear ? 0 : is_l1 ? (own.s > 0) - (own.s < 0) : own.normalized;
      const Real m = is_linear ? 1 : one.m;
      const Real shared = is_given ? abs(a) + m * abs(b) : m * share * gx_sum.bound;
      const double dsum = dsum_ == nullptr ? 0 : (*dsum_)[own.index];
      const Real inner_bound = one.g.bound + shared;
      const bool is_open = !is_promised || isinf(m) || isinf(one.g.bound);
      pass_back_x_scale(
          own.index,
          {rstd * (one.g.value - a - direction * b) + dsum,
           is_open ? kInfinity : drift * rstd * inner_bound + abs(dsum)},
          std::max(inner_bound, one.peak) > sum_limit_ || (sums_overflow && !is_given));
    }
  }

  [[nodiscard]] const Array* optional_input(const std::string& name) const {
    return call_.inputs.contains(name) ? &call_.input(name) : nullptr;
  }

  [[nodiscard]] double given(const std::string& name, const ExactNorm::Normalized& group) const {
    return call_.inputs.contains(name) ? call_.input(name)[group.number] : 0;
  }

  /// An operand's magnitude, with its own error.
  [[nodiscard]] Real size_of(const Expected& operand) const {
    return abs(operand.value) + forward_share_ * operand.scale;
  }

  /// Through an activation at z, which has that size and is in doubt by so much.
  [[nodiscard]] Term pass(const ExactActivation& activation, const Term& term, Real z, Real size,
                          Real doubt) const {
    // Within its own error of a corner, z may take the slope of either side.
    const Real either = abs(z) < doubt ? activation.corner() / tolerance_ : 0;
    return times(term, activation.slope(z), activation.steepness() * (1 + size) + either);
  }

  /// Adds the gradient of an operand's value to that of its array.
  void add_through(const ExactOperand& operand, Index index, Term term, Real factor,
                   bool may_overflow, Sums& sums) const {
    if (!sums.is_wanted()) return;
    if (operand.activation().is_present()) {
      const Real z = operand.argument(index);
      term = pass(operand.activation(), term, z, abs(z), z == 0 ? 0 : smallest_);
    }
    sums.add(index, term, factor, may_overflow);
  }

  [[nodiscard]] Term dy_before_rope(const ExactNorm::Normalized& group, Index i) const {
    const double own = dy_[group.elements[i].index];
    if (!norm_.rope.is_present()) return {own, abs(own)};
    const auto [partner, cos, sin] = norm_.rope.turn(group.number, i);
    const Real first = Real{own} * cos;
    const Real second = Real{dy_[group.elements[partner].index]} * sin;
    return {first - second, abs(first) + abs(second)};
  }

  Element pass_back_to_g(const ExactNorm::Normalized& group, Index i, bool is_promised) {
    const ExactNorm::Element& own = group.elements[i];
    Real m = std::max<Real>(1, abs(own.normalized)) + forward_share_ * own.carried;
    // Given statistics may be far from x's own.
    if (!is_promised || m > sum_limit_ || (norm_.is_given && abs(own.deviation) > largest_))
      m = kInfinity;
    const Real weight = abs(own.weight);
    const Real n_size = isinf(m) ? m : weight * m + abs(own.bias);
    const Expected& scale = norm_.scale.at(own.index);
    const Real scale_size = size_of(scale);
    const Real gain = std::max<Real>(1, scale_size);

    Term dz = dy_before_rope(group, i);
    // A kernel may multiply the other factors before dy.
    Real others = norm_.scale.is_present() ? scale_size * std::max(weight, m) : 0;
    if (activation_.is_present()) {
      const Real z_size = isinf(m) ? m : n_size * scale_size + size_of(norm_.shift.at(own.index));
      const Real underflow = own.z.value == 0 ? 0 : smallest_ * std::max<Real>(1, weight) * gain;
      dz = pass(activation_, dz, own.z.value, z_size, forward_tolerance_ * own.z.scale + underflow);
      if (norm_.scale.is_present())
        others = std::max({others * activation_.steepness(), n_size, z_size});
    }
    const Term dn = times(dz, scale.value, scale_size);
    const Real peak = std::max({dz.bound, dn.bound, others > sum_limit_ ? others : 0});
    const bool may_overflow = peak > sum_limit_;
    const bool is_modulated = norm_.scale.is_present() || norm_.rope.is_present();
    dweight_.add(own.index, times(dn, own.normalized, m), is_modulated ? gain * m : 1,
                 may_overflow);
    dbias_.add(own.index, dn, gain, may_overflow);
    add_through(norm_.scale, own.index, times(dz, own.normalized * own.weight + own.bias, n_size),
                std::max(n_size, dz.bound), may_overflow || n_size > sum_limit_, dscale_);
    add_through(norm_.shift, own.index, dz, 1, may_overflow, dshift_);
    Term g = times(dn, own.weight, weight);
    if (norm_.is_given && norm_.scale.is_present())
      g.bound = std::max(g.bound, smallest_ * dz.bound);
    return {m, g, peak};
  }

  /// From the gradient of what is normalized.
  void pass_back_x_scale(Index index, const Term& ds, bool may_overflow) {
    dresidual_(index, ds, may_overflow);
    may_overflow |= ds.bound > dx_limit_;
    const Expected& factor = norm_.x_scale.at(index);
    const Term floored = {ds.value, std::max<Real>(ds.bound, smallest_)};
    dx_(index, times(floored, factor.value, size_of(factor)), may_overflow);
    if (!dx_scale_.is_wanted()) return;
    const double x = (*multiplied_)[index];
    add_through(norm_.x_scale, index, times(ds, x, abs(x)), abs(x), may_overflow, dx_scale_);
  }

  const Call& call_;
  const Sinks& sinks_;
  const Array& x_ = call_.input("x");
  const Array& dy_ = call_.input("dy");
  const Array* dsum_ = optional_input("dsum");
  bool is_float64_ = x_.dtype == DType::float64;
  double forward_tolerance_ = tolerance_of("forward", is_float64_);
  double tolerance_ = tolerance_of("gradient", is_float64_);
  double forward_share_ = forward_tolerance_ / tolerance_;
  double largest_ = format_of(arithmetic_dtype(x_.dtype)).largest();
  double smallest_ = format_of(arithmetic_dtype(x_.dtype)).smallest_normal();
  Real sum_limit_ = is_float64_ ? 1e300 : 1e35;
  Real dx_limit_ = is_float64_ ? 1e290 : 1e25;
  ExactNorm norm_{call_, x_, forward_tolerance_};
  /// What `x_scale` multiplies.
  const Array* multiplied_ = optional_input(norm_.scales_x ? "x" : "addend");
  ExactActivation activation_{call_.options, x_.dtype};
  Verdicts dx_{call_, "dx", sinks_, dx_limit_, smallest_};
  Verdicts dresidual_{call_, "dresidual", sinks_, dx_limit_, smallest_};
  Verdicts g_sum_{call_, "g_sum", sinks_, sum_limit_, smallest_};
  Verdicts gx_sum_{call_, "gx_sum", sinks_, sum_limit_, smallest_};
  Sums dweight_{call_, "dweight"};
  Sums dbias_{call_, "dbias"};
  Sums dx_scale_{call_, "dx_scale"};
  Sums dscale_{call_, "dscale"};
  Sums dshift_{call_, "dshift"};
  std::vector<Element> elements_;
};

}  // namespace

void expect_gradients(const Call& call, const Sinks& sinks) { Gradients(call, sinks).run(); }

// Each y = x · s^−beta passes its dy on to its own x, and through s to every x of its window.
void expect_lrn_gradients(const Call& call, const Sinks& sinks) {
  const Options& options = call.options;
  const Array& dy = call.input("dy");
  const auto size = static_cast<Index>(options.numbers.at("size"));
  const Real factor = Real{options.get("alpha", 1e-4)} / size;
  const Real beta = options.get("beta", 0.75);
  const double bias = options.get("bias", 1);
  const Index below = options.get("even_window", 0) == 0 ? (size - 1) / 2 : size / 2;
  const Real most_power = pow(Real{10}, 3000);  // The oracle itself has no room for more.
  const Verdicts dx(call, "dx", sinks, kInfinity,
                    format_of(arithmetic_dtype(dy.dtype)).smallest_normal());

  for_each_group(call.input("x"), options.axes, [&](const Group& group) {
    const std::vector<double>& x = group.values;
    std::vector<Term> terms(x.size());
    for (Index centre = 0; centre < group.size(); ++centre) {
      const Index first = std::max<Index>(centre - below, 0);
      const Index last = std::min(centre - below + size, group.size());
      const Real s = bias + factor * sum(first, last, [&](Index i) { return Real{x[i]} * x[i]; });
      const Real power = s == 0 && beta != 0 ? 0
                         : beta == 0.75      ? 1 / sqrt(s * sqrt(s))
                                             : pow(s, -beta);
      const Real own = dy[group.index(centre)] * power;
      const Real through_s = s == 0 ? 0 : -beta * own * x[centre] / s;
      // With these options the neighbours take no part, so their NaN may or may not show.
      const bool is_open = group.has_infinity || (isnan(s) && factor * beta == 0);
      const bool is_promised = !is_open && !(power > most_power);
      terms[centre] += {own, abs(own)};
      for (Index i = first; i < last; ++i) {
        const Real term = through_s * 2 * factor * x[i];
        terms[i] += {term, is_promised ? abs(term) : kInfinity};
      }
    }
    for (Index i = 0; i < group.size(); ++i) dx(group.index(i), terms[i]);
  });
}

}  // namespace normkit::test
