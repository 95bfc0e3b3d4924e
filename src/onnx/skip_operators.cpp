// ONNX Runtime's SkipLayerNormalization and SkipSimplifiedLayerNormalization.
#include "normkit/operators.hpp"
#include "onnx/operator.hpp"
#include "onnx/runtime_nodes.hpp"

namespace normkit::onnx {
namespace {

std::vector<Input> inputs_of(const SkipForm& form) {
  std::vector<Input> inputs = {{"input"}, {"skip"}, {"gamma"}};
  if (form.is_centred()) inputs.push_back({.name = "beta", .is_optional = true});
  inputs.push_back({.name = "bias", .is_optional = true});
  return inputs;
}

TensorView repeated(const TensorView& tensor, const Dims& shape) {
  Dims strides;
  for (int distance = shape.size(); distance >= 1; --distance) {
    const bool repeats = length_from_end(tensor.shape, distance) == 1;
    strides.push_back(repeats ? 0 : length_from_end(tensor.strides, distance));
  }
  return {tensor.data, tensor.dtype, shape, strides, tensor.device};
}

/// No multiple of an input is sure to be 0, but the scale of a quantized row of no elements is.
void fill_with_zeros(const MutableTensorView& tensor, Steps& steps) {
  const MutableTensorView zero = steps.temporary(DType::float32, {1});
  const MutableTensorView row(nullptr, DType::float32, {0}, {}, zero.device);
  const MutableTensorView values(nullptr, DType::float8_e4m3fn, {0}, {}, zero.device);
  Arguments quantizing(OperatorName("lp_normalize").op);
  quantizing.settings.min_amax = 0;
  steps.add(quantizing.set(kX, row).set(kValues, values).set(kScales, zero));
  steps.convert(repeated(zero, tensor.shape), tensor);
}

class SkipNormalization final : public Operator {
 public:
  explicit SkipNormalization(const Definition& node)
      : Operator(node, inputs_of(SkipForm(node.op_type)),
                 {{"output"}, {"mean"}, {"inv_std_var"}, {"input_skip_bias_sum"}}),
        form_(node.op_type),
        epsilon_(node.attributes.non_negative("epsilon", SkipForm::kEpsilon)) {}

 private:
  [[nodiscard]] std::optional<TensorView> row_at(const Inputs& inputs, std::size_t index) const {
    const auto given = optional_at(inputs, index);
    if (!given) return std::nullopt;
    return form_.row_of(input_name(index), *given, required_at(inputs, 0).shape);
  }

  void check_shapes(const Inputs& inputs) const override {
    const Dims& shape = required_at(inputs, SkipForm::kInput).shape;
    const Dims& skip = required_at(inputs, SkipForm::kSkip).shape;
    if (shape.empty()) refuse("input has shape (), but must have an axis");
    form_.check_skip(skip, shape);
    if (!broadcasts_to(skip, shape))
      refuse("skip has shape ", skip, ", but must broadcast to input ", shape);
    for (std::size_t i = SkipForm::kGamma; i <= form_.bias_input(); ++i) (void)row_at(inputs, i);
  }

  [[nodiscard]] MutableTensorView describe(std::size_t output,
                                           const Inputs& inputs) const override {
    if (output != SkipForm::kMean && output != SkipForm::kRstd)
      return Operator::describe(output, inputs);
    const TensorView& x = required_at(inputs, 0);
    return {nullptr, statistics_dtype(x.dtype), statistics_shape(x.shape, {-1}), {}, x.device};
  }

  void compute(const Inputs& inputs, const Outputs& outputs, Steps& steps) const override {
    const TensorView& x = required_at(inputs, SkipForm::kInput);
    const MutableTensorView& y = required_at(outputs, SkipForm::kOutput);
    const auto mean = optional_at(outputs, SkipForm::kMean);
    const auto rstd = optional_at(outputs, SkipForm::kRstd);
    const auto sum = optional_at(outputs, SkipForm::kSum);

    // The statistics of empty rows are NaN in either form.
    const bool is_centred = form_.is_centred() || length_from_end(x.shape, 1) == 0;
    if (mean && !is_centred) fill_with_zeros(*mean, steps);

    // A sum of 16-bit terms is normalized before it is rounded.
    const DType wide = statistics_dtype(x.dtype);
    const MutableTensorView total =
        sum && x.dtype == wide ? *sum : steps.temporary(wide, x.shape, dense_strides_like(x));
    TensorView first = x;
    TensorView last = repeated(required_at(inputs, SkipForm::kSkip), x.shape);
    const auto bias = row_at(inputs, form_.bias_input());
    if (bias || x.dtype != wide) {
      steps.average(first, 1, last, 1, total);
      first = total;
    }
    if (bias) last = repeated(steps.as_parameter(*bias, wide), x.shape);

    const bool adds = bias || x.dtype == wide;
    Arguments norm(is_centred ? (adds ? OperatorName("add_layer_norm") : "layer_norm").op
                              : (adds ? OperatorName("add_rms_norm") : "rms_norm").op);
    const auto parameter = [&](std::size_t index) -> std::optional<TensorView> {
      const auto row = row_at(inputs, index);
      return row ? std::optional(steps.as_parameter(*row, wide)) : std::nullopt;
    };
    const auto gamma = parameter(SkipForm::kGamma);
    const auto beta = form_.is_centred() ? parameter(SkipForm::kBeta) : std::nullopt;
    if (adds) norm.set(kAddend, first).set(kResidual, last);
    if (is_centred) norm.set(kBias, beta).set(kMean, mean);
    norm.settings.eps = epsilon_;
    norm.settings.dtype = static_cast<std::int64_t>(y.dtype);
    steps.add(norm.set(kX, total).set(kWeight, gamma).set(kY, y).set(kRstd, rstd));
    if (sum && x.dtype != wide) steps.convert(total, *sum);
  }

  SkipForm form_;
  double epsilon_;
};

}  // namespace

Parsed parse_skip_normalization(const Definition& node) {
  return std::make_shared<SkipNormalization>(node);
}

}  // namespace normkit::onnx
