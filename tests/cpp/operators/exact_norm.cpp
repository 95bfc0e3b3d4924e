#include "operators/exact_norm.hpp"

#include <algorithm>

#include "operators/channels.hpp"

namespace normkit::test {
namespace {

const Array* optional_input(const Call& call, const std::string& name) {
  return call.inputs.contains(name) ? &call.input(name) : nullptr;
}

bool is_named(const Call& call, std::string_view part) {
  return call.op->name.find(part) != std::string_view::npos;
}

Options activation_of(const Options& options, const std::string& operand) {
  return {.numbers = {{"activation", options.get(operand + "_activation", 0)},
                      {"negative_slope", options.get("negative_slope", 0.01)}}};
}

}  // namespace

std::vector<Index> broadcast_indices(const Dims& shape, const Dims& x) {
  const Dims own_strides = row_major(shape);
  Dims strides = x;
  for (int axis = 0; axis < x.size(); ++axis) {
    const int own = axis - x.size() + shape.size();
    strides[axis] = own < 0 || shape[own] == 1 ? 0 : own_strides[own];
  }
  return offsets(x, strides);
}

std::vector<Index> parameter_indices(const Call& call, const Dims& shape) {
  const Dims& x = call.input("x").shape;
  const bool is_of_channels = call.op->axis_rule == AxisRule::channels;
  const Groups along(x, is_of_channels ? Dims{1} : call.options.axes);
  if (shape != along.reduced(x)) return broadcast_indices(shape, x);
  Dims padded = x;
  for (int axis = 0; axis < x.size(); ++axis) padded[axis] = along.is_reduced(axis) ? x[axis] : 1;
  return broadcast_indices(padded, x);
}

ExactOperand::ExactOperand(const Call& call, const std::string& name, Real otherwise)
    : array_(optional_input(call, name)),
      offset_(call.options.get(name + "_offset", 0)),
      activation_(activation_of(call.options, name), call.input("x").dtype) {
  if (!is_present()) {
    values_ = {{.value = otherwise, .scale = 0}};
    return;
  }
  const bool is_parameter = name == "weight" || name == "bias";
  index_ = is_parameter ? parameter_indices(call, array_->shape)
                        : broadcast_indices(array_->shape, call.input("x").shape);
  const Format& arithmetic = format_of(arithmetic_dtype(call.input("x").dtype));
  values_.resize(array_->size());
  for (Index i = 0; i < array_->size(); ++i) {
    const Real sum = Real{(*array_)[i]} + offset_;
    // An eighth of the tolerance is two roundings.
    values_[i] = {.value = sum, .scale = offset_ == 0 ? 0 : abs(sum) / 8};
    if (!activation_.is_present()) continue;
    const Real size = sum == 0 ? 0 : std::max<Real>(abs(sum), arithmetic.smallest_normal());
    values_[i] = activation_.apply({.value = sum, .scale = size});
    if (abs(values_[i].value) > arithmetic.largest()) values_[i].scale = kInfinity;
  }
}

ExactRope::ExactRope(const Call& call)
    : cos_(optional_input(call, "cos")),
      sin_(optional_input(call, "sin")),
      is_interleaved_(call.options.get("interleaved", 0) != 0) {
  if (!is_present()) return;
  const auto rows_of = [](const Dims& shape) { return Groups(shape, {-1}).kept(shape); };
  const Dims rows = rows_of(call.input("x").shape);
  pairs_ = cos_->shape[cos_->shape.size() - 1];
  const Array* const positions = optional_input(call, "positions");
  rows_ = broadcast_indices(positions == nullptr ? rows_of(cos_->shape) : positions->shape, rows);
  if (positions == nullptr) return;
  for (Index& row : rows_) {
    const double position = (*positions)[row];
    const bool is_inside = position >= 0 && position < static_cast<double>(cos_->shape[0]);
    row = is_inside ? static_cast<Index>(position) : -1;
  }
}

ExactRope::Turn ExactRope::turn(Index group, Index member) const {
  if (rows_[group] < 0) return {member, kNan, kNan};
  if (member >= 2 * pairs_) return {member, 1, 0};
  const bool is_second = is_interleaved_ ? member % 2 == 1 : member >= pairs_;
  const Index step = is_interleaved_ ? 1 : pairs_;
  const Index at = (rows_[group] * pairs_) + (is_interleaved_ ? member / 2 : member % pairs_);
  return {is_second ? member - step : member + step, (*cos_)[at],
          is_second ? (*sin_)[at] : -(*sin_)[at]};
}

ExactNorm::ExactNorm(const Call& call, const Array& x, double tolerance)
    : is_lp(is_named(call, "lp_")),
      centres(!is_lp && !is_named(call, "rms_")),
      is_given(call.inputs.contains("mean")),
      scales_x(call.inputs.contains("x_scale") && !is_named(call, "add_")),
      x_scale(call, "x_scale", 1),
      scale(call, "scale", 1),
      shift(call, "shift", 0),
      rope(call),
      call_(call),
      x_(x),
      tolerance_(tolerance),
      weight_(call, "weight", 1),
      bias_(call, "bias", 0) {}

/// Gives the elements their s and deviation, and the group its statistics.
void ExactNorm::measure(const Group& group, Normalized& result) const {
  std::vector<Element>& all = result.elements;
  const Index count = group.size();
  const auto mean_of = [&](const auto& term) {
    return sum(0, count, [&](Index i) { return term(all[i]); }) / count;
  };
  result.is_promised = is_given || !group.has_infinity;
  for (Index i = 0; i < count; ++i) {
    Element& one = all[i];
    one.index = group.index(i);
    one.s = group.values[i];
    one.deviation = one.carried = 0;
    if (!scales_x) continue;
    const Expected& factor = x_scale.at(one.index);
    one.s *= factor.value;
    one.carried = abs(group.values[i]) * factor.scale;
    result.is_promised &= !isinf(factor.scale);
    // What a `Real` loses of two float64's product.
    if (x_.dtype == DType::float64 && centres)
      one.deviation = fma(Real{group.values[i]}, factor.value, -one.s);
  }
  if (scales_x)
    result.input_error = sqrt(mean_of([](auto& one) { return one.carried * one.carried; }));

  Moments& moments = result.moments = {.centre = 0};
  if (is_given) {
    moments.centre = call_.input("mean")[group.number];
  } else if (centres) {
    moments.centre = mean_of([](auto& one) { return one.s; });
    moments.correction = mean_of([&](auto& one) { return one.s - moments.centre + one.deviation; });
  }
  for (Element& one : all)
    one.deviation = one.s - moments.centre + one.deviation - moments.correction;
  moments.variance = is_given ? call_.input("variance")[group.number]
                              : mean_of([](auto& one) { return one.deviation * one.deviation; });
  if (isinf(moments.variance) && call_.op->name.starts_with("normalize")) moments.variance = kNan;

  const Real eps = call_.options.get("eps", is_lp ? 0 : 1e-5);
  Real divisor = sqrt(moments.variance + eps);
  if (call_.op->name == kMeanVarianceNormalize.name)
    divisor = sqrt(moments.variance) + Real{1} / 1e9;
  if (is_lp) {
    const Real norm = call_.options.get("p", 2) == 2
                          ? sqrt(moments.variance * count)
                          : sum(0, count, [&](Index i) { return abs(all[i].s); });
    result.is_below_eps = norm < eps;
    divisor = std::max(norm, eps);
  }
  result.rstd = 1 / divisor;
  // The divisor itself is then in doubt.
  if (result.input_error * result.rstd * tolerance_ > 0.25) result.is_promised = false;
}

void ExactNorm::transform(Element& one, const Normalized& group) const {
  const bool is_flat = isinf(group.rstd) && one.deviation == 0;
  one.normalized = is_flat ? 0 : one.deviation * group.rstd;
  if (group.input_error != 0) {
    const Real shared = group.input_error * ((centres ? 1 : 0) + abs(one.normalized));
    one.carried = 2 * group.rstd * (one.carried + shared);
  }
  one.weight = weight_.at(one.index).value;
  one.bias = bias_.at(one.index).value;
  const Real size = std::max<Real>(centres ? 1 : 0, abs(one.normalized)) + one.carried;
  const Real n = one.normalized * one.weight + one.bias;
  const Real n_scale = abs(one.weight) * size + abs(one.bias);
  const Expected& a = scale.at(one.index);
  const Expected& b = shift.at(one.index);
  one.z = {.value = n * a.value + b.value,
           .scale = n_scale * abs(a.value) + abs(b.value) +
                    (abs(n) + tolerance_ * n_scale) * a.scale + b.scale};
  // A given float64 mean can take x̂ even beyond the wider arithmetic of a narrower x.
  const Real limit = x_.dtype == DType::float64 ? std::numeric_limits<Real>::max() : 1e300;
  if (!group.is_promised || abs(one.normalized) > limit || isinf(one.deviation) || isinf(a.scale) ||
      isinf(b.scale))
    one.z.scale = kInfinity;
}

void ExactNorm::for_each_group(const std::function<void(const Normalized&)>& visit) const {
  Array x = x_;
  Dims axes = call_.options.axes;
  if (call_.op->axis_rule == AxisRule::channels) {
    const auto groups = static_cast<Index>(call_.options.get("groups", 0));
    x.shape = groups == 0 ? grouped_shape(x.shape, x.shape[1], 1)
                          : grouped_shape(x.shape, groups, x.shape[1] / groups);
    axes = is_named(call_, "batch_") ? Dims{0, 2, 3} : Dims{2, 3};
  }
  Normalized result;
  test::for_each_group(x, axes, [&](const Group& group) {
    result.number = group.number;
    result.elements.resize(group.values.size());
    measure(group, result);
    for (Element& one : result.elements) transform(one, result);
    visit(result);
  });
}

}  // namespace normkit::test
