// The operators as data, from which a front end takes their arguments, defaults and results. The
// functions of operators.hpp and backward.hpp are one such front end.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <variant>

#include "normkit/context.hpp"
#include "normkit/export.h"
#include "normkit/operators.hpp"
#include "normkit/tensor.hpp"

namespace normkit {

/// How a tensor lies against x.
enum class Extent : std::uint8_t {
  whole,      ///< It has x's shape.
  parameter,  ///< It lies along the normalized axes or the channels, or is broadcast against x.
  statistic,  ///< It has one value for each group.
  broadcast,  ///< It is broadcast against x by NumPy's rule.
  own,        ///< It has a shape of its own, which `Rope` or `Quantize` explains.
};

/// Every tensor that an operator can have: its constant, its name as a member of an options struct,
/// and its extent. Plain forward kernels know those up to kRstd, fused ones those up to
/// kGivenScale, and backward ones those up to kDresidual. A fused add writes kX, from kAddend and
/// kResidual.
#define NORMKIT_ROLES(ROLE)                           \
  ROLE(kX, x, whole)                                  \
  ROLE(kY, y, whole)                                  \
  ROLE(kWeight, weight, parameter)                    \
  ROLE(kBias, bias, parameter)                        \
  ROLE(kAddend, addend, whole)                        \
  ROLE(kResidual, residual, whole)                    \
  ROLE(kMean, mean, statistic)                        \
  ROLE(kVariance, variance, statistic)                \
  ROLE(kRstd, rstd, statistic)                        \
  ROLE(kXScale, x_scale, broadcast)                   \
  ROLE(kYScale, scale, broadcast)                     \
  ROLE(kYShift, shift, broadcast)                     \
  ROLE(kCos, cos, own)                                \
  ROLE(kSin, sin, own)                                \
  ROLE(kPositions, positions, own)                    \
  ROLE(kValues, values, whole)                        \
  ROLE(kScales, scales, own)                          \
  ROLE(kGivenScale, given_scale, own)                 \
  ROLE(kDy, dy, whole)                                \
  ROLE(kDx, dx, whole)                                \
  ROLE(kDsum, dsum, whole)                            \
  ROLE(kDweight, dweight, parameter)                  \
  ROLE(kDbias, dbias, parameter)                      \
  ROLE(kGSum, g_sum, statistic)                       \
  ROLE(kGxSum, gx_sum, statistic)                     \
  ROLE(kGMean, g_mean, statistic)                     \
  ROLE(kGxMean, gx_mean, statistic)                   \
  ROLE(kDxScale, dx_scale, broadcast)                 \
  ROLE(kDyScale, dscale, broadcast)                   \
  ROLE(kDyShift, dshift, broadcast)                   \
  ROLE(kDresidual, dresidual, whole)                  \
  ROLE(kUsedMean, used_mean, statistic)               \
  ROLE(kUsedVariance, used_variance, statistic)       \
  ROLE(kSavedMean, saved_mean, statistic)             \
  ROLE(kSavedVariance, saved_variance, statistic)     \
  ROLE(kSavedRstd, saved_rstd, statistic)             \
  ROLE(kRunningMean, running_mean, statistic)         \
  ROLE(kRunningVariance, running_variance, statistic) \
  ROLE(kVariances, variances, whole)                  \
  ROLE(kCounts, counts, whole)

#define NORMKIT_ACTIVATIONS "", "silu", "sigmoid", "tanh", "relu", "leaky_relu", "gelu", "gelu_tanh"

/// Every other argument: its name as a member, its name in Python, its type, its usual default, and
/// for a choice the names of its values from 0. An empty name stands for "none". Those after
/// `dtype` each belong to a tensor: see `owner_of`.
#define NORMKIT_OPTIONS(OPTION)                                                                 \
  OPTION(groups, "groups", std::int64_t, 0)                                                     \
  OPTION(size, "size", std::int64_t, 0)                                                         \
  OPTION(p, "p", std::int64_t, 2)                                                               \
  OPTION(axes, "axis", Dims, -1)                                                                \
  OPTION(eps, "eps", double, 1e-5)                                                              \
  OPTION(weight_offset, "weight_offset", double, 0)                                             \
  OPTION(alpha, "alpha", double, 1e-4)                                                          \
  OPTION(beta, "beta", double, 0.75)                                                            \
  OPTION(bias, "bias", double, 1)                                                               \
  OPTION(axis, "axis", std::int64_t, 1)                                                         \
  OPTION(even_window, "even_window", std::int64_t, 0, "onnx", "torch")                          \
  OPTION(activation, "activation", std::int64_t, 0, NORMKIT_ACTIVATIONS)                        \
  OPTION(negative_slope, "negative_slope", double, 0.01)                                        \
  OPTION(dtype, "dtype", std::int64_t, 0, "", "float16", "bfloat16", "float32", "float64")      \
  OPTION(x_scale_offset, "x_scale_offset", double, 0)                                           \
  OPTION(x_scale_activation, "x_scale_activation", std::int64_t, 0, NORMKIT_ACTIVATIONS)        \
  OPTION(scale_offset, "scale_offset", double, 0)                                               \
  OPTION(scale_activation, "scale_activation", std::int64_t, 0, NORMKIT_ACTIVATIONS)            \
  OPTION(shift_offset, "shift_offset", double, 0)                                               \
  OPTION(shift_activation, "shift_activation", std::int64_t, 0, NORMKIT_ACTIVATIONS)            \
  OPTION(interleaved, "interleaved", std::int64_t, 0)                                           \
  OPTION(values_dtype, "values_dtype", std::int64_t, 0, "float8_e4m3fn", "float8_e5m2", "int8") \
  OPTION(block, "block", std::int64_t, 0)                                                       \
  OPTION(scale_dtype, "scale_dtype", std::int64_t, 0, "float32", "e8m0")                        \
  OPTION(min_amax, "min_amax", double, 1e-10)                                                   \
  OPTION(momentum, "momentum", double, 0.1)

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and types.
enum Role : std::uint8_t {
#define NORMKIT_ENTRY(constant, ...) constant,
  NORMKIT_ROLES(NORMKIT_ENTRY) kRoleCount
#undef NORMKIT_ENTRY
};

struct RoleInfo {
  std::string_view name;
  Extent extent;
};

inline constexpr std::array<RoleInfo, kRoleCount> kRoles = {{
#define NORMKIT_ENTRY(constant, name, extent) {#name, Extent::extent},
    NORMKIT_ROLES(NORMKIT_ENTRY)
#undef NORMKIT_ENTRY
}};

enum class Option : std::uint8_t {
#define NORMKIT_ENTRY(member, ...) member,
  NORMKIT_OPTIONS(NORMKIT_ENTRY) count
#undef NORMKIT_ENTRY
};

/// The value of each option.
struct Settings {
#define NORMKIT_ENTRY(member, name, Type, usual, ...) Type member{usual};
  NORMKIT_OPTIONS(NORMKIT_ENTRY)
#undef NORMKIT_ENTRY
};

struct OptionInfo {
  const char* name;
  std::variant<std::int64_t Settings::*, double Settings::*, Dims Settings::*> member;
  std::span<const std::string_view> choices;
};

namespace choices {
#define NORMKIT_ENTRY(member, name, Type, usual, ...)                                 \
  inline constexpr std::array<std::string_view,                                       \
                              std::initializer_list<const char*>{__VA_ARGS__}.size()> \
      member = {__VA_ARGS__};
NORMKIT_OPTIONS(NORMKIT_ENTRY)
#undef NORMKIT_ENTRY
}  // namespace choices

// NOLINTNEXTLINE(*-avoid-c-arrays): its length follows from the list.
inline constexpr OptionInfo kOptions[] = {
#define NORMKIT_ENTRY(member, name, ...) {name, &Settings::member, choices::member},
    NORMKIT_OPTIONS(NORMKIT_ENTRY)
#undef NORMKIT_ENTRY
};
// NOLINTEND(bugprone-macro-parentheses)

constexpr const OptionInfo& info_of(Option option) { return kOptions[static_cast<int>(option)]; }

/// These have no default.
constexpr bool is_required(Option option) { return option <= Option::size; }

/// The tensor without which an option means nothing; kX for one that stands alone.
constexpr Role owner_of(Option option) {
  if (option <= Option::dtype) return kX;
  if (option <= Option::x_scale_activation) return kXScale;
  if (option <= Option::scale_activation) return kYScale;
  if (option <= Option::shift_activation) return kYShift;
  if (option == Option::interleaved) return kCos;
  return option == Option::momentum ? kRunningMean : kValues;
}

/// The members of `Settings` that belong to kXScale, kYScale and kYShift.
struct OperandSettings {
  double Settings::* offset;
  std::int64_t Settings::* activation;
};

constexpr OperandSettings settings_of(Role operand) {
  if (operand == kXScale) return {&Settings::x_scale_offset, &Settings::x_scale_activation};
  if (operand == kYScale) return {&Settings::scale_offset, &Settings::scale_activation};
  return {&Settings::shift_offset, &Settings::shift_activation};
}

/// A tensor of one operator.
struct Parameter {
  enum Use : std::uint8_t { input, optional_input, output, optional_output };

  Role role;
  const char* name;  ///< In messages.
  Use use;

  [[nodiscard]] constexpr bool is_output() const { return use >= output; }
  [[nodiscard]] constexpr bool is_required() const { return use == input || use == output; }
};

enum class Formula : std::uint8_t {
  norm,               ///< x / max(‖x‖ₚ, eps)
  root_mean_square,   ///< x / √(mean(x²) + eps)
  standardization,    ///< (x − mean) / √(variance + eps), from x's own statistics or given ones.
  eps_beside_root,    ///< (x − mean) / (√variance + eps)
  local_response,     ///< See `lrn`.
  merged_statistics,  ///< See `merge_moments`.
};

/// What is normalized together. For the last two x is (N, C, ...).
enum class Groups : std::uint8_t { along_axes, of_each_sample, of_the_batch };

inline constexpr std::initializer_list<std::int64_t> kLastAxis = {-1};

struct Operator {
  std::string_view name;  ///< Ends in a null character.
  Formula formula;
  /// The first sets the shape, the dtype and the device. Inputs come before outputs, and those in
  /// the order in which a front end returns them.
  std::initializer_list<Parameter> tensors;
  std::initializer_list<Option> options;
  /// Optional tensors that most calls lack, and so never look through: a norm's neighbours, and
  /// saved or running statistics. Each brings the options that it owns. With kValues, kY is
  /// optional.
  std::initializer_list<Parameter> extras = {};
  Groups groups = Groups::along_axes;
  /// Defaults of its own.
  double eps = 1e-5;
  std::initializer_list<std::int64_t> axes = kLastAxis;

  [[nodiscard]] constexpr const Parameter& lead() const { return *tensors.begin(); }

  /// Null if it has no such tensor.
  [[nodiscard]] constexpr const Parameter* find(Role role) const {
    for (const Parameter& tensor : tensors) {
      if (tensor.role == role) return &tensor;
    }
    for (const Parameter& tensor : extras) {
      if (tensor.role == role) return &tensor;
    }
    return nullptr;
  }

  [[nodiscard]] constexpr bool has(Option option) const {
    if (owner_of(option) != kX) return find(owner_of(option)) != nullptr;
    for (const Option own : options) {  // NOLINT(readability-use-anyofallof)
      if (own == option) return true;
    }
    return false;
  }

  /// A gradient has dy as its second tensor.
  [[nodiscard]] constexpr bool is_gradient() const { return tensors.begin()[1].role == kDy; }
};

namespace table {

using enum Parameter::Use;
using enum Formula;
using enum Groups;

inline constexpr Parameter x = {kX, "x", input};
inline constexpr Parameter y = {kY, "out", output};
inline constexpr Parameter weight = {kWeight, "weight", optional_input};
inline constexpr Parameter bias = {kBias, "bias", optional_input};
inline constexpr Parameter addend = {kAddend, "x", input};
inline constexpr Parameter residual = {kResidual, "residual", input};
inline constexpr Parameter rstd = {kRstd, "rstd", optional_output};
inline constexpr Parameter dy = {kDy, "dy", input};
inline constexpr Parameter dsum = {kDsum, "dsum", optional_input};
inline constexpr Parameter dweight = {kDweight, "dweight", optional_output};
inline constexpr Parameter dbias = {kDbias, "dbias", optional_output};
constexpr Parameter sum(Parameter::Use use) { return {kX, "sum", use}; }
constexpr Parameter mean(Parameter::Use use) { return {kMean, "mean", use}; }
constexpr Parameter variance(Parameter::Use use) { return {kVariance, "variance", use}; }
constexpr Parameter dx(Parameter::Use use = optional_output) { return {kDx, "dx", use}; }

using Options = std::initializer_list<Option>;
#define NORMKIT_EPILOGUE Option::activation, Option::negative_slope, Option::dtype
inline constexpr Options kLp = {Option::p, Option::axes, Option::eps, NORMKIT_EPILOGUE};
inline constexpr Options kLayer = {Option::axes, Option::eps, NORMKIT_EPILOGUE};
inline constexpr Options kRms = {Option::axes, Option::eps, Option::weight_offset,
                                 NORMKIT_EPILOGUE};
inline constexpr Options kGroup = {Option::groups, Option::eps, NORMKIT_EPILOGUE};
inline constexpr Options kChannel = {Option::eps, NORMKIT_EPILOGUE};
inline constexpr Options kAxes = {Option::axes, NORMKIT_EPILOGUE};
inline constexpr Options kLrn = {Option::size, Option::alpha, Option::beta,
                                 Option::bias, Option::axis,  Option::even_window};
#undef NORMKIT_EPILOGUE

// clang-format off
using Extras = std::initializer_list<Parameter>;
#define NORMKIT_MODULATION {kYScale, "scale", optional_input}, {kYShift, "shift", optional_input}
#define NORMKIT_X_SCALE {kXScale, "x_scale", optional_input}
#define NORMKIT_ROPE {kCos, "cos", optional_input}, {kSin, "sin", optional_input}, \
                     {kPositions, "positions", optional_input}
#define NORMKIT_QUANTIZE {kGivenScale, "given_scale", optional_input}, \
                         {kValues, "values", optional_output}, {kScales, "scales", optional_output}
#define NORMKIT_DMODULATION NORMKIT_MODULATION, {kDyScale, "dscale", optional_output}, \
                            {kDyShift, "dshift", optional_output}
#define NORMKIT_DROWS NORMKIT_DMODULATION, NORMKIT_X_SCALE, {kDxScale, "dx_scale", optional_output}, \
                      saved_rstd
#define NORMKIT_DADD {kAddend, "addend", optional_input}, {kDresidual, "dresidual", optional_output}
inline constexpr Parameter saved_mean = {kSavedMean, "saved_mean", optional_input};
inline constexpr Parameter saved_rstd = {kSavedRstd, "saved_rstd", optional_input};
inline constexpr Extras kModulation = {NORMKIT_MODULATION};
inline constexpr Extras kAroundRows = {NORMKIT_MODULATION, NORMKIT_X_SCALE, NORMKIT_ROPE, NORMKIT_QUANTIZE};
inline constexpr Extras kAroundSums = {NORMKIT_MODULATION, NORMKIT_X_SCALE, NORMKIT_QUANTIZE};
inline constexpr Extras kOfChannels = {NORMKIT_DMODULATION, saved_mean, saved_rstd};

// NOLINTNEXTLINE(*-avoid-c-arrays): its length follows from the list.
inline constexpr Operator kOperators[] = {
    {"lp_normalize", norm, {x, y}, kLp, {NORMKIT_MODULATION, NORMKIT_QUANTIZE}, along_axes, 0},
    {"layer_norm", standardization, {x, weight, bias, y, mean(optional_output), rstd}, kLayer,
     kAroundRows},
    {"lrn", local_response, {x, y}, kLrn},
    {"normalize", standardization, {x, mean(input), variance(input), weight, bias, y, rstd}, kLayer,
     kModulation},
    {"moments", standardization, {x, mean(output), variance(output)},
     {Option::axes, Option::dtype}, {}, along_axes, 0},
    {"merge_moments", merged_statistics,
     {{kX, "means", input}, {kVariances, "variances", input}, {kCounts, "counts", input},
      mean(output), variance(output)}, {}},
    {"rms_norm", root_mean_square, {x, weight, y, rstd}, kRms, kAroundRows},
    {"add_layer_norm", standardization,
     {addend, residual, weight, bias, y, sum(output), mean(optional_output), rstd}, kLayer,
     kAroundSums},
    {"add_rms_norm", root_mean_square, {addend, residual, weight, y, sum(output), rstd}, kRms,
     kAroundSums},
    {"group_norm", standardization, {x, weight, bias, y, mean(optional_output), rstd}, kGroup,
     kModulation, of_each_sample},
    {"instance_norm", standardization, {x, weight, bias, y, mean(optional_output), rstd}, kChannel,
     kModulation, of_each_sample},
    {"batch_norm", standardization,
     {x, mean(optional_input), variance(optional_input), weight, bias, y,
      {kUsedMean, "used_mean", optional_output}, {kUsedVariance, "used_variance", optional_output}},
     kChannel,
     {NORMKIT_MODULATION, {kRunningMean, "running_mean", optional_output},
      {kRunningVariance, "running_variance", optional_output}}, of_the_batch},
    {"mean_variance_normalize", eps_beside_root, {x, y}, kAxes, kModulation, along_axes, 1e-9,
     {0, 2, 3}},

    {"lp_normalize_backward", norm, {x, dy, dx(output)}, kLp, {NORMKIT_DMODULATION}, along_axes, 0},
    {"lrn_backward", local_response, {x, dy, dx(output)}, kLrn},
    {"layer_norm_backward", standardization, {x, dy, weight, bias, dx(), dweight, dbias}, kLayer,
     {NORMKIT_DROWS, NORMKIT_ROPE, saved_mean}},
    {"rms_norm_backward", root_mean_square, {x, dy, weight, dx(), dweight}, kRms,
     {NORMKIT_DROWS, NORMKIT_ROPE}},
    {"add_layer_norm_backward", standardization,
     {sum(input), dy, dsum, weight, bias, dx(), dweight, dbias}, kLayer,
     {NORMKIT_DROWS, NORMKIT_DADD, saved_mean}},
    {"add_rms_norm_backward", root_mean_square, {sum(input), dy, dsum, weight, dx(), dweight}, kRms,
     {NORMKIT_DROWS, NORMKIT_DADD}},
    {"group_norm_backward", standardization, {x, dy, weight, bias, dx(), dweight, dbias}, kGroup,
     kOfChannels, of_each_sample},
    {"instance_norm_backward", standardization, {x, dy, weight, bias, dx(), dweight, dbias},
     kChannel, kOfChannels, of_each_sample},
    {"batch_norm_backward", standardization,
     {x, dy, mean(optional_input), variance(optional_input), weight, bias, dx(), dweight, dbias},
     kChannel, {NORMKIT_DMODULATION, saved_mean, {kSavedVariance, "saved_variance", optional_input}},
     of_the_batch},
    {"normalize_backward", standardization,
     {x, dy, mean(input), variance(input), weight, bias, {kGMean, "g_mean", optional_input},
      {kGxMean, "gx_mean", optional_input}, dx(), dweight, dbias,
      {kGSum, "g_sum", optional_output}, {kGxSum, "gx_sum", optional_output}}, kLayer,
     {NORMKIT_DMODULATION}},
};
// clang-format on
#undef NORMKIT_MODULATION
#undef NORMKIT_X_SCALE
#undef NORMKIT_ROPE
#undef NORMKIT_QUANTIZE
#undef NORMKIT_DMODULATION
#undef NORMKIT_DROWS
#undef NORMKIT_DADD

}  // namespace table

/// Null if there is none of that name.
constexpr const Operator* find_operator(std::string_view name) {
  for (const Operator& op : table::kOperators) {
    if (op.name == name) return &op;
  }
  return nullptr;
}

/// A name that is looked up while compiling.
struct OperatorName {
  const Operator& op;

  // NOLINTNEXTLINE(*-explicit-*): it stands for the literal.
  consteval OperatorName(const char* name) : op(*find_operator(name)) {}
};

/// One call of an operator. It refers to its tensors' shapes and strides, which must outlive it.
class Arguments {
 public:
  struct Tensor {
    void* data;
    DType dtype;
    const Dims* shape;
    const Dims* strides;
    DeviceKind device_kind;
    int device_index;

    [[nodiscard]] Device device() const { return {device_kind, device_index}; }
  };

  const Operator& op;
  Settings settings;

  /// With the operator's defaults, and no tensors.
  explicit Arguments(const Operator& which) : op(which) {
    settings.eps = op.eps;
    if (op.axes.size() > 1) settings.axes = op.axes;
  }

  [[nodiscard]] bool has(Role role) const { return ((present_ >> role) & 1U) != 0; }
  /// A bit for each role that has been set.
  [[nodiscard]] std::uint64_t roles() const { return present_; }
  [[nodiscard]] const Tensor& operator[](Role role) const { return tensors_[role]; }

  template <class Void>
  Arguments& set(Role role, const BasicTensorView<Void>& view) {
    // NOLINTNEXTLINE(*-const-cast): inputs are only ever read.
    tensors_[role] = {const_cast<void*>(view.data),
                      view.dtype,
                      &view.shape,
                      &view.strides,
                      view.device.kind,
                      view.device.index};
    present_ |= std::uint64_t{1} << role;
    return *this;
  }

  template <class Void>
  Arguments& set(Role role, const std::optional<BasicTensorView<Void>>& view) {
    return view ? set(role, *view) : *this;
  }

  Arguments& set(Role role, const std::optional<FusedOperand>& operand) {
    if (!operand) return *this;
    settings.*settings_of(role).offset = operand->offset;
    assign(settings.*settings_of(role).activation, operand->activation);
    return set(role, operand->array);
  }

  /// Takes the members of an options struct, and of its `rope`, that are named after a role or an
  /// option.
  template <class Options>
  Arguments& take(const Options& options) {
    if constexpr (requires { options.rope->cos; }) {
      if (options.rope) take(*options.rope);
    }
#define NORMKIT_ENTRY(role, name, extent) \
  if constexpr (requires { this->set(role, options.name); }) set(role, options.name);
    NORMKIT_ROLES(NORMKIT_ENTRY)
#undef NORMKIT_ENTRY
#define NORMKIT_ENTRY(member, ...)                                     \
  if constexpr (requires { assign(settings.member, options.member); }) \
    assign(settings.member, options.member);
    NORMKIT_OPTIONS(NORMKIT_ENTRY)
#undef NORMKIT_ENTRY
    return *this;
  }

 private:
  template <class Number, class Given>
    requires std::is_arithmetic_v<Given> || std::is_enum_v<Given>
  static void assign(Number& setting, Given given) {
    setting = static_cast<Number>(given);
  }
  static void assign(Dims& setting, const Dims& given) { setting = given; }
  static void assign(std::int64_t& setting, const std::optional<DType>& given) {
    if (given) assign(setting, *given);
  }

  static_assert(kRoleCount <= 64);
  std::uint64_t present_ = 0;
  std::array<Tensor, kRoleCount> tensors_;
};

/// Checks the arguments, and runs the operator. Every required tensor must have been set.
NORMKIT_API void run(const Arguments& arguments, const Context& context = {});

/// A new dense result for one of the operator's outputs, without its memory. The inputs and the
/// settings must have been set; those that leave the shape undefined are refused.
NORMKIT_API MutableTensorView describe_result(const Arguments& arguments, Role role);

}  // namespace normkit
