#include "operators/exact_gradients.hpp"

#include <algorithm>

#include "operators/epilogue.hpp"
#include "operators/exact.hpp"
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
    bound = std::isinf(bound) || std::isinf(other.bound) ? kInfinity : bound + other.bound;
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
    const Real magnitude = std::abs(term.value);
    const Real allowed = tolerance_ * std::max(term.bound, floor_) + rounding_ * magnitude;
    const bool is_promised = !std::isinf(term.bound) && !(magnitude + allowed > largest_);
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

/// dweight or dbias, which may not be wanted.
class ParameterSums {
 public:
  ParameterSums(const Call& call, const std::string& name) {
    const auto output = call.outputs.find(name);
    if (output == call.outputs.end()) return;
    const Dims& shape = output->second.shape;
    offsets_ = Groups(call.input("x").shape, call.options.axes).parameter_offsets(shape);
    terms_.resize(element_count(shape));
  }

  void add(const Group& group, Index i, const Term& term) {
    if (!terms_.empty()) terms_[offsets_.starts[group.number] + offsets_.members[i]] += term;
  }

  void report(const Verdicts& verdicts) const {
    for (Index i = 0; i < std::ssize(terms_); ++i) verdicts(i, terms_[i]);
  }

 private:
  Groups::Offsets offsets_;
  std::vector<Term> terms_;
};

/// How a group is normalized.
struct Frame {
  Moments moments = {.centre = 0};
  Real rstd = kNan;
  /// What Σg and Σg·x̂ are multiplied by in dx; 0 for what does not depend on x.
  Real mean_share = 0;
  Real divisor_share = 0;
  /// The same for the bound.
  Real bound_share = 0;
};

Frame frame_of(const Call& call, Divisor kind, const Group& group) {
  const std::vector<double>& x = group.values;
  const Real share = Real{1} / group.size();
  const Real eps = call.options.get("eps", kind == Divisor::norm ? 0 : 1e-5);
  const auto squares = [&] {
    return sum(0, group.size(), [&](Index i) { return Real{x[i]} * x[i]; });
  };
  const auto inverse = [](Real divisor) { return divisor == 0 ? 0 : 1 / divisor; };
  if (call.inputs.contains("mean")) {
    const double variance = call.input("variance")[group.number];
    const bool has_overflowed = call.op->name == "normalize_backward" && std::isinf(variance);
    return {.moments = {.centre = call.input("mean")[group.number]},
            .rstd = has_overflowed ? kNan : 1 / std::sqrt(variance + eps)};
  }
  if (kind == Divisor::deviation) {
    const Moments moments = moments_of(group);
    return {moments, inverse(std::sqrt(moments.variance + eps)), share, share, share};
  }
  if (kind == Divisor::root_mean_square)
    return {{.centre = 0}, inverse(std::sqrt(squares() * share + eps)), 0, share, share};
  const Real norm = call.options.get("p", 2) == 2
                        ? std::sqrt(squares())
                        : sum(0, group.size(), [&](Index i) { return std::abs(x[i]); });
  return {{.centre = 0}, inverse(std::max(norm, eps)), 0, norm < eps ? 0 : Real{1}, 1};
}

class Gradients {
 public:
  Gradients(const Call& call, Divisor divisor, const Sinks& sinks)
      : call_(call),
        divisor_(divisor),
        dy_(call.input("dy")),
        dsum_(optional_input("dsum")),
        weight_(call, "weight"),
        bias_(call, "bias"),
        is_float64_(dy_.dtype == DType::float64),
        dx_(call, "dx", sinks, is_float64_ ? 1e290 : 1e25, smallest_),
        g_sum_(call, "g_sum", sinks, sum_limit(), smallest_),
        gx_sum_(call, "gx_sum", sinks, sum_limit(), smallest_),
        dweight_(call, "dweight"),
        dbias_(call, "dbias") {}

  void take(const Group& group) {
    const Frame frame = frame_of(call_, divisor_, group);
    const bool is_promised = is_given_ ? !std::isinf(frame.rstd) : !group.has_infinity;
    elements_.resize(group.values.size());
    for (Index i = 0; i < group.size(); ++i) take_element(group, i, frame, is_promised);
    Term g_sum;
    Term gx_sum;
    Real unweighted = 0;
    for (const Element& one : elements_) {
      unweighted += one.dy_bound * one.m;
      g_sum += one.g;
      gx_sum += one.times_normalized(one.g);
    }
    const bool sums_overflow = std::max(unweighted, gx_sum.bound) > sum_limit();
    g_sum_(group.number, g_sum, sums_overflow);
    gx_sum_(group.number, gx_sum, sums_overflow);

    const Real a = is_given_ ? given("g_mean", group) : frame.mean_share * g_sum.value;
    const Real b = is_given_ ? given("gx_mean", group) : frame.divisor_share * gx_sum.value;
    const bool is_l1 = call_.options.get("p", 2) == 1;
    const bool is_linear = is_given_ && optional_input("gx_mean") == nullptr;
    for (Index i = 0; i < group.size(); ++i) {
      const Element& one = elements_[i];
      const double x = group.values[i];
      const Real direction = is_linear ? 0 : is_l1 ? (x > 0) - (x < 0) : one.normalized;
      const Real m = is_linear ? 1 : one.m;
      const Real shared =
          is_given_ ? std::abs(a) + m * std::abs(b) : m * frame.bound_share * gx_sum.bound;
      const double dsum = dsum_ == nullptr ? 0 : (*dsum_)[group.index(i)];
      const Real inner_bound = one.g.bound + shared;
      dx_(group.index(i),
          {frame.rstd * (one.g.value - a - direction * b) + dsum,
           !is_promised || std::isinf(m) || std::isinf(one.g.bound)
               ? kInfinity
               : frame.rstd * inner_bound + std::abs(dsum)},
          inner_bound > sum_limit() || (sums_overflow && !is_given_));
    }
  }

  void report_parameters(const Sinks& sinks) const {
    dweight_.report({call_, "dweight", sinks, sum_limit(), 1 / sum_limit()});
    dbias_.report({call_, "dbias", sinks, sum_limit(), 1 / sum_limit()});
  }

 private:
  struct Element {
    Real normalized;
    /// max(1, |x̂|), or infinite where x̂ is not promised.
    Real m;
    Real dy_bound;
    Term g;

    [[nodiscard]] Term times_normalized(const Term& term) const {
      return {term.value * normalized, std::isinf(m) ? m : term.bound * m};
    }
  };

  [[nodiscard]] Real sum_limit() const { return is_float64_ ? 1e300 : 1e35; }

  [[nodiscard]] const Array* optional_input(const std::string& name) const {
    return call_.inputs.contains(name) ? &call_.input(name) : nullptr;
  }

  [[nodiscard]] double given(const std::string& name, const Group& group) const {
    return call_.inputs.contains(name) ? call_.input(name)[group.number] : 0;
  }

  void pass_activation(Term& dy, const Element& one, Real weight, double bias) const {
    const Real z = one.normalized * weight + bias;
    const Real size = divisor_ == Divisor::deviation ? one.m : std::abs(one.normalized);
    const Real z_error = forward_tolerance_ * (std::abs(weight) * size + std::abs(bias));
    // Within its own error of a corner, z may take the slope of either side.
    const Real underflow = z == 0 ? 0 : smallest_ * std::max<Real>(1, std::abs(weight));
    const Real doubt = std::abs(z) < z_error + underflow ? activation_.corner() / tolerance_ : 0;
    const Real growth = activation_.steepness() * (1 + std::abs(weight) * one.m + std::abs(bias));
    dy = {dy.value * activation_.slope(z), std::isinf(one.m) ? one.m : dy.bound * (growth + doubt)};
  }

  void take_element(const Group& group, Index i, const Frame& frame, bool is_promised) {
    const Real deviation = frame.moments.deviation(group.values[i]);
    Element& one = elements_[i];
    one.normalized = deviation * frame.rstd;
    one.m = std::max<Real>(1, std::abs(one.normalized));
    // Given statistics may be far from x's own.
    if (!is_promised || one.m > sum_limit() || (is_given_ && std::abs(deviation) > largest_))
      one.m = kInfinity;
    const double incoming = dy_[group.index(i)];
    const Real weight = Real{weight_.at(group, i, 1)} + offset_;
    Term dy = {incoming, std::abs(incoming)};
    if (activation_.is_present()) pass_activation(dy, one, weight, bias_.at(group, i, 0));
    one.dy_bound = dy.bound;
    one.g = {dy.value * weight, std::isinf(dy.bound) ? dy.bound : dy.bound * std::abs(weight)};
    dweight_.add(group, i, one.times_normalized(dy));
    dbias_.add(group, i, dy);
  }

  const Call& call_;
  Divisor divisor_;
  const Array& dy_;
  const Array* dsum_;
  Parameter weight_;
  Parameter bias_;
  bool is_float64_;
  bool is_given_ = call_.inputs.contains("mean");
  ExactActivation activation_{call_.options, dy_.dtype};
  double forward_tolerance_ = tolerance_of("forward", is_float64_);
  double tolerance_ = tolerance_of("gradient", is_float64_);
  double offset_ = call_.inputs.contains("weight") ? call_.options.get("weight_offset", 0) : 0;
  double largest_ = format_of(arithmetic_dtype(dy_.dtype)).largest();
  double smallest_ = format_of(arithmetic_dtype(dy_.dtype)).smallest_normal();
  Verdicts dx_;
  Verdicts g_sum_;
  Verdicts gx_sum_;
  ParameterSums dweight_;
  ParameterSums dbias_;
  std::vector<Element> elements_;
};

}  // namespace

void expect_gradients(const Call& call, Divisor divisor, const Sinks& sinks) {
  Gradients gradients(call, divisor, sinks);
  for_each_group(call.input("x"), call.options.axes,
                 [&](const Group& group) { gradients.take(group); });
  gradients.report_parameters(sinks);
}

// Each y = x · s^−beta passes its dy on to its own x, and through s to every x of its window.
void expect_lrn_gradients(const Call& call, const Sinks& sinks) {
  const Options& options = call.options;
  const Array& dy = call.input("dy");
  const auto size = static_cast<Index>(options.numbers.at("size"));
  const Real factor = Real{options.get("alpha", 1e-4)} / size;
  const Real beta = options.get("beta", 0.75);
  const double bias = options.get("bias", 1);
  const Index below = options.get("even_window", 0) == 0 ? (size - 1) / 2 : size / 2;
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
                         : beta == 0.75      ? 1 / std::sqrt(s * std::sqrt(s))
                                             : std::pow(s, -beta);
      const Real own = dy[group.index(centre)] * power;
      const Real through_s = s == 0 ? 0 : -beta * own * x[centre] / s;
      // With these options the neighbours take no part, so their NaN may or may not show.
      const bool is_open = group.has_infinity || (std::isnan(s) && factor * beta == 0);
      // The oracle itself has no room for more.
      const bool is_promised = !is_open && !(power > 1e3000L);
      terms[centre] += {own, std::abs(own)};
      for (Index i = first; i < last; ++i) {
        const Real term = through_s * 2 * factor * x[i];
        terms[i] += {term, is_promised ? std::abs(term) : kInfinity};
      }
    }
    for (Index i = 0; i < group.size(); ++i) dx(group.index(i), terms[i]);
  });
}

}  // namespace normkit::test
