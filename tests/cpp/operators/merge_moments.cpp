#include <algorithm>
#include <utility>

#include "operators/draw.hpp"
#include "operators/exact.hpp"
#include "support/samples.hpp"

namespace normkit::test {
namespace {

Array random_counts(const Dims& shape, Random& random) {
  const DType dtype = random.pick({DType::int64, DType::int32, random.pick(kFloatTypes)});
  int widest = 52;
  if (dtype == DType::int32) widest = 31;
  if (dtype == DType::float16) widest = 15;
  const int bits = random.pick({3, 12, widest});
  const bool are_uneven = random.chance(0.3);
  const double empty_share = random.pick({0.0, 0.0, 0.2, 0.8});
  Array counts(dtype, shape);
  for (Index i = 0; i < counts.size(); ++i) {
    if (random.chance(empty_share)) continue;
    const Index limit = Index{1} << (are_uneven ? random.small(1, bits) : bits);
    counts.set(i, static_cast<double>(random.between(1, limit - 1)));
  }
  return counts;
}

/// The count that belongs to the mean with this row-major index.
double count_at(const Array& counts, const Array& means, Index index) {
  return counts[index / (means.size() / counts.size())];
}

void draw(Call& call, const Scenario& scenario, Random& random) {
  const Dims& shape = scenario.shape;
  const bool one_count_a_part = random.chance(0.6);
  draw_input(call, "counts", random_counts(one_count_a_part ? Dims{shape[0]} : shape, random),
             scenario, random);
  call.inputs.at("counts").on_host = one_count_a_part && random.chance(0.5);

  Array means = random_groups(scenario.dtype, shape, {0}, random);
  Array variances = random_groups(scenario.dtype, shape, {0}, random);
  const double variance_factor = random.pick({1.0, 1.0, 1e-6, 0.0});
  const Array& counts = call.input("counts");
  for (Index i = 0; i < means.size(); ++i) {
    variances.set(i, abs(variances[i]) * variance_factor);
    if (count_at(counts, means, i) != 0) continue;
    means.set(i, random.pick({kNan, kNan, kInfinity, 1e4}));
    variances.set(i, kNan);
  }
  draw_input(call, "means", std::move(means), scenario, random);
  draw_input(call, "variances", std::move(variances), scenario, random);
  for (const char* name : {"mean", "variance"}) {
    draw_statistics_output(call, name, Groups(shape, {0}).kept(shape), scenario, random);
  }
}

void invoke(const Views& views, const Options& /*given*/, const Context& context) {
  merge_moments(views.at("means"), views.at("variances"), views.at("counts"), views.at("mean"),
                views.at("variance"), context);
}

struct Part {
  Real count;
  double mean;
  double variance;
};

/// Centred on the largest part, which lies within a few deviations of the whole's mean.
Moments merge(const std::vector<Part>& parts) {
  Moments whole;
  if (parts.empty()) return whole;
  const auto total = [&](const auto& term) {
    return sum(0, std::ssize(parts), [&](Index i) { return parts[i].count * term(parts[i]); });
  };
  const Real count = total([](const Part&) { return 1; });
  whole.centre = std::ranges::max(parts, {}, &Part::count).mean;
  whole.correction = total([&](const Part& part) { return part.mean - whole.centre; }) / count;
  const auto spread = [&](const Part& part) {
    return part.variance + whole.deviation(part.mean) * whole.deviation(part.mean);
  };
  whole.variance = total(spread) / count;
  return whole;
}

void oracle(const Call& call, const Sinks& sinks) {
  const Sink mean = sinks("mean");
  const Sink variance = sinks("variance");
  const Array& means = call.input("means");
  const Array& variances = call.input("variances");
  const Array& counts = call.input("counts");
  for_each_group(means, {0}, [&](const Group& group) {
    std::vector<Part> parts;
    bool has_infinity = false;
    for (Index i = 0; i < group.size(); ++i) {
      const Part part = {.count = count_at(counts, means, group.index(i)),
                         .mean = group.values[i],
                         .variance = variances[group.index(i)]};
      if (part.count == 0) continue;
      has_infinity |= isinf(part.mean) || isinf(part.variance);
      parts.push_back(part);
    }
    const Moments whole = merge(parts);
    const bool only_variance_is_nan = isnan(whole.variance) && !isnan(whole.deviation(0));
    mean(group.number, has_infinity || only_variance_is_nan ? kUnspecified : whole.expected_mean());
    variance(group.number, has_infinity ? kUnspecified : expected_spread(whole.variance));
  });
}

}  // namespace

const Operator kMergeMoments = {
    "merge_moments", {"means", "variances", "counts"}, AxisRule::first, draw, invoke, oracle};

}  // namespace normkit::test
