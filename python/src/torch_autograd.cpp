#include "torch_autograd.hpp"

#include <nanobind/stl/string_view.h>

#include <array>
#include <string_view>
#include <utility>

namespace normkit::python {
namespace {

int slot_named(const Operator& op, std::string_view name) {
  for (const auto& tensors : {op.tensors, op.extras}) {
    for (const Parameter& tensor : tensors) {
      if (name == tensor.name) return tensor.role;
    }
  }
  for (int number = 0; number < static_cast<int>(Option::count); ++number) {
    const auto option = static_cast<Option>(number);
    if (op.has(option) && name == info_of(option).name) return slot_of(option);
  }
  return kWanted;
}

// An option as it was read, since the caller's own object may change, or be of a type that the
// registered operators refuse.
nb::object argument_at(int slot, const Values& values, const Settings& settings) {
  if (slot >= kRoleCount && slot < slot_of(Option::count)) {
    const auto option = static_cast<Option>(slot - kRoleCount);
    const nb::object value = option_value(option, settings);
    if (option == Option::interleaved) return nb::bool_(value);
    return option == Option::dtype && !value.is_none() ? nb::module_::import_("torch").attr(value)
                                                       : value;
  }
  return values[slot].is_valid() ? nb::borrow(values[slot]) : nb::none();
}

}  // namespace

AutogradRecorder::AutogradRecorder(const Operator& op, nb::handle recorder)
    : attach_(immortal(recorder.attr("attach"))) {
  for (const nb::handle name : recorder.attr("names")) {
    slots_.push_back(slot_named(op, nb::cast<std::string_view>(name)));
    if (slots_.back() < kRoleCount) shown_count_ = slots_.size();
  }
}

nb::object AutogradRecorder::record(const Values& values, const Settings& settings,
                                    nb::handle results, nb::handle statistics) const {
  const nb::object arguments =
      checked(PyTuple_New(std::ssize(slots_) + (statistics.is_valid() ? 1 : 0)));
  if (statistics.is_valid()) set_item(arguments, std::ssize(slots_), nb::borrow(statistics));
  std::array<PyObject*, kSlotCount + 1> given{};
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    nb::object argument = argument_at(slots_[i], values, settings);
    given.at(i) = argument.ptr();
    set_item(arguments, static_cast<Py_ssize_t>(i), std::move(argument));
  }
  const nb::object call = nb::make_tuple(arguments, results);
  given.at(shown_count_) = call.ptr();
  return checked(PyObject_Vectorcall(attach_.ptr(), given.data(), shown_count_ + 1, nullptr));
}

}  // namespace normkit::python
