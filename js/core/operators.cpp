// Each operator's options and results, as src/options.ts declares them.
#include "normkit/operators.hpp"

#include <algorithm>
#include <array>

#include "call.hpp"
#include "core/fail.hpp"

namespace normkit::js {
namespace {

using Names = std::initializer_list<std::string_view>;

template <class Options>
Options read_options(Call& call) {
  Arguments& arguments = call.arguments();
  Options options;
  if constexpr (requires { options.weight; }) arguments.read("weight", options.weight);
  if constexpr (requires { options.bias; }) arguments.read("bias", options.bias);
  if constexpr (requires { options.axes; }) arguments.read("axis", options.axes);
  if constexpr (requires { options.eps; }) arguments.read("eps", options.eps);
  if constexpr (requires { options.weight_offset; })
    arguments.read("weightOffset", options.weight_offset);
  return options;
}

/// The last thing that an operator asks for.
MutableTensorView output(Call& call, const TensorView& x) {
  const Value* const out = call.arguments().find("out");
  call.arguments().refuse_unknown();
  return call.output("y", out, x);
}

bool returns_statistics(Call& call) {
  bool flag = false;
  call.arguments().read("returnStats", flag);
  return flag;
}

template <class Options>
void add_statistics(Call& call, const TensorView& x, const Dims& shape, Options& options) {
  const DType dtype = statistics_dtype(x.dtype);
  if constexpr (requires { options.mean; }) options.mean = call.new_result("mean", dtype, shape);
  options.rstd = call.new_result("rstd", dtype, shape);
}

template <class Options>
void add_statistics(Call& call, const TensorView& x, Options& options) {
  add_statistics(call, x, statistics_shape(x.shape, options.axes, call.operation()), options);
}

/// 0 for an axis that x lacks, so that the core gets to refuse its rank.
std::int64_t length_of(const TensorView& x, int axis) {
  return axis < x.shape.size() ? x.shape[axis] : 0;
}

void call_lp_normalize(Call& call) {
  const TensorView x = call.input("x");
  auto options = read_options<LpNormalizeOptions>(call);
  double p = options.p;
  call.arguments().read("p", p);
  if (p != 1 && p != 2)
    fail(ErrorCode::invalid_value, call.operation(), "p is ", p, ", but must be 1 or 2");
  options.p = static_cast<int>(p);
  lp_normalize(x, output(call, x), options);
}

template <class Options, auto kOperator>
void call_norm(Call& call) {
  const TensorView x = call.input("x");
  auto options = read_options<Options>(call);
  const bool reports = returns_statistics(call);
  const MutableTensorView y = output(call, x);
  if (reports) add_statistics(call, x, options);
  kOperator(x, y, options, {});
}

template <class Options, auto kOperator>
void call_fused_add(Call& call) {
  Arguments& arguments = call.arguments();
  const TensorView x = call.input("x");
  const TensorView residual = call.input("residual");
  auto options = read_options<Options>(call);
  const bool reports = returns_statistics(call);
  if (const auto whole = std::ranges::find(arguments.all(), "out", &Value::name);
      whole != arguments.all().end())
    arguments.refuse_type(*whole, "a pair of tensors, for y and the sum");
  const Value* const given_y = arguments.find("out[0]");
  const Value* const given_sum = arguments.find("out[1]");
  arguments.refuse_unknown();
  const MutableTensorView y = call.output("y", given_y, x);
  // The sum is laid out as x is.
  const MutableTensorView sum =
      given_sum != nullptr || residual.strides == x.strides
          ? call.output("sum", given_sum, residual)
          : call.new_result("sum", x.dtype, x.shape, dense_strides_like(x));
  if (reports) add_statistics(call, x, options);
  kOperator(x, residual, y, sum, options, {});
}

void call_lrn(Call& call) {
  Arguments& arguments = call.arguments();
  const TensorView x = call.input("x");
  const std::int64_t size = arguments.integer(arguments.require("size"));
  auto options = read_options<LrnOptions>(call);
  arguments.read("alpha", options.alpha);
  arguments.read("beta", options.beta);
  arguments.read("axis", options.axis);
  if (arguments.choice("evenWindow", Names{"onnx", "torch"}) == 1)
    options.even_window = EvenWindow::torch;
  lrn(x, size, output(call, x), options);
}

void call_normalize(Call& call) {
  const TensorView x = call.input("x");
  const TensorView mean = call.input("mean");
  const TensorView variance = call.input("variance");
  auto options = read_options<NormalizeOptions>(call);
  const bool reports = returns_statistics(call);
  const MutableTensorView y = output(call, x);
  if (reports) add_statistics(call, x, options);
  normalize(x, mean, variance, y, options);
}

void call_moments(Call& call) {
  const TensorView x = call.input("x");
  const auto options = read_options<MomentsOptions>(call);
  const std::optional<int> chosen = call.arguments().choice("dtype", Names{"float32", "float64"});
  call.arguments().refuse_unknown();
  // Only float64 holds the centre and the variance of every group, which `normalize` needs.
  const bool is_wide = chosen ? *chosen == 1 : x.device == Device::cpu();
  const DType dtype = is_wide ? DType::float64 : DType::float32;
  const Dims shape = statistics_shape(x.shape, options.axes, call.operation());
  const MutableTensorView mean = call.new_result("mean", dtype, shape);
  moments(x, mean, call.new_result("variance", dtype, shape), options);
}

void call_merge_moments(Call& call) {
  const TensorView means = call.input("means");
  const TensorView variances = call.input("variances");
  const Value& given = call.arguments().require("counts");
  call.arguments().refuse_unknown();
  const TensorView counts = given.kind == Value::Kind::list
                                ? TensorView(given.numbers.data(), {std::ssize(given.numbers)})
                                : TensorView(call.arguments().tensor(given));
  const Dims& stacked = means.shape;
  const Dims shape(std::span(stacked.begin() + (stacked.empty() ? 0 : 1), stacked.end()));
  const DType dtype =
      statistics_dtype(variances.dtype == DType::float64 ? DType::float64 : means.dtype);
  const MutableTensorView mean = call.new_result("mean", dtype, shape);
  merge_moments(means, variances, counts, mean, call.new_result("variance", dtype, shape));
}

void call_group_norm(Call& call) {
  Arguments& arguments = call.arguments();
  const TensorView x = call.input("x");
  const std::int64_t groups = arguments.integer(arguments.require("groups"));
  auto options = read_options<GroupNormOptions>(call);
  if (arguments.choice("activation", Names{"silu"})) options.activation = Activation::silu;
  const bool reports = returns_statistics(call);
  const MutableTensorView y = output(call, x);
  // The core refuses any other count, and nothing must be allocated for it first.
  if (reports && groups > 0 && length_of(x, 1) % groups == 0)
    add_statistics(call, x, {length_of(x, 0), groups}, options);
  group_norm(x, groups, y, options);
}

void call_instance_norm(Call& call) {
  const TensorView x = call.input("x");
  auto options = read_options<InstanceNormOptions>(call);
  const bool reports = returns_statistics(call);
  const MutableTensorView y = output(call, x);
  if (reports) add_statistics(call, x, {length_of(x, 0), length_of(x, 1)}, options);
  instance_norm(x, y, options);
}

void call_batch_norm(Call& call) {
  const TensorView x = call.input("x");
  auto options = read_options<BatchNormOptions>(call);
  call.arguments().read("mean", options.mean);
  call.arguments().read("variance", options.variance);
  const bool reports = returns_statistics(call);
  const MutableTensorView y = output(call, x);
  if (reports) {
    const DType dtype = statistics_dtype(x.dtype);
    options.used_mean = call.new_result("mean", dtype, {length_of(x, 1)});
    options.used_variance = call.new_result("variance", dtype, {length_of(x, 1)});
  }
  batch_norm(x, y, options);
}

void call_mean_variance_normalize(Call& call) {
  const TensorView x = call.input("x");
  const auto options = read_options<MeanVarianceNormalizeOptions>(call);
  mean_variance_normalize(x, output(call, x), options);
}

/// TypeScript then moves it.
void call_transfer(Call& call) {
  (void)call.report("y", call.arguments().tensor(call.arguments().require("x")));
}

struct Entry {
  std::string_view name;
  void (*run)(Call&);
};

constexpr std::array<Entry, 15> kOperators = {{
    {"upload", call_transfer},
    {"download", call_transfer},
    {"lp_normalize", call_lp_normalize},
    {"layer_norm", call_norm<LayerNormOptions, layer_norm>},
    {"lrn", call_lrn},
    {"normalize", call_normalize},
    {"moments", call_moments},
    {"merge_moments", call_merge_moments},
    {"rms_norm", call_norm<RmsNormOptions, rms_norm>},
    {"add_layer_norm", call_fused_add<LayerNormOptions, add_layer_norm>},
    {"add_rms_norm", call_fused_add<RmsNormOptions, add_rms_norm>},
    {"group_norm", call_group_norm},
    {"instance_norm", call_instance_norm},
    {"batch_norm", call_batch_norm},
    {"mean_variance_normalize", call_mean_variance_normalize},
}};

}  // namespace

void run_operator(Call& call) {
  std::ranges::find(kOperators, call.operation(), &Entry::name)->run(call);
}

}  // namespace normkit::js
