// The ONNX operators whose attributes say which axes are normalized.
#include <array>
#include <utility>

#include "core/intrinsics.hpp"
#include "normkit/operators.hpp"
#include "onnx/operator.hpp"
#include "onnx/runtime_nodes.hpp"
#include "ops/axes.hpp"

namespace normkit::onnx {
namespace {

Dims axes_from(std::int64_t first, int rank) {
  Dims axes;
  for (std::int64_t axis = first < 0 ? first + rank : first; axis < rank; ++axis) {
    axes.push_back(axis);
  }
  return axes;
}

bool is_flattened(const Dims& shape, const Dims& original) {
  std::int64_t count = 1;
  for (const std::int64_t length : original) {
    if (multiply_overflows(count, length, count)) return false;
  }
  return shape == Dims{count};
}

class AxisOperator : public Operator {
 protected:
  using Operator::Operator;

  /// `claim` leads up to the axis in a message.
  void require_axis(std::string_view claim, std::int64_t axis, const Dims& shape) const {
    const int rank = shape.size();
    if (axis >= -rank && axis < rank) return;
    refuse("attribute ", claim, " ", axis, ", but ", input_name(0), " ", shape,
           rank == 0 ? " has no axes" : join(" has only the axes ", -rank, " to ", rank - 1));
  }
};

/// Normalizes `axis` and all after it. Every input but X is a parameter.
class TrailingAxesOperator : public AxisOperator {
 protected:
  TrailingAxesOperator(const Definition& node, std::vector<Input> inputs,
                       std::vector<Output> outputs)
      : AxisOperator(node, std::move(inputs), std::move(outputs)),
        axis_(node.attributes.integer("axis", -1)),
        epsilon_(node.attributes.epsilon()),
        stash_type_(node.attributes.stash_type()) {}

  void check_shapes(const Inputs& inputs) const final {
    const Dims& shape = required_at(inputs, 0).shape;
    require_axis("axis is", axis_, shape);
    for (std::size_t i = 1; i < inputs.size(); ++i) {
      if (!inputs[i]) continue;
      const Dims& given = required_at(inputs, i).shape;
      if (broadcasts_to(given, shape) || is_flattened(given, normalized_shape(shape))) continue;
      refuse(input_name(i), " has shape ", given, ", but must broadcast to X ", shape,
             ", or be its normalized axes ", normalized_shape(shape), " flattened");
    }
  }

  [[nodiscard]] Dims axes(const Dims& shape) const { return axes_from(axis_, shape.size()); }
  [[nodiscard]] double epsilon() const { return epsilon_; }
  [[nodiscard]] DType stash_type() const { return stash_type_; }

  [[nodiscard]] MutableTensorView describe_statistic(const TensorView& x) const {
    return {nullptr, stash_type_, statistics_shape(x.shape, axes(x.shape)), {}, x.device};
  }

  /// A view of a checked parameter that broadcasts to `shape`.
  [[nodiscard]] TensorView unflatten(const TensorView& parameter, const Dims& shape) const {
    if (broadcasts_to(parameter.shape, shape)) return parameter;
    TensorView view(parameter.data, parameter.dtype, normalized_shape(shape), {}, parameter.device);
    const std::int64_t step = parameter.shape[0] > 1 ? parameter.strides[0] : 0;
    for (int axis = 0; axis < view.shape.size(); ++axis) view.strides[axis] *= step;
    return view;
  }

 private:
  [[nodiscard]] Dims normalized_shape(const Dims& shape) const {
    Dims lengths;
    for (const std::int64_t axis : axes(shape)) lengths.push_back(shape[static_cast<int>(axis)]);
    return lengths;
  }

  std::int64_t axis_;
  double epsilon_;
  DType stash_type_;
};

class LayerNormalization final : public TrailingAxesOperator {
 public:
  explicit LayerNormalization(const Definition& node)
      : TrailingAxesOperator(node, {{"X"}, {"Scale"}, {.name = "B", .is_optional = true}},
                             {{"Y"}, {"Mean"}, {"InvStdDev"}}) {}

 private:
  [[nodiscard]] MutableTensorView describe(std::size_t output,
                                           const Inputs& inputs) const override {
    if (output == 0) return Operator::describe(output, inputs);
    return describe_statistic(required_at(inputs, 0));
  }

  void compute(const Inputs& inputs, const Outputs& outputs, Steps& steps) const override {
    const TensorView& x = required_at(inputs, 0);
    const auto mean = optional_at(outputs, 1);
    const auto rstd = optional_at(outputs, 2);
    LayerNormOptions options{.weight = unflatten(required_at(inputs, 1), x.shape),
                             .axes = axes(x.shape),
                             .eps = epsilon(),
                             .mean = mean,
                             .rstd = rstd};
    if (const auto bias = optional_at(inputs, 2)) options.bias = unflatten(*bias, x.shape);

    // The operators write no 16-bit statistics.
    const bool narrows = size_of(stash_type()) == 2;
    if (narrows && mean) options.mean = steps.temporary(DType::float32, mean->shape);
    if (narrows && rstd) options.rstd = steps.temporary(DType::float32, rstd->shape);
    steps.add("layer_norm", x, required_at(outputs, 0), options);
    if (narrows && mean && options.mean) steps.convert(*options.mean, *mean);
    if (narrows && rstd && options.rstd) steps.convert(*options.rstd, *rstd);
  }
};

/// With a second output it is ONNX Runtime's SimplifiedLayerNormalization.
class RmsNormalization final : public TrailingAxesOperator {
 public:
  RmsNormalization(const Definition& node, std::vector<Output> outputs)
      : TrailingAxesOperator(node, {{"X"}, {.name = "scale", .typed_as = 1}}, std::move(outputs)) {}

 private:
  [[nodiscard]] MutableTensorView describe(std::size_t output,
                                           const Inputs& inputs) const override {
    if (output == 1) return describe_statistic(required_at(inputs, 0));
    MutableTensorView y = Operator::describe(output, inputs);
    y.dtype = required_at(inputs, 1).dtype;
    return y;
  }

  static DType type_holding(DType a, DType b) {
    if (a == b) return a;
    return a == DType::float64 || b == DType::float64 ? DType::float64 : DType::float32;
  }

  // `rms_norm` keeps its input's type, so it runs in one that loses nothing of X or of Y.
  void compute(const Inputs& inputs, const Outputs& outputs, Steps& steps) const override {
    const TensorView& x = required_at(inputs, 0);
    const MutableTensorView& y = required_at(outputs, 0);
    const DType wide = type_holding(x.dtype, y.dtype);
    const auto rstd = optional_at(outputs, 1);
    const bool narrows = rstd && size_of(rstd->dtype) == 2;
    const RmsNormOptions options{
        .weight = unflatten(steps.as_parameter(required_at(inputs, 1), wide), x.shape),
        .axes = axes(x.shape),
        .eps = epsilon(),
        .rstd = narrows ? steps.temporary(DType::float32, rstd->shape) : rstd};
    const MutableTensorView result =
        y.dtype == wide ? y : steps.temporary(wide, x.shape, dense_strides_like(x));
    if (x.dtype != wide) steps.convert(x, result);
    steps.add("rms_norm", x.dtype == wide ? x : TensorView(result), result, options);
    if (y.dtype != wide) steps.convert(result, y);
    if (narrows && options.rstd) steps.convert(*options.rstd, *rstd);
  }
};

class LpNormalization final : public AxisOperator {
 public:
  explicit LpNormalization(const Definition& node)
      : AxisOperator(node, {{"input"}}, {{"output"}}),
        axis_(node.attributes.integer("axis", -1)),
        p_(node.attributes.integer("p", 2)) {
    if (p_ != 1 && p_ != 2) refuse("attribute p is ", p_, ", but must be 1 or 2");
  }

 private:
  void check_shapes(const Inputs& inputs) const override {
    require_axis("axis is", axis_, required_at(inputs, 0).shape);
  }

  void compute(const Inputs& inputs, const Outputs& outputs, Steps& steps) const override {
    steps.add("lp_normalize", required_at(inputs, 0), required_at(outputs, 0),
              LpNormalizeOptions{.p = static_cast<int>(p_), .axes = {axis_}});
  }

  std::int64_t axis_;
  std::int64_t p_;
};

class MeanVarianceNormalization final : public AxisOperator {
 public:
  explicit MeanVarianceNormalization(const Definition& node)
      : AxisOperator(node, {{"X"}}, {{"Y"}}),
        axes_(node.attributes.integers("axes", {0, 2, 3})),
        epsilon_(node.opset >= 29 ? node.attributes.non_negative("epsilon", kEpsilon) : kEpsilon) {}

 private:
  static constexpr float kEpsilon = 1e-9F;

  void check_shapes(const Inputs& inputs) const override {
    const Dims& shape = required_at(inputs, 0).shape;
    std::array<bool, kMaxRank> is_taken{};
    for (const std::int64_t axis : axes_) {
      require_axis("axes holds", axis, shape);
      const std::int64_t position = axis < 0 ? axis + shape.size() : axis;
      if (std::exchange(is_taken[position], true))
        refuse("attribute axes is ", axes_, ", which repeats axis ", position, " of X");
    }
  }

  void compute(const Inputs& inputs, const Outputs& outputs, Steps& steps) const override {
    const TensorView& x = required_at(inputs, 0);
    // ONNX defines the operator through ReduceMean, to which no axes mean all.
    Arguments arguments(OperatorName("mean_variance_normalize").op);
    arguments.settings.axes = axes_.empty() ? axes_from(0, x.shape.size()) : axes_;
    arguments.settings.eps = epsilon_;
    steps.add(arguments.set(kX, x).set(kY, required_at(outputs, 0)));
  }

  Dims axes_;
  double epsilon_;
};

}  // namespace

Parsed parse_layer_normalization(const Definition& node) {
  return std::make_shared<LayerNormalization>(node);
}

Parsed parse_rms_normalization(const Definition& node) {
  return std::make_shared<RmsNormalization>(node, std::vector<Output>{{"Y"}});
}

Parsed parse_simplified_layer_normalization(const Definition& node) {
  return std::make_shared<RmsNormalization>(node, std::vector<Output>{{"Y"}, {"inv_std_var"}});
}

Parsed parse_lp_normalization(const Definition& node) {
  return std::make_shared<LpNormalization>(node);
}

Parsed parse_mean_variance_normalization(const Definition& node) {
  return std::make_shared<MeanVarianceNormalization>(node);
}

}  // namespace normkit::onnx
