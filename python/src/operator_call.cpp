#include "operator_call.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <string>
#include <utility>
#include <variant>

#include "conversion.hpp"
#include "keywords.hpp"

namespace normkit::python {
namespace {

nb::handle or_none(nb::handle value) { return value.is_valid() ? value : Py_None; }

// PyTorch's users write the order as a float.
std::int64_t read_order(const Argument& p) {
  const double order = read_real(p);
  const bool is_int =
      std::abs(order) <= std::numeric_limits<int>::max() && order == std::trunc(order);
  if (!is_int) p.refuse_value(ErrorCode::invalid_value, "1 or 2");
  return static_cast<int>(order);
}

std::int64_t read_choice(const Argument& given, std::span<const std::string_view> choices) {
  if (given.value.is_none() && choices.front().empty()) return 0;
  const bool is_string = PyUnicode_Check(given.value.ptr());
  const std::string_view name = is_string ? read_string(given, "a name") : "";
  const auto found = std::ranges::find(choices, name);
  if (found != choices.end() && !name.empty()) return found - choices.begin();
  std::string expected;
  for (const std::string_view& choice : choices) {
    if (!expected.empty()) expected += &choice == &choices.back() ? " or " : ", ";
    expected += choice.empty() ? "None" : std::string("'").append(choice).append("'");
  }
  given.refuse_value(is_string ? ErrorCode::invalid_value : ErrorCode::invalid_type, expected);
}

/// One of the quantized types, or that of their scales, in any library's spelling.
std::int64_t read_quantized_dtype(const Argument& given,
                                  std::span<const std::string_view> choices) {
  if (const std::optional<DType> dtype = find_dtype(given.value)) {
    const auto found =
        std::ranges::find(choices, dtype == DType::float8_e8m0fnu ? "e8m0" : info_of(*dtype).name);
    if (found != choices.end()) return found - choices.begin();
  }
  return read_choice(given, choices);
}

// The core checks the values of counts on the CPU, where an explained call's may have no memory.
MutableTensorView readable(MutableTensorView counts) {
  static std::int64_t zero = 0;
  if (counts.device != Device::cpu()) return counts;
  counts.data = &zero;
  for (int axis = 0; axis < counts.shape.size(); ++axis) counts.strides[axis] = 0;
  return counts;
}

void require_pair(const Argument& out) {
  constexpr const char* kExpected = ", but must be a pair of arrays, for y and the sum";
  if (!is_list_or_tuple(out.value)) {
    out.refuse(ErrorCode::invalid_type, "has type " + name_of_type(out.value) + kExpected);
  }
  if (nb::len(out.value) != 2) {
    out.refuse(ErrorCode::invalid_value,
               "has length " + std::to_string(nb::len(out.value)) + kExpected);
  }
}

Call start_call(const Operator& op, const Values& values, Scope& scope) {
  const nb::handle first =
      converted(op, op.lead(), or_none(values[op.lead().role]), nullptr, scope);
  // NOLINTNEXTLINE(*-stringview-data-usage): it is terminated.
  return {op.name.data(), op.lead().name, first, or_none(values[kStream]), std::move(scope)};
}

}  // namespace

nb::handle in_float64() {
  static const nb::handle marker =
      immortal(checked(PyObject_CallNoArgs(reinterpret_cast<PyObject*>(&PyBaseObject_Type))));
  return marker;
}

OperatorCall::OperatorCall(const Operator& op, const Values& values, Scope scope)
    : values_(values), call_(start_call(op, values, scope)), arguments_(op) {
  arguments_.set(op.lead().role, call_.first());
}

void OperatorCall::read_inputs() {
  const Operator& op = arguments_.op;
  for (const Option option : op.options) read_option(option);
  for (const Parameter& tensor : op.tensors) {
    if (tensor.is_output()) break;
    if (&tensor != &op.lead()) read_input(tensor);
  }
  if (op.is_gradient() || may_have_extras(values_)) read_extras();
}

void OperatorCall::read_extras() {
  quantizes_ = is_given(values_[slot_of(Option::values_dtype)]);
  for (const Parameter& tensor : arguments_.op.extras) {
    if (tensor.role == kValues ? !quantizes_ : !is_given(values_[tensor.role])) continue;
    for_each_option_of(tensor.role, [&](Option option) { read_option(option); });
    if (!tensor.is_output()) read_input(tensor);
  }
}

void OperatorCall::read_option(Option option) {
  const nb::handle value = values_[slot_of(option)];
  const bool is_of_statistics = option == Option::dtype && !arguments_.op.has(Option::activation);
  if (!value.is_valid() && !is_required(option) && !is_of_statistics) return;
  const OptionInfo& info = info_of(option);
  const Argument given = call_.argument(info.name, or_none(value));
  Settings& settings = arguments_.settings;
  if (const auto* real = std::get_if<double Settings::*>(&info.member)) {
    settings.** real = read_real(given);
  } else if (const auto* list = std::get_if<Dims Settings::*>(&info.member)) {
    settings.** list = read_axes(given);
  } else if (option == Option::p) {
    settings.p = read_order(given);
  } else if (option == Option::interleaved) {
    settings.interleaved = read_flag(given) ? 1 : 0;
  } else if (option == Option::values_dtype) {
    settings.values_dtype =
        read_quantized_dtype(call_.argument("quantize.dtype", value), info.choices);
  } else if (option == Option::scale_dtype) {
    settings.scale_dtype = read_quantized_dtype(given, info.choices);
  } else if (option == Option::dtype) {
    if (!or_none(value).is_none()) {
      settings.dtype = static_cast<int>(read_dtype(given, is_of_statistics));
    } else if (is_of_statistics && !call_.library().has_float64()) {
      settings.dtype = static_cast<int>(DType::float32);
    }
  } else {
    settings.*std::get<std::int64_t Settings::*>(info.member) =
        info.choices.empty() ? read_integer(given) : read_choice(given, info.choices);
  }
}

void OperatorCall::read_input(const Parameter& tensor) {
  const nb::handle value = or_none(values_[tensor.role]);
  if (value.is_none() && !tensor.is_required()) return;
  if (tensor.role == kCounts && is_list_or_tuple(value)) {
    for (const nb::handle count : value) {
      listed_counts_.push_back(read_integer(call_.argument("an element of counts", count)));
    }
    set(kCounts, [&] {
      return MutableTensorView(listed_counts_.data(), DType::int64, {std::ssize(listed_counts_)});
    });
  } else if (value.is(Py_True) && call_.is_explained() &&
             kRoles[tensor.role].extent != normkit::Extent::own &&
             arguments_.op.formula != Formula::merged_statistics) {
    const Role like = kRoles[tensor.role].extent == normkit::Extent::broadcast ? kX : tensor.role;
    const MutableTensorView usual = describe_result(arguments_, like == kDy ? kY : like);
    set(tensor.role, [&] { return call_.new_temporary(usual); });
  } else {
    const nb::handle array = converted(arguments_.op, tensor, value, &call_.first(), call_.scope());
    const bool has_no_memory = tensor.role == kCounts && call_.is_explained();
    set(tensor.role, [&] {
      return has_no_memory ? readable(call_.input(tensor.name, array))
                           : call_.input(tensor.name, array);
    });
  }
}

void OperatorCall::read_forward_outputs() {
  const nb::handle out = or_none(values_[kOut]);
  const nb::handle stats = values_[kReturnStats];
  const bool is_wide = stats.is(in_float64());
  const bool has_stats =
      is_wide || (stats.is_valid() && read_flag(call_.argument("return_stats", stats)));
  const bool is_pair = !out.is_none() && arguments_.has(kResidual);
  if (is_pair) require_pair(call_.argument("out", out));

  for (const Parameter& tensor : arguments_.op.tensors) {
    if (!tensor.is_output()) continue;
    if (!tensor.is_required()) {
      if (has_stats) add_new_result(tensor.role, is_wide ? DType::float64 : std::optional<DType>());
      continue;
    }
    const bool is_y = tensor.role == kY;
    const nb::object given = is_pair ? nb::object(out[is_y ? 0 : 1]) : nb::borrow(out);
    const char* const name_in_pair = is_y ? "out[0]" : "out[1]";
    const char* const name = is_pair ? name_in_pair : "out";
    if (is_y && quantizes_) {
      read_quantized(call_.argument(name, given));
    } else {
      add_result(tensor.role, name, given);
    }
  }
  for (const Role role : {kRunningMean, kRunningVariance}) {
    if (!is_given(values_[role])) continue;
    set(role, [&] { return call_.updated(arguments_.op.find(role)->name, values_[role]); });
  }
}

void OperatorCall::read_quantized(const Argument& out) {
  if (!out.value.is_none() && !is_quantized(out.value)) {
    out.refuse(ErrorCode::invalid_type, "has type " + name_of_type(out.value) +
                                            ", but with quantize must be a normkit.Quantized");
  }
  quantized_out_ = nb::borrow(out.value);
  const auto add = [&](int member, Role role, const char* name, const char* why_not) {
    const nb::object given = out.value.is_none() ? nb::none() : nb::object(out.value[member]);
    if (why_not == nullptr) return add_result(role, name, given);
    if (!given.is_none()) call_.argument(name, given).refuse(ErrorCode::invalid_value, why_not);
    call_.skip_result();
  };
  const bool keeps = values_[kKeep].is_valid() && read_flag(call_.argument("keep", values_[kKeep]));
  add(0, kValues, "values", nullptr);
  add(1, kScales, "scales",
      arguments_.has(kGivenScale) ? "is given, but must be None under a given scale" : nullptr);
  add(2, kY, "unquantized", keeps ? nullptr : "is given, but must be None unless keep is True");
}

void OperatorCall::read_gradient_outputs() {
  const auto& tensors = arguments_.op.tensors;
  const nb::handle list = values_[kWanted];
  auto place =
      (list.is_valid() ? static_cast<std::ptrdiff_t>(nb::len(list)) : 0) - std::ssize(tensors) - 1;
  for (const Parameter& tensor : tensors) {
    ++place;
    if (!tensor.is_output()) continue;
    read_gradient_output(tensor,
                         place >= 0 ? nb::object(list[place]) : nb::borrow(values_[tensor.role]));
  }
  for (const Parameter& tensor : arguments_.op.extras) {
    if (tensor.is_output()) read_gradient_output(tensor, values_[tensor.role]);
  }
}

void OperatorCall::read_gradient_output(const Parameter& tensor, nb::handle wanted) {
  if (is_given(wanted) && !wanted.is(Py_False)) {
    add_result(tensor.role, tensor.name, wanted.is(Py_True) ? Py_None : wanted);
  } else if (tensor.is_required()) {
    call_.argument(tensor.name, or_none(wanted))
        .refuse_value(ErrorCode::invalid_value, "True or an array");
  } else if (wanted.is_valid()) {
    call_.skip_result();
  }
}

void OperatorCall::add_result(Role role, const char* name, nb::handle given) {
  if (given.is_none()) return add_new_result(role);
  set(role, [&] { return call_.output(name, given); });
}

void OperatorCall::add_new_result(Role role, std::optional<DType> dtype) {
  MutableTensorView described = describe_result(arguments_, role);
  described.dtype = dtype.value_or(described.dtype);
  const bool is_like_first =
      kRoles[role].extent == normkit::Extent::whole && described.dtype == call_.first().dtype;
  set(role, [&] { return call_.new_result(described, is_like_first); });
}

nb::object OperatorCall::run() {
  arguments_.op.is_gradient() ? read_gradient_outputs() : read_forward_outputs();
  nb::object results =
      call_.run([&](const Context& context) { normkit::run(arguments_, context); });
  if (quantizes_) return with_quantized(results, quantized_out_);
  return results;
}

}  // namespace normkit::python
