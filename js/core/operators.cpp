// Binds a call to the core's table of operators. src/options.ts declares the same names.
#include <algorithm>
#include <array>

#include "call.hpp"
#include "core/fail.hpp"
#include "normkit/table.hpp"

namespace normkit::js {
namespace {

std::string camel_case(std::string name) {
  for (std::size_t at = 0; (at = name.find('_', at)) != std::string::npos;)
    name.replace(at, 2, 1, static_cast<char>(name[at + 1] - 'a' + 'A'));
  return name;
}

class Binder {
 public:
  Binder(Call& call, const Operator& op) : call_(call), given_(call.arguments()), bound_(op) {}

  void run() {
    const Operator& op = bound_.op;
    for (const Parameter& tensor : op.tensors) {
      if (!tensor.is_output()) read_input(tensor);
    }
    for (const Option option : op.options) read_option(option, camel_case(info_of(option).name));
    for (const Role role : {kXScale, kYScale, kYShift}) {
      if (op.find(role) != nullptr) read_operand(role);
    }
    if (op.find(kCos) != nullptr && given_.has_group("rope", "cos, sin")) read_rope();
    const bool quantizes = op.find(kValues) != nullptr && given_.has_group("quantize", "dtype");
    if (quantizes) read_quantize();
    bool returns_statistics = false;
    if (std::ranges::count(op.tensors, Parameter::optional_output, &Parameter::use) != 0)
      given_.read("returnStats", returns_statistics);
    const auto [out, sum] = find_outs();
    const std::vector<Part> parts = quantizes ? find_parts(out) : std::vector<Part>();
    given_.refuse_unknown();

    for (const auto& [role, name, own] : parts)
      bind(role, call_.output(join("y.", name), describe_result(bound_, role), own));
    for (const Parameter& tensor : op.tensors) {
      if (quantizes && tensor.role == kY) continue;
      if (!tensor.is_output() || !(tensor.is_required() || returns_statistics)) continue;
      const MutableTensorView result = describe_result(bound_, tensor.role);
      std::string_view name = tensor.name;
      if (name.starts_with("used_")) name.remove_prefix(name.find('_') + 1);
      bind(tensor.role, tensor.role == kY ? call_.output("y", result, out, &views_[op.lead().role])
                        : tensor.role == kX ? call_.output(name, result, sum, &views_[kResidual])
                                            : call_.output(name, result));
    }
    normkit::run(bound_);
  }

 private:
  /// One of the tensors that take a quantized y's place, and the caller's own for it, or null.
  struct Part {
    Role role;
    const char* name;
    const Value* given;
  };

  void bind(Role role, const MutableTensorView& view) { bound_.set(role, views_[role] = view); }

  void read_input(const Parameter& tensor) {
    const Value* const value =
        tensor.is_required() ? &given_.require(tensor.name) : given_.find(tensor.name);
    if (value == nullptr) return;
    if (tensor.role != kCounts || value->kind != Value::Kind::list)
      return bind(tensor.role, given_.tensor(*value));
    // NOLINTNEXTLINE(*-const-cast): inputs are only ever read.
    bind(kCounts, {const_cast<double*>(value->numbers.data()), {std::ssize(value->numbers)}});
  }

  void read_tensor(Role role, std::string_view name, bool is_required = true) {
    if (const Value* const value = is_required ? &given_.require(name) : given_.find(name))
      bind(role, given_.tensor(*value));
  }

  void read_operand(Role role) {
    const std::string name = camel_case(std::string(kRoles[role].name));
    const Value* const value = given_.find(name);
    if (value == nullptr) return;
    if (value->kind != Value::Kind::group) return bind(role, given_.tensor(*value));
    read_tensor(role, name + ".array");
    const auto [offset, activation] = settings_of(role);
    given_.read(name + ".offset", bound_.settings.*offset);
    bound_.settings.*activation =
        given_.choice(name + ".activation", choices::activation).value_or(0);
  }

  void read_rope() {
    read_tensor(kCos, "rope.cos");
    read_tensor(kSin, "rope.sin");
    read_tensor(kPositions, "rope.positions", false);
    bool is_interleaved = false;
    given_.read("rope.interleaved", is_interleaved);
    bound_.settings.interleaved = is_interleaved ? 1 : 0;
  }

  void read_quantize() {
    read_option(Option::values_dtype, "quantize.dtype");
    (void)given_.require("quantize.dtype");
    read_tensor(kGivenScale, "quantize.scale", false);
    read_option(Option::scale_dtype, "quantize.scaleDtype");
    read_option(Option::min_amax, "quantize.minAmax");
    given_.read("quantize.keep", keeps_y_);
    const Value* const block = given_.find("quantize.block");
    if (block == nullptr) return;
    if (bound_.has(kGivenScale)) {
      fail(ErrorCode::invalid_value, call_.operation(),
           "quantize.block is given, but quantize.scale serves all of x");
    }
    if (block->kind == Value::Kind::text && block->text == "row") return;
    if (block->kind != Value::Kind::number || block->numbers[0] == 0)
      given_.refuse_type(*block, "'row', 32, 64 or 128");
    bound_.settings.block = given_.integer(*block);
  }

  std::vector<Part> find_parts(const Value* out) {
    if (out != nullptr && out->kind != Value::Kind::group)
      given_.refuse_type(*out, "an object, such as { values, scales }, since quantize is given");
    std::vector<Part> parts;
    const auto add = [&](Role role, const char* name) {
      parts.push_back(
          {role, name, out == nullptr ? nullptr : given_.find(join(out->name, ".", name))});
    };
    add(kValues, "values");
    if (!bound_.has(kGivenScale)) add(kScales, "scales");
    if (keeps_y_) add(kY, "unquantized");
    return parts;
  }

  void read_option(Option option, const std::string& name) {
    const OptionInfo& info = info_of(option);
    Settings& settings = bound_.settings;
    if (!info.choices.empty()) {
      if (const std::optional<int> chosen = given_.choice(name, info.choices))
        settings.*std::get<0>(info.member) = *chosen;
    } else if (is_required(option)) {
      settings.*std::get<0>(info.member) = given_.integer(given_.require(name));
    } else {
      std::visit([&](auto member) { given_.read(name, settings.*member); }, info.member);
    }
  }

  /// The caller's tensors for y and for the sum, or null.
  std::array<const Value*, 2> find_outs() {
    if (bound_.op.find(kY) == nullptr) return {};
    if (!bound_.has(kResidual)) return {given_.find("out")};
    const auto whole = std::ranges::find(given_.all(), "out", &Value::name);
    if (whole != given_.all().end())
      given_.refuse_type(*whole, "a pair of tensors, for y and the sum");
    return {given_.find("out[0]"), given_.find("out[1]")};
  }

  Call& call_;
  Arguments& given_;
  normkit::Arguments bound_;
  std::array<MutableTensorView, kRoleCount> views_;  ///< Which `bound_` refers to.
  bool keeps_y_ = false;
};

}  // namespace

void run_operator(Call& call) {
  if (const Operator* const op = find_operator(call.operation())) return Binder(call, *op).run();
  // It is an upload or a download, which TypeScript then makes.
  (void)call.report("y", call.arguments().tensor(call.arguments().require("x")));
}

}  // namespace normkit::js
