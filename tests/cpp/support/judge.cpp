#include "support/judge.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <iomanip>
#include <sstream>

#include "operators/epilogue.hpp"
#include "support/json.hpp"
#include "support/stored_tensor.hpp"

namespace normkit::test {
namespace {

constexpr const char* kTolerances =
#include "tolerances.inc"
    ;

/// The verdict on one output.
struct Tally {
  Index judged = 0;
  Index wrong = 0;
  Index first_wrong = 0;
  Index worst = 0;
  double worst_share = 0;
  Real worst_expected = 0;

  void add(Index index, double share, Real expected) {
    ++judged;
    if (share <= 1) return;
    first_wrong = wrong++ == 0 ? index : std::min(first_wrong, index);
    if (share <= worst_share) return;
    worst = index;
    worst_share = share;
    worst_expected = expected;
  }
};

std::string position(const Array& array, Index index) {
  return normkit::to_string(coordinates(array.shape, index));
}

void report(std::ostream& text, const std::string& name, const Array& found, const Tally& tally,
            const Array& x) {
  if (tally.judged != found.size()) text << "\nthe oracle did not cover " << name;
  if (tally.wrong == 0) return;
  text << '\n'
       << name << ": " << tally.wrong << " of " << found.size() << " wrong, the first at "
       << position(found, tally.first_wrong) << ", the worst at " << position(found, tally.worst)
       << std::setprecision(17) << ": got " << found[tally.worst]
       << (is_poison(found, tally.worst) ? " (never written, or read from padding)" : "")
       << ", expected " << tally.worst_expected;
  if (x.shape == found.shape) text << ", from " << x[tally.worst];
  text << "; error/tolerance " << std::setprecision(3) << tally.worst_share;
}

}  // namespace

double documented_tolerance(const std::string& section, const std::string& name) {
  static const Json tolerances = Json::parse(kTolerances);
  return tolerances[section][name].number;
}

Allowance::Allowance(const Backend& backend, DType input, DType output)
    : tolerance_(input == DType::float64 && output == DType::float64
                     ? documented_tolerance("forward", "float64")
                     : backend.tolerance),
      dtype_(output),
      format_(format_of(output)) {}

double Allowance::share_used(double found, const Expected& expected) const {
  if (isnan(expected.value)) return isnan(found) ? 0 : kInfinity;
  const Real magnitude = abs(expected.value);
  if (magnitude > format_.largest()) return 0;
  // A float32 mean of float64 data can have a tolerance that is itself beyond float32.
  if (isinf(found) && tolerance_ * expected.scale > format_.largest()) return 0;
  if (!isfinite(found)) return expected.may_overflow ? 0 : kInfinity;

  const Real error = abs(found - expected.value);
  if (error == 0) return 0;
  Real allowed = tolerance_ * expected.scale;
  const bool is_subnormal = magnitude < format_.smallest_normal();
  if (size_of(dtype_) == 2) {
    const Real rounded = std::min<Real>(magnitude + allowed, format_.largest());
    allowed += format_.ulp(static_cast<double>(rounded)) / 2;
  } else if (is_subnormal) {
    // No tolerance can be met between two subnormal numbers, so either neighbour will do.
    allowed += format_.ulp(0);
  }
  // Zero is allowed here, and so is anything nearer.
  if (is_subnormal && dtype_ != DType::float16) allowed = std::max(allowed, magnitude);
  return static_cast<double>(error / allowed);
}

testing::AssertionResult is_accurate(const Call& call, const Results& results,
                                     const Backend& backend) {
  const Array& x = call.input(call.op->inputs.front());
  std::map<std::string, Tally> tallies;
  call.op->oracle(call, [&](const std::string& name) -> Sink {
    if (!results.contains(name)) return [](Index, const Expected&) {};
    const Array& found = results.at(name);
    return [&found, &tally = tallies[name], allowance = Allowance(backend, x.dtype, found.dtype),
            activation = ExactActivation(name == "y" ? call.options : Options{}, x.dtype)](
               Index index, const Expected& before) {
      const Expected expected = activation.apply(before);
      const double value = found[index];
      const bool unwritten = isnan(value) && is_poison(found, index);
      tally.add(index, unwritten ? kInfinity : allowance.share_used(value, expected),
                expected.value);
    };
  });

  std::ostringstream text;
  for (const auto& [name, found] : results) report(text, name, found, tallies[name], x);
  if (text.str().empty()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << to_string(call) << text.str();
}

testing::AssertionResult has_same_bits(const Results& found, const Results& reference) {
  for (const auto& [name, wanted] : reference) {
    const Array& values = found.at(name);
    if (values.dtype != wanted.dtype || values.shape != wanted.shape) {
      return testing::AssertionFailure() << name << " differs in its dtype or shape";
    }
    if (values.bytes == wanted.bytes) continue;
    const auto byte = std::ranges::mismatch(values.bytes, wanted.bytes).in1 - values.bytes.begin();
    const Index index = byte / static_cast<Index>(size_of(values.dtype));
    return testing::AssertionFailure() << name << " differs at " << position(values, index) << ": "
                                       << values[index] << " against " << wanted[index];
  }
  return testing::AssertionSuccess();
}

}  // namespace normkit::test
