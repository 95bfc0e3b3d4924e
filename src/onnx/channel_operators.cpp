// The ONNX operators whose first input is (N, C, ...).
#include <algorithm>
#include <cmath>
#include <span>

#include "normkit/operators.hpp"
#include "onnx/operator.hpp"

namespace normkit::onnx {
namespace {

class ChannelOperator : public Operator {
 protected:
  using Operator::Operator;

  void require_channel_axis(const Dims& shape) const {
    if (shape.size() < 2) {
      refuse(input_name(0), " has shape ", shape, ", but must have rank 2 or more: (N, C, ...)");
    }
  }

  /// Every input after the first has `shape`, with one value for each `unit` of the first.
  void require_parameters(const Inputs& inputs, const Dims& shape, std::string_view unit) const {
    for (std::size_t i = 1; i < inputs.size(); ++i) {
      if (!inputs[i] || required_at(inputs, i).shape == shape) continue;
      refuse(input_name(i), " has shape ", required_at(inputs, i).shape, ", but must have shape ",
             shape, ": one value for each ", unit, " of ", input_name(0), " ",
             required_at(inputs, 0).shape);
    }
  }
};

class Lrn final : public ChannelOperator {
 public:
  explicit Lrn(const Definition& node)
      : ChannelOperator(node, {{"X"}}, {{"Y"}}),
        size_(node.attributes.count("size")),
        options_{.alpha = node.attributes.non_negative("alpha", 1e-4F),
                 .beta = node.attributes.finite("beta", 0.75F),
                 .bias = node.attributes.non_negative("bias", 1)} {}

 private:
  void check_shapes(const Inputs& inputs) const override {
    require_channel_axis(required_at(inputs, 0).shape);
  }

  void compute(const Inputs& inputs, const Outputs& outputs, Steps& steps) const override {
    Arguments arguments(OperatorName("lrn").op);
    arguments.settings.size = size_;
    steps.add(
        arguments.set(kX, required_at(inputs, 0)).set(kY, required_at(outputs, 0)).take(options_));
  }

  std::int64_t size_;
  LrnOptions options_;
};

class GroupNormalization final : public ChannelOperator {
 public:
  explicit GroupNormalization(const Definition& node)
      : ChannelOperator(node, {{"X"}, {"scale"}, {"bias"}}, {{"Y"}}),
        groups_(node.attributes.count("num_groups")),
        epsilon_(node.attributes.epsilon()),
        scales_groups_(node.opset < 21) {
    if (!scales_groups_) node.attributes.stash_type();  // Checked, but no output has that type.
  }

 private:
  void check_shapes(const Inputs& inputs) const override {
    const Dims& shape = required_at(inputs, 0).shape;
    require_channel_axis(shape);
    if (shape[1] % groups_ != 0) {
      refuse("attribute num_groups is ", groups_, ", but must divide the ", shape[1],
             " channels of X ", shape);
    }
    if (scales_groups_) {
      require_parameters(inputs, {groups_}, "group (before opset 21)");
    } else {
      require_parameters(inputs, {shape[1]}, "channel (from opset 21)");
    }
  }

  TensorView for_each_channel(const TensorView& parameter, std::int64_t channels,
                              Steps& steps) const {
    if (parameter.shape[0] == channels) return parameter;
    const Dims grouped = {groups_, channels / groups_};
    const MutableTensorView repeated = steps.temporary(parameter.dtype, grouped);
    steps.convert(
        {parameter.data, parameter.dtype, grouped, {parameter.strides[0], 0}, parameter.device},
        repeated);
    return {repeated.data, repeated.dtype, {channels}, {}, repeated.device};
  }

  void compute(const Inputs& inputs, const Outputs& outputs, Steps& steps) const override {
    const TensorView& x = required_at(inputs, 0);
    const GroupNormOptions options{
        .weight = for_each_channel(required_at(inputs, 1), x.shape[1], steps),
        .bias = for_each_channel(required_at(inputs, 2), x.shape[1], steps),
        .eps = epsilon_};
    Arguments arguments(OperatorName("group_norm").op);
    arguments.settings.groups = groups_;
    steps.add(arguments.set(kX, x).set(kY, required_at(outputs, 0)).take(options));
  }

  std::int64_t groups_;
  double epsilon_;
  bool scales_groups_;
};

class InstanceNormalization final : public ChannelOperator {
 public:
  explicit InstanceNormalization(const Definition& node)
      : ChannelOperator(node, {{"input"}, {"scale"}, {"B"}}, {{"output"}}),
        epsilon_(node.attributes.epsilon()) {}

 private:
  void check_shapes(const Inputs& inputs) const override {
    const Dims& shape = required_at(inputs, 0).shape;
    require_channel_axis(shape);
    require_parameters(inputs, {shape[1]}, "channel");
  }

  void compute(const Inputs& inputs, const Outputs& outputs, Steps& steps) const override {
    steps.add("instance_norm", required_at(inputs, 0), required_at(outputs, 0),
              InstanceNormOptions{.weight = inputs[1], .bias = inputs[2], .eps = epsilon_});
  }

  double epsilon_;
};

/// The same elements, with an axis of length 1 at `position`.
template <class View>
View with_unit_axis(const View& view, int position) {
  View widened(view.data, view.dtype, {}, {}, view.device);
  for (int axis = 0; axis <= view.shape.size(); ++axis) {
    const int source = axis < position ? axis : axis - 1;
    widened.shape.push_back(axis == position ? 1 : view.shape[source]);
    widened.strides.push_back(axis == position ? 1 : view.strides[source]);
  }
  return widened;
}

class BatchNormalization final : public ChannelOperator {
 public:
  explicit BatchNormalization(const Definition& node)
      : ChannelOperator(node, inputs_at(node.opset), outputs_at(node.opset)),
        epsilon_(node.attributes.epsilon()),
        momentum_(node.attributes.finite("momentum", 0.9F)),
        is_spatial_(node.opset >= 9 || node.attributes.flag("spatial", true)),
        is_training_(node.opset >= 14 ? node.attributes.flag("training_mode", false)
                                      : first_extra_output() != nullptr),
        takes_rank_one_(node.opset >= 9) {
    if (!is_training_ && first_extra_output() != nullptr) {
      refuse("attribute training_mode is 0, but must be 1 for the output ", first_extra_output());
    }
  }

 private:
  enum InputIndex : std::size_t { kInput, kScale, kShift, kOldMean, kOldVariance };
  enum OutputIndex : std::size_t { kResult, kNewMean, kNewVariance, kSavedMean, kSavedVariance };

  static std::vector<Input> inputs_at(int opset) {
    if (opset < 14) return {{"X"}, {"scale"}, {"B"}, {"mean"}, {"var"}};
    const std::size_t affine = opset < 15 ? kInput : kScale;
    return {
        {"X"}, {"scale", affine}, {"B", affine}, {"input_mean", kOldMean}, {"input_var", kOldMean}};
  }

  static std::vector<Output> outputs_at(int opset) {
    if (opset >= 14) return {{"Y"}, {"running_mean", kOldMean}, {"running_var", kOldVariance}};
    return {{"Y"}, {"mean", kOldMean}, {"var", kOldVariance}, {"saved_mean"}, {"saved_var"}};
  }

  void check_shapes(const Inputs& inputs) const override {
    const Dims& shape = required_at(inputs, kInput).shape;
    if (takes_rank_one_ && shape.size() == 1) return require_parameters(inputs, {1}, "channel");
    require_channel_axis(shape);
    if (is_spatial_) return require_parameters(inputs, {shape[1]}, "channel");
    require_parameters(inputs, Dims(std::span(shape.begin() + 1, shape.end())),
                       "element of a sample (spatial is 0)");
  }

  [[nodiscard]] MutableTensorView describe(std::size_t output,
                                           const Inputs& inputs) const override {
    if (output == kResult) return Operator::describe(output, inputs);
    const TensorView& mean = required_at(inputs, kOldMean);
    return {nullptr, mean.dtype, mean.shape, {}, required_at(inputs, kInput).device};
  }

  /// `batch_norm` with each element of a sample as a channel, which not every layout can be seen
  /// as.
  static void normalize_each_element(const TensorView& x, const MutableTensorView& y,
                                     const BatchNormOptions& options, Steps& steps) {
    LayerNormOptions affine{.axes = {0}, .eps = options.eps};
    if (options.weight) affine.weight = with_unit_axis(*options.weight, 0);
    if (options.bias) affine.bias = with_unit_axis(*options.bias, 0);
    if (options.mean && options.variance) {
      return steps.add(Arguments(OperatorName("normalize").op)
                           .set(kX, x)
                           .set(kY, y)
                           .take(affine)
                           .set(kMean, options.mean)
                           .set(kVariance, options.variance));
    }
    if (options.used_mean && options.used_variance) {
      steps.add_moments(x, *options.used_mean, *options.used_variance, {.axes = {0}});
    }
    steps.add("layer_norm", x, y, affine);
  }

  void normalize_batch(const TensorView& x, const MutableTensorView& y,
                       const BatchNormOptions& options, Steps& steps) const {
    if (!is_spatial_) return normalize_each_element(x, y, options, steps);
    if (x.shape.size() > 1) return steps.add("batch_norm", x, y, options);
    steps.add("batch_norm", with_unit_axis(x, 1), with_unit_axis(y, 1), options);
  }

  /// A power of two, under which x's variance is finite if `share` times the true one is.
  static double scale_for(double share) {
    return std::ldexp(0.5, std::ilogb(std::clamp(std::abs(share), 0x1p-128, 1.0)) / 2);
  }

  /// The batch's moments of x · scale, which is kept in y unless that is x.
  void moments_of_scaled(const TensorView& x, double scale, const MutableTensorView& y,
                         const MutableTensorView& mean, const MutableTensorView& variance,
                         Steps& steps) const {
    const MutableTensorView scaled = y.data == x.data ? steps.temporary(x.dtype, x.shape) : y;
    steps.convert(x, scaled, scale);
    MomentsOptions options{.axes = {0}};
    for (int axis = 2; is_spatial_ && axis < x.shape.size(); ++axis) options.axes.push_back(axis);
    steps.add_moments(scaled, mean, variance, options);
  }

  void compute(const Inputs& inputs, const Outputs& outputs, Steps& steps) const override {
    const TensorView& x = required_at(inputs, kInput);
    const TensorView& old_mean = required_at(inputs, kOldMean);
    const TensorView& old_variance = required_at(inputs, kOldVariance);
    const MutableTensorView& y = required_at(outputs, kResult);
    BatchNormOptions options{.weight = steps.as_parameter(required_at(inputs, kScale), x.dtype),
                             .bias = steps.as_parameter(required_at(inputs, kShift), x.dtype),
                             .eps = epsilon_};
    if (!is_training_) {
      options.mean = old_mean;
      options.variance = old_variance;
    }
    if (first_extra_output() == nullptr) return normalize_batch(x, y, options, steps);

    // A batch's variance may be beyond float32 although the running one is not.
    const bool has_float64 = steps.has_float64();
    const DType dtype = has_float64 ? DType::float64 : DType::float32;
    const MutableTensorView mean = steps.temporary(dtype, old_mean.shape);
    const MutableTensorView variance = steps.temporary(dtype, old_mean.shape);
    const auto new_variance = optional_at(outputs, kNewVariance);
    double share = 1 - momentum_;
    TensorView batch_variance = variance;
    if (new_variance && !has_float64 && x.dtype != DType::float16) {
      const double scale = scale_for(share);
      const MutableTensorView shrunk = steps.temporary(dtype, old_mean.shape);
      moments_of_scaled(x, scale, y, mean, shrunk, steps);
      batch_variance = shrunk;
      share /= scale * scale;
    }

    options.used_mean = mean;
    options.used_variance = variance;
    normalize_batch(x, y, options, steps);
    if (const auto to = optional_at(outputs, kNewMean))
      steps.average(old_mean, momentum_, mean, 1 - momentum_, *to);
    if (new_variance) steps.average(old_variance, momentum_, batch_variance, share, *new_variance);
    if (const auto to = optional_at(outputs, kSavedMean)) steps.convert(mean, *to);
    if (const auto to = optional_at(outputs, kSavedVariance)) steps.convert(variance, *to);
  }

  double epsilon_;
  double momentum_;
  bool is_spatial_;
  bool is_training_;
  bool takes_rank_one_;
};

}  // namespace

Parsed parse_lrn(const Definition& node) { return std::make_shared<Lrn>(node); }

Parsed parse_group_normalization(const Definition& node) {
  return std::make_shared<GroupNormalization>(node);
}

Parsed parse_instance_normalization(const Definition& node) {
  return std::make_shared<InstanceNormalization>(node);
}

Parsed parse_batch_normalization(const Definition& node) {
  return std::make_shared<BatchNormalization>(node);
}

}  // namespace normkit::onnx
