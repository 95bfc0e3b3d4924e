#include "adapted_library.hpp"

#include <nanobind/stl/string.h>

#include <cstdint>

#include "dlpack.hpp"

namespace normkit::python {

AdaptedLibrary::AdaptedLibrary(const std::string& name)
    : name_(name),
      adapter_(immortal(nb::module_::import_(("normkit._libraries." + name).c_str()))),
      array_type_(immortal(adapter_.attr("ARRAY_TYPE"))),
      is_immutable_(nb::cast<bool>(adapter_.attr("IS_IMMUTABLE"))),
      must_wait_(nb::cast<bool>(adapter_.attr("MUST_WAIT"))) {}

bool AdaptedLibrary::has_type_of(nb::handle value) const {
  return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(array_type_.ptr())) != 0;
}

MutableTensorView AdaptedLibrary::view(const Argument& array, Scope& scope) {
  scope.owners.push_back(adapter_.attr("export")(array.subject(), array.value));
  return dlpack::view_capsule(array, scope.owners.back());
}

nb::object AdaptedLibrary::allocate(const Argument& first, const ResultLayout& layout,
                                    std::optional<void*> stream) {
  static_cast<void>(layout.bytes(first.operation));  // Each library words an overflow differently.
  const nb::object handle = stream ? checked(PyLong_FromVoidPtr(*stream)) : nb::none();
  return adapter_.attr("empty")(first.operation, first.value, to_tuple(layout.shape),
                                to_tuple(layout.strides), to_string(layout.dtype), handle);
}

void* AdaptedLibrary::current_stream(Device device) {
  const nb::object handle = adapter_.attr("current_stream")(device.index);
  return reinterpret_cast<void*>(nb::cast<std::uintptr_t>(handle));
}

bool AdaptedLibrary::has_float64() const { return nb::cast<bool>(adapter_.attr("has_float64")()); }

}  // namespace normkit::python
