#include "keywords.hpp"

#include <initializer_list>
#include <string>

namespace normkit::python {
namespace {

/// One of the named tuples in `normkit._keywords`.
class Bundle {
 public:
  constexpr explicit Bundle(const char* name) noexcept : name_(name) {}

  PyTypeObject* type() {
    if (!type_.is_valid()) type_ = import_member("normkit._keywords", name_);
    return reinterpret_cast<PyTypeObject*>(type_.ptr());
  }

  bool has(nb::handle value) {
    return PyTuple_Check(value.ptr()) && PyObject_TypeCheck(value.ptr(), type()) != 0;
  }

  /// The first member must not be None. The tuple keeps them all alive.
  void unpack(const Argument& given, std::initializer_list<int> slots, Values& values) {
    if (!has(given.value) || NB_TUPLE_GET_SIZE(given.value.ptr()) != std::ssize(slots)) {
      given.refuse(ErrorCode::invalid_type, "has type " + name_of_type(given.value) +
                                                ", but must be a normkit." + name_ + " or None");
    }
    Py_ssize_t member = 0;
    for (const int slot : slots) values[slot] = NB_TUPLE_GET_ITEM(given.value.ptr(), member++);
    if (values[*slots.begin()].is_none()) {
      const nb::str first(given.value.attr("_fields")[0]);
      given.refuse(ErrorCode::invalid_type, std::string("has None as its ") + first.c_str());
    }
  }

 private:
  const char* name_;
  nb::handle type_;
};

constinit Bundle operand_bundle("Operand");
constinit Bundle rope_bundle("Rope");
constinit Bundle quantize_bundle("Quantize");
constinit Bundle quantized_bundle("Quantized");

/// The table has 0 both for a whole row and for a given scale.
void unpack_block(const char* operation, Values& values) {
  nb::handle& value = values[slot_of(Option::block)];
  const Argument block = {.operation = operation, .name = "quantize.block", .value = value};
  const bool has_scale = is_given(values[kGivenScale]);
  if (value.is_none() != has_scale) {
    block.refuse_value(ErrorCode::invalid_value, has_scale
                                                     ? "None, since a scale is given"
                                                     : "'row', 32, 64 or 128 without a scale");
  }
  constexpr const char* kExpected = "'row', 32, 64, 128 or None";
  const bool is_named = PyUnicode_Check(value.ptr());
  if (is_named ? read_string(block, kExpected) != "row"
               : !has_scale && read_integer(block, kExpected) == 0) {
    block.refuse_value(ErrorCode::invalid_value, kExpected);
  }
  if (is_named || has_scale) value = {};
}

}  // namespace

void unpack_keywords(const Operator& op, Values& values) {
  const char* const operation = op.name.data();  // NOLINT(*-stringview-data-usage): terminated.
  const auto unpack_operand = [&](Role role, Option offset, Option activation) {
    if (!values[role].is_valid() || !operand_bundle.has(values[role])) return;
    operand_bundle.unpack({operation, op.find(role)->name, values[role]},
                          {role, slot_of(offset), slot_of(activation)}, values);
  };
  unpack_operand(kXScale, Option::x_scale_offset, Option::x_scale_activation);
  unpack_operand(kYScale, Option::scale_offset, Option::scale_activation);
  unpack_operand(kYShift, Option::shift_offset, Option::shift_activation);
  if (is_given(values[kRope])) {
    rope_bundle.unpack({operation, "rope", values[kRope]},
                       {kCos, kSin, kPositions, slot_of(Option::interleaved)}, values);
  }
  if (is_given(values[kQuantize])) {
    quantize_bundle.unpack({operation, "quantize", values[kQuantize]},
                           {slot_of(Option::values_dtype), slot_of(Option::block), kGivenScale,
                            slot_of(Option::scale_dtype), slot_of(Option::min_amax), kKeep},
                           values);
    unpack_block(operation, values);
  }
}

bool is_quantized(nb::handle value) { return quantized_bundle.has(value); }

nb::object with_quantized(nb::handle results, nb::handle out) {
  constexpr Py_ssize_t kMembers = 3;
  bool is_out = !out.is_none();
  for (Py_ssize_t i = 0; is_out && i < kMembers; ++i) is_out = results[i].is(out[i]);
  // As `Quantized._make` does, without its Python frame.
  static const auto new_tuple = reinterpret_cast<newfunc>(PyType_GetSlot(&PyTuple_Type, Py_tp_new));
  const nb::object members = checked(PyTuple_GetSlice(results.ptr(), 0, kMembers));
  nb::object quantized =
      is_out ? nb::borrow(out)
             : checked(new_tuple(quantized_bundle.type(), nb::make_tuple(members).ptr(), nullptr));
  const Py_ssize_t count = NB_TUPLE_GET_SIZE(results.ptr());
  if (count == kMembers) return quantized;
  return nb::make_tuple(quantized) + checked(PyTuple_GetSlice(results.ptr(), kMembers, count));
}

}  // namespace normkit::python
