#include "argument.hpp"

#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <utility>

#include "numpy_library.hpp"

namespace normkit::python {
namespace {

constexpr std::string_view kAxes = "an integer or a tuple of integers";

bool is_numpy_bool(nb::handle value) {
  return nb::isinstance(value, nb::module_::import_("numpy").attr("bool_"));
}

// Arrays have `__index__` and `__float__` too, but reading one could wait for a device.
bool is_number(nb::handle value, const char* kind) {
  return !PyBool_Check(value.ptr()) &&
         nb::isinstance(value, nb::module_::import_("numbers").attr(kind));
}

std::int64_t read_element(const Argument& argument, nb::handle element, std::string_view expected) {
  if (!PyLong_CheckExact(element.ptr()) && !is_number(element, "Integral")) {
    argument.refuse_value(ErrorCode::invalid_type, expected);
  }
  int overflow = 0;
  const std::int64_t number = PyLong_AsLongLongAndOverflow(element.ptr(), &overflow);
  if (overflow != 0) argument.refuse_value(ErrorCode::invalid_value, "within 64 bits");
  if (number == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return number;
}

nb::object call_reader(const char* name, const Argument& argument, auto... others) {
  static nb::handle readers;
  if (!readers.is_valid()) readers = immortal(nb::module_::import_("normkit._arguments"));
  return readers.attr(name)(argument.operation, argument.value, others...);
}

PyObject* exception_class(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_type:
      return PyExc_TypeError;
    case ErrorCode::invalid_value:
      return PyExc_ValueError;
    case ErrorCode::out_of_memory:
      return PyExc_MemoryError;
    case ErrorCode::unavailable:
    case ErrorCode::device_failure:
      break;
  }
  return PyExc_RuntimeError;
}

}  // namespace

std::string Argument::subject() const { return std::string(operation) + ": " + name; }

void Argument::refuse(ErrorCode code, const std::string& complaint) const {
  throw Error(code, subject() + " " + complaint);
}

void Argument::refuse_value(ErrorCode code, std::string_view expected) const {
  const nb::str brief(nb::module_::import_("reprlib").attr("repr")(value));
  refuse(code, std::string("is ") + brief.c_str() + ", but must be " + std::string(expected));
}

void Argument::refuse_dtype(const std::string& dtype) const {
  const std::string_view own = name;
  std::string expected = "float16, bfloat16, float32 or float64";
  if (own == "counts") expected = "int32, int64 or a float type";
  if (own == "positions") expected = "int32 or int64";
  if (own == "values") expected = "the quantized dtype";
  if (own == "scales") expected = "float32, or float8_e8m0fnu for e8m0";
  refuse(ErrorCode::invalid_type, "has dtype " + dtype + ", but must be " + expected);
}

void Argument::refuse_rank(int rank) const {
  refuse(ErrorCode::invalid_value, "has " + std::to_string(rank) +
                                       " axes, but rank is limited to " + std::to_string(kMaxRank));
}

std::int64_t read_integer(const Argument& argument, std::string_view expected) {
  return read_element(argument, argument.value, expected);
}

int read_int(const Argument& argument) {
  const std::int64_t number = read_integer(argument);
  if (!std::in_range<int>(number)) {
    argument.refuse_value(ErrorCode::invalid_value, "within 32 bits");
  }
  return static_cast<int>(number);
}

double read_real(const Argument& argument) {
  PyObject* value = argument.value.ptr();
  if (!PyFloat_Check(value) && !PyLong_CheckExact(value) && !is_number(value, "Real")) {
    argument.refuse_value(ErrorCode::invalid_type, "a real number");
  }
  const double number = PyFloat_AsDouble(value);
  if (number == -1.0 && PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    argument.refuse_value(ErrorCode::invalid_value, "within the range of float64");
  }
  return number;
}

bool read_flag(const Argument& argument) {
  PyObject* value = argument.value.ptr();
  if (!PyLong_Check(value) && !is_numpy_bool(value)) {
    argument.refuse_value(ErrorCode::invalid_type, "True or False");
  }
  return PyObject_IsTrue(value) == 1;
}

std::string_view read_string(const Argument& argument, std::string_view expected) {
  std::string_view text;
  if (!nb::try_cast(argument.value, text)) argument.refuse_value(ErrorCode::invalid_type, expected);
  return text;
}

Dims read_axes(const Argument& argument) {
  if (!is_list_or_tuple(argument.value)) return {read_integer(argument, kAxes)};
  Dims axes;
  for (const nb::handle axis : argument.value) {
    if (axes.size() == kMaxRank) {
      argument.refuse_value(ErrorCode::invalid_value, "at most 16 axes");
    }
    axes.push_back(read_element(argument, axis, kAxes));
  }
  return axes;
}

void* read_stream(const Argument& argument) {
  return PyLong_AsVoidPtr(call_reader("stream_handle", argument).ptr());
}

std::optional<DType> find_dtype(nb::handle spelled) {
  // Asking Python would double a small call's time, so each spelling is asked for once.
  static const nb::handle known = immortal(nb::dict());
  static nb::handle torch_dtype;
  // NumPy also takes any object that has a `dtype`, which may change.
  const bool is_constant = PyUnicode_Check(spelled.ptr()) || PyType_Check(spelled.ptr()) ||
                           spelled.type().is(torch_dtype) || is_numpy_dtype(spelled);
  if (PyObject* number = is_constant ? PyDict_GetItem(known.ptr(), spelled.ptr()) : nullptr) {
    return static_cast<DType>(PyLong_AsLong(number));
  }
  if (!is_constant && name_of_type(spelled) == "torch.dtype")
    torch_dtype = immortal(nb::borrow(spelled.type()));
  const nb::str name(nb::module_::import_("normkit._arguments").attr("dtype_name")(spelled));
  const auto* found =
      std::ranges::find(kDTypeTable, std::string_view(name.c_str()), &DTypeInfo::name);
  if (found == kDTypeTable.end()) return std::nullopt;
  if (is_constant) known[spelled] = static_cast<int>(found->dtype);
  return found->dtype;
}

DType read_dtype(const Argument& argument, bool is_of_statistics) {
  const std::optional<DType> dtype = find_dtype(argument.value);
  if (dtype && info_of(*dtype).is_float && (!is_of_statistics || size_of(*dtype) > 2))
    return *dtype;
  const nb::str name(call_reader("float_dtype_name", argument, is_of_statistics));  // It refuses.
  return dtype_named(name.c_str());
}

bool is_list_or_tuple(nb::handle value) {
  return PyTuple_Check(value.ptr()) || PyList_Check(value.ptr());
}

DType dtype_named(std::string_view name) {
  for (const DType dtype : kDTypes) {
    if (to_string(dtype) == name) return dtype;
  }
  throw Error(ErrorCode::invalid_type, "normkit has no dtype named " + std::string(name));
}

Device device_named(std::string_view kind, int index) {
  if (kind == "cuda") return Device::cuda(index);
  return kind == "webgpu" ? Device::webgpu(index) : Device::cpu();
}

nb::object to_tuple(const Dims& dims) {
  nb::object tuple = checked(PyTuple_New(dims.size()));
  for (int i = 0; i < dims.size(); ++i) {
    set_item(tuple, i, checked(PyLong_FromLongLong(dims[i])));
  }
  return tuple;
}

void set_python_error(const Error& error) {
  PyErr_SetString(exception_class(error.code()), error.what());
}

nb::object checked(PyObject* new_reference) {
  if (new_reference == nullptr) throw nb::python_error();
  return nb::steal(new_reference);
}

std::string name_of_type(nb::handle value) {
  const nb::handle type = value.type();
  std::string name = nb::str(type.attr("__name__")).c_str();
  if (PyType_HasFeature(Py_TYPE(value.ptr()), Py_TPFLAGS_HEAPTYPE) != 0) return name;
  const std::string module = nb::str(type.attr("__module__")).c_str();
  return module == "builtins" ? name : module + "." + name;
}

nb::handle import_member(const char* module, const char* name) {
  return immortal(nb::module_::import_(module).attr(name));
}

nb::handle interned(const char* name) {
  return immortal(checked(PyUnicode_InternFromString(name)));
}

}  // namespace normkit::python
