// Python functions for the table of operators: which parameters they have, and in which order.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "argument.hpp"
#include "normkit/table.hpp"

namespace normkit::python {

/// Where a Python argument is kept: a tensor at its `Role`, an option at `slot_of` it, or here.
enum Slot : std::uint8_t {
  kReturnStats = kRoleCount + static_cast<int>(Option::count),
  kOut,
  kStream,
  kWanted,  ///< A list that stands for the last outputs of a gradient, its extras aside.
  kRope,
  kQuantize,
  kKeep,
  kSlotCount,
};

constexpr int slot_of(Option option) { return kRoleCount + static_cast<int>(option); }
inline constexpr int kMomentum = slot_of(Option::momentum);

/// A handle is invalid if its argument was left out.
using Values = std::array<nb::handle, kSlotCount>;

inline bool is_given(nb::handle value) { return value.is_valid() && !value.is_none(); }

constexpr bool is_forward_extra(int slot) {
  for (const Operator& op : table::kOperators) {
    for (const Parameter& tensor : op.extras) {
      if (tensor.role == slot && !op.is_gradient()) return true;
    }
  }
  return slot == kRope || slot == kQuantize || slot == slot_of(Option::values_dtype);
}

/// False if a forward call names none of its extras. Most don't, so the slots are chosen while
/// compiling.
inline bool may_have_extras(const Values& values) {
  return [&]<int... kSlots>(std::integer_sequence<int, kSlots...>) {
    return ((std::bool_constant<is_forward_extra(kSlots)>() && values[kSlots].is_valid()) || ...);
  }(std::make_integer_sequence<int, kSlotCount>());
}

/// Calls `visit` with each option that belongs to an extra tensor.
template <class Visit>
void for_each_option_of(Role extra, const Visit& visit) {
  for (int number = 0; number < static_cast<int>(Option::count); ++number) {
    if (const auto option = static_cast<Option>(number); owner_of(option) == extra) visit(option);
  }
}

struct Named {
  nb::handle name;
  int slot;
};

/// An operator's own order: inputs, options, what asks for results, the stream, and its extras.
std::vector<Named> parameters_of(const Operator& op);

/// An option as Python would give it. Axes are a tuple, and a choice is its name.
nb::object option_value(Option option, const Settings& settings);

using Route = std::function<nb::object(const Operator&, Values&)>;

/// What Python checks and shows of a function.
struct Declaration {
  std::size_t required = 0;
  std::size_t positional = kSlotCount;
  std::string doc{};
};

/// A function that hands its arguments to `route`, after `unpack_keywords`. `names` are its
/// parameters, and `fixed` holds arguments for every call.
nb::object make_function(const char* operation, const nb::iterable& names, const nb::dict& fixed,
                         Route route, Declaration declaration = {});

/// Adds a function for each operator, `OPERATORS` and `EXTRAS`, which describe them, `DESCRIBERS`,
/// `bind` and `publish`.
void bind_operators(nb::module_& module);

}  // namespace normkit::python
