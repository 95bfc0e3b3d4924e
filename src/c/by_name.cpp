// Calls whose operator and arguments are looked up in the table.
#include <algorithm>
#include <bitset>
#include <string>

#include "c/arguments.hpp"
#include "c/quantized.hpp"
#include "normkit/error.hpp"
#include "normkit/normkit.h"
#include "normkit/table.hpp"

namespace normkit::c {
namespace {

constexpr std::array kAllOptions = {
#define NORMKIT_ENTRY(member, ...) Option::member,
    NORMKIT_OPTIONS(NORMKIT_ENTRY)
#undef NORMKIT_ENTRY
};

const Operator& operator_named(const char* name) {
  const Arguments in("normkit");
  const Operator* op = find_operator(in.require("op", name));
  if (op == nullptr)
    in.refuse("op", " is \"" + std::string(name) + R"(", but must be an operator, as "lrn" is)");
  return *op;
}

class NamedCall {
 public:
  NamedCall(const char* op, const normkit_argument* given, std::size_t count)
      : arguments_(operator_named(op)), in_(op) {
    for (const normkit_argument& argument : in_.named("arguments", given, count)) take(argument);
    for (const Option option : arguments_.op.options) {
      if (is_required(option) && !is_given(option)) refuse_missing(info_of(option).name);
    }
    Settings& settings = arguments_.settings;
    if (!is_given(Option::values_dtype)) settings.values_dtype = choice_of_values(arguments_);
    if (!is_given(Option::scale_dtype)) settings.scale_dtype = choice_of_scales(arguments_);
  }

  void run(const normkit_context* context) const {
    for (const Option option : kAllOptions) {
      const Role owner = owner_of(option);
      if (is_given(option) && owner != kX && !arguments_.has(owner))
        in_.refuse(info_of(option).name, " is given, but needs " + std::string(kRoles[owner].name));
    }
    normkit::run(arguments_, in_.context(context));
  }

  void describe(const char* output, normkit_layout* layout) const {
    const Parameter* tensor = tensor_named(in_.require("output", output));
    if (tensor == nullptr || !tensor->is_output()) in_.refuse(output, " is none of its outputs");
    for (const Parameter& each : arguments_.op.tensors) {
      if (each.use == Parameter::input && !arguments_.has(each.role)) refuse_missing(each.name);
    }
    const Parameter& lead = arguments_.op.lead();
    if (!info_of(views_[lead.role].dtype).is_float) {
      throw Error(ErrorCode::invalid_type,
                  std::string(arguments_.op.name) + ": " + lead.name + " must have a float dtype");
    }
    in_.write_layout(layout, describe_result(arguments_, tensor->role));
  }

 private:
  [[nodiscard]] const Parameter* tensor_named(std::string_view name) const {
    for (const auto& tensors : {arguments_.op.tensors, arguments_.op.extras}) {
      for (const Parameter& tensor : tensors) {
        if (name == tensor.name) return &tensor;
      }
    }
    return nullptr;
  }

  [[noreturn]] void refuse_missing(const char* name) const {
    in_.refuse(name, " is missing, but is required");
  }

  [[nodiscard]] bool is_given(Option option) const {
    return given_options_[static_cast<std::size_t>(option)];
  }

  void take(const normkit_argument& given) {
    const std::string_view name = given.name;
    if (const Parameter* tensor = tensor_named(name)) {
      if (arguments_.has(tensor->role)) in_.refuse(given.name, " is given twice");
      const auto* value = value_of<normkit_tensor>(given, NORMKIT_ARGUMENT_TENSOR, "a tensor");
      arguments_.set(tensor->role, views_[tensor->role] = in_.tensor(given.name, value));
      return;
    }
    for (const Option option : kAllOptions) {
      const OptionInfo& info = info_of(option);
      if (!arguments_.op.has(option) || name != info.name) continue;
      if (is_given(option)) in_.refuse(given.name, " is given twice");
      given_options_.set(static_cast<std::size_t>(option));
      std::visit([&](auto member) { read(given, info, arguments_.settings.*member); }, info.member);
      return;
    }
    std::string known;
    for (const auto& tensors : {arguments_.op.tensors, arguments_.op.extras}) {
      for (const Parameter& tensor : tensors) known.append(" ").append(tensor.name);
    }
    for (const Option option : kAllOptions) {
      if (arguments_.op.has(option)) known.append(" ").append(info_of(option).name);
    }
    in_.refuse(given.name, " is none of its arguments, which are:" + known);
  }

  template <class T>
  const T* value_of(const normkit_argument& given, normkit_argument_type type,
                    const char* wanted) const {
    if (given.type != type) {
      throw Error(ErrorCode::invalid_type,
                  std::string(arguments_.op.name) + ": " + given.name + " must be " + wanted);
    }
    return static_cast<const T*>(given.value);
  }

  void read(const normkit_argument& given, const OptionInfo& /*info*/, double& setting) const {
    setting = *value_of<double>(given, NORMKIT_ARGUMENT_DOUBLE, "a double");
  }

  void read(const normkit_argument& given, const OptionInfo& /*info*/, Dims& setting) const {
    const bool is_one = given.type == NORMKIT_ARGUMENT_INT;
    const auto* values =
        value_of<std::int64_t>(given, is_one ? given.type : NORMKIT_ARGUMENT_INTS, "integers");
    setting = in_.axes(values, is_one ? 1 : given.count, {});
  }

  void read(const normkit_argument& given, const OptionInfo& info, std::int64_t& setting) const {
    const std::span choices = info.choices;
    if (given.type == NORMKIT_ARGUMENT_STRING && !choices.empty()) {
      const std::string_view name = static_cast<const char*>(given.value);
      setting = std::ranges::find(choices, name) - choices.begin();
    } else {
      setting = *value_of<std::int64_t>(given, NORMKIT_ARGUMENT_INT, "an integer");
    }
    if (choices.empty() || (setting >= 0 && setting < std::ssize(choices))) return;
    std::string known;
    for (const std::string_view choice : choices) {
      if (!choice.empty()) known.append(" ").append(choice);
    }
    in_.refuse(given.name, " must be the name or the constant of one of:" + known);
  }

  normkit::Arguments arguments_;
  Arguments in_;
  std::array<MutableTensorView, kRoleCount> views_;
  std::bitset<static_cast<std::size_t>(Option::count)> given_options_;
};

}  // namespace
}  // namespace normkit::c

using normkit::c::Arguments;
using normkit::c::enter;
using normkit::c::NamedCall;

normkit_status normkit_run(const char* op, const normkit_argument* arguments, size_t count,
                           const normkit_context* context) {
  return enter("run", [&](const Arguments&) { NamedCall(op, arguments, count).run(context); });
}

normkit_status normkit_describe_result(const char* op, const normkit_argument* arguments,
                                       size_t count, const char* output, normkit_layout* layout) {
  return enter("describe_result",
               [&](const Arguments&) { NamedCall(op, arguments, count).describe(output, layout); });
}
