#include "ops/lowering.hpp"

#include <cmath>

namespace normkit {
namespace {

void require_choice(const Call& call, const OptionInfo& option, std::int64_t value) {
  if (value >= 0 && value < std::ssize(option.choices)) return;
  std::string listed;
  for (const std::string_view& choice : option.choices) {
    listed += &choice == option.choices.data()    ? ""
              : &choice == &option.choices.back() ? " or "
                                                  : ", ";
    listed += choice.empty() ? "none" : choice;
  }
  const bool names_a_type =
      &option == &info_of(Option::dtype) && value > 0 && value < std::ssize(kDTypeTable);
  call.refuse(option.name, " is ", names_a_type ? join(static_cast<DType>(value)) : join(value),
              ", but must be ", listed);
}

/// Refuses the options that the back end lacks, unless they are at their defaults.
void require_support(const Call& call, const Arguments& arguments) {
  const Settings defaults = Arguments(arguments.op).settings;
  for (const Option option : arguments.op.options) {
    const auto is_default = [&](auto member) {
      return arguments.settings.*member == defaults.*member;
    };
    if (((call.support().options >> static_cast<int>(option)) & 1U) == 0 &&
        !std::visit(is_default, info_of(option).member)) {
      fail(ErrorCode::unavailable, call.operation(), info_of(option).name, " is given, but ",
           call.support().name, " lacks that option");
    }
  }
}

/// Those tensors that are some operator's extras, but never among its usual ones.
constexpr std::uint64_t kExtraRoles = [] {
  std::uint64_t roles = 0;
  for (const Operator& op : table::kOperators) {
    for (const Parameter& tensor : op.extras) roles |= std::uint64_t{1} << tensor.role;
  }
  return roles & ~(std::uint64_t{1} << kAddend);
}();

void check_extras(const Call& call, const Arguments& arguments) {
  for (int role = 0; role < kRoleCount; ++role) {
    if (arguments.has(Role(role)) && arguments.op.find(Role(role)) == nullptr)
      call.refuse(kRoles[role].name, " is given, but this operator has no such tensor");
  }
  for (int number = 0; number < static_cast<int>(Option::count); ++number) {
    const OptionInfo& info = kOptions[number];
    const Role owner = owner_of(static_cast<Option>(number));
    if (owner != kX && arguments.has(owner) && !info.choices.empty())
      require_choice(call, info, arguments.settings.*std::get<0>(info.member));
  }
}

}  // namespace

bool has_extras(const Arguments& arguments) {
  return (arguments.roles() & kExtraRoles) != 0 || (arguments.has(kAddend) && arguments.has(kDy));
}

void lower(Call& call, const Arguments& arguments, Plan& plan) {
  const Operator& op = arguments.op;
  for (const Option option : op.options) {
    const OptionInfo& info = info_of(option);
    if (!info.choices.empty())
      require_choice(call, info, arguments.settings.*std::get<0>(info.member));
  }
  if (has_extras(arguments)) check_extras(call, arguments);
  if (call.support().options != Support{}.options) require_support(call, arguments);
  if (op.is_gradient() && !call.support().has_gradients) {
    fail(ErrorCode::unavailable, call.operation(), "x is on ", call.device(),
         ", but gradients need cpu or a cuda device");
  }
  if (op.formula == Formula::local_response) return lower_lrn(call, arguments, plan);
  if (op.formula == Formula::merged_statistics) return lower_merge(call, arguments, plan);
  if (!op.is_gradient()) return lower_normalization(call, arguments, plan);
  if constexpr (kLowersGradients) lower_gradients(call, arguments, plan);
}

void run(const Arguments& arguments, const Context& context) {
  const Operator& op = arguments.op;
  for (const Parameter& tensor : op.tensors) {
    if (tensor.is_required() && !arguments.has(tensor.role) &&
        !(tensor.role == kY && arguments.has(kValues)))
      fail(ErrorCode::invalid_value, op.name, tensor.name, " is missing, but is required");
  }
  Call call(op.name, {op.lead(), arguments});
  call.carry_out(context, [&](Plan& plan) { lower(call, arguments, plan); });
}

}  // namespace normkit
