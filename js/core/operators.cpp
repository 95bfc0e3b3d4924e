// Binds a call to the core's table of operators. src/options.ts declares the same names.
#include <algorithm>
#include <array>

#include "call.hpp"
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
    for (const Option option : op.options) read_option(option);
    bool returns_statistics = false;
    if (std::ranges::count(op.tensors, Parameter::optional_output, &Parameter::use) != 0)
      given_.read("returnStats", returns_statistics);
    const auto [out, sum] = find_outs();
    given_.refuse_unknown();

    for (const Parameter& tensor : op.tensors) {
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

  void read_option(Option option) {
    const OptionInfo& info = info_of(option);
    const std::string name = camel_case(info.name);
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
};

}  // namespace

void run_operator(Call& call) {
  if (const Operator* const op = find_operator(call.operation())) return Binder(call, *op).run();
  // It is an upload or a download, which TypeScript then makes.
  (void)call.report("y", call.arguments().tensor(call.arguments().require("x")));
}

}  // namespace normkit::js
