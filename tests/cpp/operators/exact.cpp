#include "operators/exact.hpp"

#include <algorithm>

namespace normkit::test {

void for_each_group(const Array& array, const Dims& axes,
                    const std::function<void(const Group&)>& visit) {
  const auto [starts, members] = Groups(array.shape, axes).dense_offsets();
  Group group = {.members = members, .values = std::vector<double>(members.size())};
  for (const Index start : starts) {
    group.start = start;
    group.has_nan = group.has_infinity = false;
    for (Index i = 0; i < group.size(); ++i) {
      const double value = group.values[i] = array[group.index(i)];
      group.has_nan |= isnan(value);
      group.has_infinity |= isinf(value);
    }
    visit(group);
    ++group.number;
  }
}

Moments moments_of(const Group& group) {
  Moments moments;
  const Index count = group.size();
  if (count == 0 || !group.is_finite()) return moments;
  const std::vector<double>& x = group.values;
  moments.centre = sum(0, count, [&](Index i) { return x[i]; }) / count;
  moments.correction = sum(0, count, [&](Index i) { return x[i] - moments.centre; }) / count;
  const auto square = [&](Index i) { return moments.deviation(x[i]) * moments.deviation(x[i]); };
  moments.variance = sum(0, count, square) / count;
  return moments;
}

Parameter::Parameter(const Call& call, const std::string& name) {
  if (!call.inputs.contains(name)) return;
  values_ = &call.input(name);
  offsets_ = Groups(call.input("x").shape, call.options.axes).parameter_offsets(values_->shape);
}

double Parameter::at(const Group& group, Index i, double otherwise) const {
  return values_ == nullptr ? otherwise
                            : (*values_)[offsets_.starts[group.number] + offsets_.members[i]];
}

Affine::Affine(const Call& call) : weight_(call, "weight"), bias_(call, "bias") {}

Expected Affine::apply(Real deviation, Real rstd, const Group& group, Index i) const {
  if (deviation != 0 && isinf(rstd)) return kUnspecified;
  const Real normalized = deviation == 0 ? 0 : deviation * rstd;
  const double weight = weight_.at(group, i, 1);
  const double bias = bias_.at(group, i, 0);
  return {.value = normalized * weight + bias,
          .scale = abs(weight) * std::max<Real>(1, abs(normalized)) + abs(bias)};
}

}  // namespace normkit::test
