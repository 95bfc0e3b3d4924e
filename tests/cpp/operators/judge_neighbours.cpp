#include "operators/judge_neighbours.hpp"

#include <algorithm>

#include "operators/exact_norm.hpp"

namespace normkit::test {
namespace {

void expect_sum(const Call& call, const ExactOperand& x_scale, const Sink& sink) {
  const Array& x = call.input("x");
  const Array& residual = call.input("residual");
  const Format& arithmetic = format_of(arithmetic_dtype(x.dtype));
  Array rounded(residual.dtype, {1});
  for (Index i = 0; i < x.size(); ++i) {
    if (!x_scale.is_present()) {
      rounded.set(0, x[i] + residual[i]);
      sink(i, {.value = rounded[0], .scale = 0});
      continue;
    }
    const Expected& factor = x_scale.at(i);
    const Real product = x[i] * factor.value;
    const Real scale = abs(product) + abs(residual[i]) + abs(x[i]) * factor.scale;
    const bool is_promised = !isinf(x[i]) && !isinf(residual[i]) && !isinf(factor.scale) &&
                             !(scale > arithmetic.largest());
    const Expected sum = {product + residual[i],
                          std::max<Real>(scale, arithmetic.smallest_normal())};
    sink(i, is_promised ? sum : kUnspecified);
  }
}

class ForwardOracle {
 public:
  ForwardOracle(const Call& call, const Sinks& sinks)
      : call_(call),
        sinks_(sinks),
        x_(call.input(call.inputs.contains("residual") ? "returned sum" : "x")),
        tolerance_(call.options.numbers.at("tolerance")),
        norm_(call, x_, tolerance_) {}

  void run() {
    if (call_.inputs.contains("residual")) expect_sum(call_, norm_.x_scale, sinks_("sum"));
    norm_.for_each_group([&](const ExactNorm::Normalized& group) {
      expect_statistics(group);
      expect_y(group);
    });
  }

 private:
  void expect_statistics(const ExactNorm::Normalized& group) const {
    Expected mean = group.moments.expected_mean();
    mean.scale += group.input_error;
    Expected variance = expected_spread(group.moments.variance);
    Expected rstd = expected_spread(group.rstd);
    if (group.input_error != 0) rstd.scale *= 1 + group.input_error * group.rstd;
    if (group.elements.empty()) mean = variance = rstd = kNotANumber;
    if (!group.is_promised) mean = variance = rstd = kUnspecified;
    for (const char* name : {"mean", "used_mean"}) sinks_(name)(group.number, mean);
    sinks_("used_variance")(group.number, variance);
    sinks_("rstd")(group.number, rstd);
    if (!call_.inputs.contains("running_mean")) return;
    const Real count = group.elements.size();
    variance = {variance.value * count / (count - 1), variance.scale * count / (count - 1),
                variance.value > arithmetic_.largest()};
    expect_running("running_mean", mean, group);
    expect_running("running_variance", variance, group);
  }

  void expect_running(const std::string& name, const Expected& own,
                      const ExactNorm::Normalized& group) const {
    const double old = call_.input(name)[group.number];
    const Real momentum = call_.options.get("momentum", 0.1);
    const Real kept = momentum == 1 ? 0 : (1 - momentum) * old;
    const Expected moved = {kept + momentum * own.value, abs(kept) + momentum * own.scale,
                            own.may_overflow};
    sinks_(name)(group.number, group.elements.empty() ? Expected{old, 0}
                               : group.is_promised    ? moved
                                                      : kUnspecified);
  }

  void expect_y(const ExactNorm::Normalized& group) {
    activated_.clear();
    for (const ExactNorm::Element& one : group.elements) {
      // A factor may magnify the rounding of a subnormal number to a few steps of a subnormal y.
      const Expected z = {one.z.value, std::max<Real>(one.z.scale, arithmetic_.smallest_normal())};
      activated_.push_back(activation_.apply(z));
    }
    for (Index i = 0; i < std::ssize(activated_); ++i) {
      const Expected y = norm_.rope.is_present() ? rotated(group.number, i) : activated_[i];
      const ExactNorm::Element& one = group.elements[i];
      y_(one.index, isinf(one.z.scale) || isinf(y.scale) ? kUnspecified : y);
    }
  }

  [[nodiscard]] Expected rotated(Index group, Index member) const {
    const auto [partner, cos, sin] = norm_.rope.turn(group, member);
    Expected y = {.value = 0, .scale = arithmetic_.smallest_normal()};
    for (const auto& [at, factor] : {std::pair(member, cos), std::pair(partner, sin)}) {
      const Expected& term = activated_[at];
      if (isinf(term.scale)) return kUnspecified;
      const Real size = abs(term.value);
      const Real flushed = size < arithmetic_.smallest_normal() ? size / tolerance_ : 0;
      y.value += term.value * factor;
      y.scale += (term.scale + flushed) * abs(factor);
      y.may_overflow |=
          term.may_overflow || size * std::max(1.0, abs(factor)) > arithmetic_.largest();
    }
    return y;
  }

  const Call& call_;
  const Sinks& sinks_;
  const Array& x_;
  double tolerance_;
  ExactNorm norm_;
  Sink y_ = sinks_("out");
  ExactActivation activation_{call_.options, x_.dtype};
  Format arithmetic_ = format_of(arithmetic_dtype(x_.dtype));
  std::vector<Expected> activated_;
};

/// The numbers of a quantized type, found by search rather than by arithmetic on their bits.
class Grid {
 public:
  explicit Grid(DType dtype) : is_integer_(dtype == DType::int8) {
    const int fractions = dtype == DType::float8_e4m3fn ? 8 : 4;
    const int least_exponent = dtype == DType::float8_e4m3fn ? -6 : -14;
    const double largest = is_integer_ ? 127 : dtype == DType::float8_e4m3fn ? 448 : 57344;
    for (int code = 0; numbers_.empty() || numbers_.back() < largest; ++code) {
      const int binade = std::max((code / fractions) - 1, 0);
      const double steps = code - (binade * fractions);
      numbers_.push_back(is_integer_ ? code
                                     : std::ldexp(steps / fractions, least_exponent + binade));
    }
    first_nan_ = static_cast<int>(numbers_.size()) + (dtype == DType::float8_e5m2 ? 1 : 0);
  }

  [[nodiscard]] double largest() const { return numbers_.back(); }

  [[nodiscard]] bool encodes(int byte, float value) const {
    if (isnan(value)) return is_integer_ ? byte == 0x80 : (byte & 0x7F) >= first_nan_;
    const double size = std::min<double>(abs(value), largest());
    auto code = static_cast<int>(std::ranges::lower_bound(numbers_, size) - numbers_.begin());
    if (code > 0) {
      const double middle = (numbers_[code - 1] + numbers_[code]) / 2;
      if (size < middle || (size == middle && code % 2 == 1)) --code;
    }
    if (!std::signbit(value)) return byte == code;
    return byte == (is_integer_ ? (256 - code) % 256 : 0x80 + code);
  }

 private:
  bool is_integer_;
  int first_nan_;
  std::vector<double> numbers_;
};

/// A float64 quotient that is rounded again has the bits of float32's own division.
float divided(double a, double b) { return static_cast<float>(a == 0 && b == 0 ? a : a / b); }

float block_divisor(const Array& y, Index first, Index last, const Call& call, double largest) {
  const double least = call.options.get("min_amax", 1e-10);
  double amax = y.dtype == DType::float64 ? least : static_cast<float>(least);
  for (Index i = first; i < last; ++i)
    amax = isfinite(y[i]) ? std::max(amax, abs(y[i])) : kInfinity;
  const float exact = divided(amax, largest);
  float divisor = exact;
  if (call.outputs.at("scales").dtype == DType::float8_e8m0fnu) {
    for (divisor = 0x1p-127F; divisor < exact;) divisor *= 2;
  }
  return isinf(divisor) ? static_cast<float>(kNan) : divisor;
}

double stored_scale(const Array& scales, Index i) {
  if (scales.dtype == DType::float32) return scales[i];
  const int byte = std::to_integer<int>(scales.bytes[i]);
  return byte == 0xFF ? kNan : std::ldexp(1.0, byte - 127);
}

}  // namespace

testing::AssertionResult is_accurate_with_neighbours(Call call, Results results,
                                                     const Backend& backend) {
  Operator judged = *call.op;
  judged.oracle = [](const Call& own, const Sinks& sinks) { ForwardOracle(own, sinks).run(); };
  call.op = &judged;
  call.options.numbers["tolerance"] = call.input("x").dtype == DType::float64
                                          ? documented_tolerance("forward", "float64")
                                          : backend.tolerance;
  if (results.contains("sum")) call.set_input("returned sum", results.at("sum"));
  // The judge would take a y to be that before the activation.
  results["out"] = std::move(results.extract("y").mapped());
  return is_accurate(call, results, backend);
}

testing::AssertionResult is_quantized_from(const Array& y, const Call& call,
                                           const Results& results) {
  const Array& values = results.at("y");
  const Grid grid(values.dtype);
  const Index width = y.shape[y.shape.size() - 1];
  const Index rows = element_count(Groups(y.shape, {-1}).kept(y.shape));
  const auto chosen = static_cast<Index>(call.options.numbers.at("block"));
  const Index block = chosen == 0 ? width : chosen;
  const Index blocks = chosen == 0 ? 1 : (width + block - 1) / block;
  const auto failure = [&](const char* name, const Dims& shape, Index i) {
    return testing::AssertionFailure()
           << to_string(call) << '\n'
           << name << ": the first wrong one is at " << normkit::to_string(coordinates(shape, i));
  };
  for (Index number = 0; number < rows * blocks; ++number) {
    const Index row = number / blocks;
    const Index first = (row * width) + (number % blocks * block);
    const Index last = std::min(first + block, (row + 1) * width);
    double divisor = 0;
    if (call.inputs.contains("given_scale")) {
      divisor = call.input("given_scale")[0];
    } else {
      const Array& scales = results.at("scales");
      const double found = stored_scale(scales, number);
      divisor = block_divisor(y, first, last, call, grid.largest());
      if (found != divisor && !(isnan(found) && isnan(divisor)))
        return failure("scales", scales.shape, number) << ": got " << found << ", not " << divisor;
    }
    for (Index i = first; i < last; ++i) {
      const int byte = std::to_integer<int>(values.bytes[i]);
      if (grid.encodes(byte, divided(y[i], divisor))) continue;
      return failure("values", y.shape, i) << ": got the byte " << byte << " for " << y[i] << " / "
                                           << divisor << " = " << divided(y[i], divisor);
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace normkit::test
