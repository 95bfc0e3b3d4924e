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
#include "normkit/tensor.hpp"

namespace normkit {

/// How a tensor lies against x.
enum class Extent : std::uint8_t {
  whole,      ///< It has x's shape.
  parameter,  ///< It lies along the normalized axes or the channels, or is broadcast against x.
  statistic,  ///< It has one value for each group.
};

/// Every tensor that an operator can have: its constant, its name as a member of an options struct,
/// and its extent. Forward kernels know those up to kRstd, and backward ones those up to kGxMean. A
/// fused add writes kX, as kAddend + kResidual.
#define NORMKIT_ROLES(ROLE)                     \
  ROLE(kX, x, whole)                            \
  ROLE(kY, y, whole)                            \
  ROLE(kWeight, weight, parameter)              \
  ROLE(kBias, bias, parameter)                  \
  ROLE(kAddend, addend, whole)                  \
  ROLE(kResidual, residual, whole)              \
  ROLE(kMean, mean, statistic)                  \
  ROLE(kVariance, variance, statistic)          \
  ROLE(kRstd, rstd, statistic)                  \
  ROLE(kDy, dy, whole)                          \
  ROLE(kDx, dx, whole)                          \
  ROLE(kDsum, dsum, whole)                      \
  ROLE(kDweight, dweight, parameter)            \
  ROLE(kDbias, dbias, parameter)                \
  ROLE(kGSum, g_sum, statistic)                 \
  ROLE(kGxSum, gx_sum, statistic)               \
  ROLE(kGMean, g_mean, statistic)               \
  ROLE(kGxMean, gx_mean, statistic)             \
  ROLE(kUsedMean, used_mean, statistic)         \
  ROLE(kUsedVariance, used_variance, statistic) \
  ROLE(kVariances, variances, whole)            \
  ROLE(kCounts, counts, whole)

/// Every other argument: its name as a member, its name in Python, its type, its usual default, and
/// for a choice the names of its values from 0. An empty name stands for "none".
#define NORMKIT_OPTIONS(OPTION)                                                            \
  OPTION(groups, "groups", std::int64_t, 0)                                                \
  OPTION(size, "size", std::int64_t, 0)                                                    \
  OPTION(p, "p", std::int64_t, 2)                                                          \
  OPTION(axes, "axis", Dims, -1)                                                           \
  OPTION(eps, "eps", double, 1e-5)                                                         \
  OPTION(weight_offset, "weight_offset", double, 0)                                        \
  OPTION(alpha, "alpha", double, 1e-4)                                                     \
  OPTION(beta, "beta", double, 0.75)                                                       \
  OPTION(bias, "bias", double, 1)                                                          \
  OPTION(axis, "axis", std::int64_t, 1)                                                    \
  OPTION(even_window, "even_window", std::int64_t, 0, "onnx", "torch")                     \
  OPTION(activation, "activation", std::int64_t, 0, "", "silu", "sigmoid", "tanh", "relu", \
         "leaky_relu", "gelu", "gelu_tanh")                                                \
  OPTION(negative_slope, "negative_slope", double, 0.01)                                   \
  OPTION(dtype, "dtype", std::int64_t, 0, "", "float16", "bfloat16", "float32", "float64")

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
    return nullptr;
  }

  [[nodiscard]] constexpr bool has(Option option) const {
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
// NOLINTNEXTLINE(*-avoid-c-arrays): its length follows from the list.
inline constexpr Operator kOperators[] = {
    {"lp_normalize", norm, {x, y}, kLp, along_axes, 0},
    {"layer_norm", standardization, {x, weight, bias, y, mean(optional_output), rstd}, kLayer},
    {"lrn", local_response, {x, y}, kLrn},
    {"normalize", standardization, {x, mean(input), variance(input), weight, bias, y, rstd}, kLayer},
    {"moments", standardization, {x, mean(output), variance(output)},
     {Option::axes, Option::dtype}, along_axes, 0},
    {"merge_moments", merged_statistics,
     {{kX, "means", input}, {kVariances, "variances", input}, {kCounts, "counts", input},
      mean(output), variance(output)}, {}},
    {"rms_norm", root_mean_square, {x, weight, y, rstd}, kRms},
    {"add_layer_norm", standardization,
     {addend, residual, weight, bias, y, sum(output), mean(optional_output), rstd}, kLayer},
    {"add_rms_norm", root_mean_square, {addend, residual, weight, y, sum(output), rstd}, kRms},
    {"group_norm", standardization, {x, weight, bias, y, mean(optional_output), rstd}, kGroup,
     of_each_sample},
    {"instance_norm", standardization, {x, weight, bias, y, mean(optional_output), rstd}, kChannel,
     of_each_sample},
    {"batch_norm", standardization,
     {x, mean(optional_input), variance(optional_input), weight, bias, y,
      {kUsedMean, "used_mean", optional_output}, {kUsedVariance, "used_variance", optional_output}},
     kChannel, of_the_batch},
    {"mean_variance_normalize", eps_beside_root, {x, y}, kAxes, along_axes, 1e-9, {0, 2, 3}},

    {"lp_normalize_backward", norm, {x, dy, dx(output)}, kLp, along_axes, 0},
    {"lrn_backward", local_response, {x, dy, dx(output)}, kLrn},
    {"layer_norm_backward", standardization, {x, dy, weight, bias, dx(), dweight, dbias}, kLayer},
    {"rms_norm_backward", root_mean_square, {x, dy, weight, dx(), dweight}, kRms},
    {"add_layer_norm_backward", standardization,
     {sum(input), dy, dsum, weight, bias, dx(), dweight, dbias}, kLayer},
    {"add_rms_norm_backward", root_mean_square, {sum(input), dy, dsum, weight, dx(), dweight}, kRms},
    {"group_norm_backward", standardization, {x, dy, weight, bias, dx(), dweight, dbias}, kGroup,
     of_each_sample},
    {"instance_norm_backward", standardization, {x, dy, weight, bias, dx(), dweight, dbias},
     kChannel, of_each_sample},
    {"batch_norm_backward", standardization,
     {x, dy, mean(optional_input), variance(optional_input), weight, bias, dx(), dweight, dbias},
     kChannel, of_the_batch},
    {"normalize_backward", standardization,
     {x, dy, mean(input), variance(input), weight, bias, {kGMean, "g_mean", optional_input},
      {kGxMean, "gx_mean", optional_input}, dx(), dweight, dbias,
      {kGSum, "g_sum", optional_output}, {kGxSum, "gx_sum", optional_output}}, kLayer},
};
// clang-format on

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
    present_ |= 1U << role;
    return *this;
  }

  template <class Void>
  Arguments& set(Role role, const std::optional<BasicTensorView<Void>>& view) {
    return view ? set(role, *view) : *this;
  }

  /// Takes the members of an options struct that are named after a role or an option.
  template <class Options>
  Arguments& take(const Options& options) {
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

  static_assert(kRoleCount <= 32);
  std::uint32_t present_ = 0;
  std::array<Tensor, kRoleCount> tensors_;
};

/// Checks the arguments, and runs the operator. Every required tensor must have been set.
NORMKIT_API void run(const Arguments& arguments, const Context& context = {});

/// A new dense result for one of the operator's outputs, without its memory. The inputs and the
/// settings must have been set; those that leave the shape undefined are refused.
NORMKIT_API MutableTensorView describe_result(const Arguments& arguments, Role role);

}  // namespace normkit
