// Reads Python numbers and names. Only their types are checked here; the core checks their values.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "normkit/normkit.hpp"

namespace normkit::python {

namespace nb = nanobind;

/// The commonest come first.
inline constexpr std::array kDTypes = {DType::float32,       DType::bfloat16,    DType::float16,
                                       DType::float64,       DType::int32,       DType::int64,
                                       DType::float8_e4m3fn, DType::float8_e5m2, DType::int8,
                                       DType::float8_e8m0fnu};

/// A Python object, with what an error message calls it.
struct Argument {
  const char* operation;
  const char* name;
  nb::handle value;

  /// "layer_norm: weight"
  [[nodiscard]] std::string subject() const;
  /// Throws the subject followed by `complaint`, such as "is read-only".
  [[noreturn]] void refuse(ErrorCode code, const std::string& complaint) const;
  /// Throws "<subject> is <value>, but must be <expected>".
  [[noreturn]] void refuse_value(ErrorCode code, std::string_view expected) const;
  [[noreturn]] void refuse_dtype(const std::string& dtype) const;
  [[noreturn]] void refuse_rank(int rank) const;
};

std::int64_t read_integer(const Argument& argument, std::string_view expected = "an integer");
int read_int(const Argument& argument);
double read_real(const Argument& argument);
bool read_flag(const Argument& argument);
std::string_view read_string(const Argument& argument, std::string_view expected);

/// One integer, or a tuple or list of them.
Dims read_axes(const Argument& argument);
void* read_stream(const Argument& argument);
/// One of normkit's types in any library's spelling; none for anything else.
std::optional<DType> find_dtype(nb::handle spelled);
/// A float type in any library's spelling. That of statistics has 32 bits or more.
DType read_dtype(const Argument& argument, bool is_of_statistics);

/// Reads an array's shape or strides straight into place: copies of `Dims` show in a small call.
template <class Integer>
void append_dims(const Argument& array, const Integer* values, int rank, Dims& dims) {
  if (rank > kMaxRank) array.refuse_rank(rank);
  for (int i = 0; i < rank; ++i) dims.push_back(values[i]);
}

bool is_list_or_tuple(nb::handle value);
DType dtype_named(std::string_view name);
Device device_named(std::string_view kind, int index);
nb::object to_tuple(const Dims& dims);

/// Raises the Python exception that stands for the error's code.
void set_python_error(const Error& error);

/// Takes over a new reference from the C API, where null means that an exception is set.
nb::object checked(PyObject* new_reference);

/// `PyObject_CallOneArg`, which the stable ABI lacks. Null means that an exception is set.
inline PyObject* call_with(nb::handle function, nb::handle argument) {
  PyObject* const only = argument.ptr();
  return PyObject_Vectorcall(function.ptr(), &only, 1, nullptr);
}

/// Fills a place of a new tuple.
inline void set_item(nb::handle tuple, Py_ssize_t index, nb::object item) {
  NB_TUPLE_SET_ITEM(tuple.ptr(), index, item.release().ptr());
}

/// The name of a value's type, as Python's own messages give it: "list", "numpy.ndarray".
std::string name_of_type(nb::handle value);

/// Keeps an object for the life of the process: a static destructor would run after Python's end.
inline nb::handle immortal(nb::object object) { return object.release(); }

/// A member of a module, kept for the life of the process.
nb::handle import_member(const char* module, const char* name);

/// An attribute name for the hot path, where making a string for each lookup would show.
nb::handle interned(const char* name);

}  // namespace normkit::python
