#include "numpy_library.hpp"

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#define NPY_TARGET_VERSION NPY_1_23_API_VERSION
#include <numpy/arrayobject.h>

#include <array>
#include <bit>
#include <cstdint>
#include <memory>

namespace normkit::python {
namespace {

// Below this, NumPy's allocator reuses memory that has been touched already.
constexpr std::size_t kPooledResultBytes = std::size_t{128} << 10;

PyArrayObject* as_array(nb::handle value) { return reinterpret_cast<PyArrayObject*>(value.ptr()); }

// Those of ml_dtypes, by `DType`. Each is remembered from the first array that has it, so that the
// package needn't be imported to find it.
std::array<nb::handle, kDTypeTable.size()> added_dtypes;

std::optional<DType> known_type(PyArray_Descr* description) {
  const int number = description->type_num;
  if (number == NPY_FLOAT32) return DType::float32;
  if (number == NPY_FLOAT64) return DType::float64;
  if (number == NPY_FLOAT16) return DType::float16;
  if (number == NPY_INT32 || number == NPY_INT) return DType::int32;
  if (number == NPY_INT64 || number == NPY_LONGLONG) return DType::int64;
  if (number == NPY_INT8) return DType::int8;
  if (!PyTypeNum_ISUSERDEF(number)) return std::nullopt;
  for (const DType dtype : kDTypes) {
    const nb::handle added = added_dtypes[static_cast<std::size_t>(dtype)];
    if (added.is_valid() && reinterpret_cast<PyArray_Descr*>(added.ptr())->type_num == number) {
      return dtype;
    }
  }
  const nb::str name(nb::handle(description->typeobj).attr("__name__"));
  for (const DType dtype : kDTypes) {
    if (info_of(dtype).name != name.c_str()) continue;
    nb::handle& remembered = added_dtypes[static_cast<std::size_t>(dtype)];
    if (!remembered.is_valid())
      remembered = immortal(nb::borrow(reinterpret_cast<PyObject*>(description)));
    return dtype;
  }
  return std::nullopt;
}

DType element_type(const Argument& array, nb::handle dtype) {
  auto* description = reinterpret_cast<PyArray_Descr*>(dtype.ptr());
  if (!PyArray_ISNBO(description->byteorder)) {
    array.refuse(ErrorCode::invalid_type,
                 std::string("has the byte-swapped dtype ") + nb::str(dtype).c_str() +
                     ", but must be in native order; use astype(dtype.newbyteorder('='))");
  }
  const std::optional<DType> known = known_type(description);
  if (!known) array.refuse_dtype(nb::str(dtype).c_str());
  return *known;
}

nb::object builtin_dtype(int type_number) {
  return checked(reinterpret_cast<PyObject*>(PyArray_DescrFromType(type_number)));
}

// With null `data`, NumPy allocates the memory.
nb::object make_array(nb::object dtype, std::size_t element_bytes, const Dims& shape,
                      const Dims& strides, void* data) {
  std::array<npy_intp, kMaxRank> lengths;
  std::array<npy_intp, kMaxRank> byte_strides;
  for (int i = 0; i < shape.size(); ++i) {
    lengths[i] = shape[i];
    byte_strides[i] = strides[i] * static_cast<npy_intp>(element_bytes);
  }
  return checked(PyArray_NewFromDescr(
      &PyArray_Type, reinterpret_cast<PyArray_Descr*>(dtype.release().ptr()), shape.size(),
      lengths.data(), byte_strides.data(), data, data ? NPY_ARRAY_WRITEABLE : 0, nullptr));
}

// Unsigned integers stand in for the elements, so that bfloat16 needs no ml_dtypes.
nb::object wrap_bits(const TensorView& view) {
  const std::size_t bytes = size_of(view.dtype);
  constexpr std::array kUnsigned = {NPY_UINT8, NPY_UINT16, NPY_UINT32, NPY_UINT64};
  const int type_number = kUnsigned.at(std::countr_zero(bytes));
  return make_array(builtin_dtype(type_number), bytes, view.shape, view.strides,
                    const_cast<void*>(view.data));
}

void refuse_masked(const Argument& array) {
  if (nb::isinstance(array.value, nb::module_::import_("numpy.ma").attr("MaskedArray"))) {
    array.refuse(ErrorCode::invalid_type,
                 "is a masked array, whose mask would be ignored; pass its filled() or its data");
  }
}

class NumpyLibrary final : public Library {
 public:
  MutableTensorView view(const Argument& array, Scope& scope) override {
    PyArrayObject* source = as_array(array.value);
    if (!PyArray_CheckExact(array.value.ptr())) {
      if (PyArray_Check(array.value.ptr())) {
        refuse_masked(array);
      } else {
        scope.owners.push_back(checked(PyArray_FromScalar(array.value.ptr(), nullptr)));
        source = as_array(scope.owners.back());
      }
    }
    Dims shape;
    Dims byte_strides;
    append_dims(array, PyArray_DIMS(source), PyArray_NDIM(source), shape);
    append_dims(array, PyArray_STRIDES(source), PyArray_NDIM(source), byte_strides);
    return view_numpy_layout(array, PyArray_DATA(source),
                             reinterpret_cast<PyObject*>(PyArray_DESCR(source)), shape,
                             byte_strides, Device::cpu());
  }

  nb::object allocate(const Argument& first, const ResultLayout& layout,
                      std::optional<void*> /*stream*/) override {
    const auto make_at = [&](void* data) {
      return make_array(numpy_dtype(layout.dtype), size_of(layout.dtype), layout.shape,
                        layout.strides, data);
    };
    if (layout.bytes(first.operation) < kPooledResultBytes) return make_at(nullptr);

    auto buffer = std::make_unique<Buffer>(layout.allocate(first.operation));
    nb::capsule owner(buffer.get(), "normkit.Buffer",
                      [](void* owned) noexcept { delete static_cast<Buffer*>(owned); });
    nb::object result = make_at(buffer.release()->data());
    if (PyArray_SetBaseObject(as_array(result), owner.release().ptr()) != 0) {
      throw nb::python_error();
    }
    return result;
  }

  void require_writable(const Argument& array) override {
    if (!PyArray_Check(array.value.ptr())) {
      array.refuse(ErrorCode::invalid_type, "is a NumPy scalar, but must be an array");
    }
    if (!PyArray_ISWRITEABLE(as_array(array.value))) {
      array.refuse(ErrorCode::invalid_value, "is read-only, but must be writable");
    }
  }
};

}  // namespace

void import_numpy() {
  if (PyArray_ImportNumPyAPI() != 0) throw nb::python_error();
}

bool is_numpy(nb::handle value) {
  return PyArray_Check(value.ptr()) || PyArray_IsScalar(value.ptr(), Generic);
}

bool is_numpy_dtype(nb::handle value) { return PyArray_DescrCheck(value.ptr()); }

std::optional<DType> readable_dtype(nb::handle value) {
  if (!PyArray_Check(value.ptr()) || !PyArray_ISBEHAVED_RO(as_array(value))) return std::nullopt;
  return known_type(PyArray_DESCR(as_array(value)));
}

Library& numpy_library() {
  static NumpyLibrary library;
  return library;
}

nb::object numpy_dtype(DType dtype) {
  switch (dtype) {
    case DType::float16:
      return builtin_dtype(NPY_FLOAT16);
    case DType::float32:
      return builtin_dtype(NPY_FLOAT32);
    case DType::float64:
      return builtin_dtype(NPY_FLOAT64);
    case DType::int32:
      return builtin_dtype(NPY_INT32);
    case DType::int64:
      return builtin_dtype(NPY_INT64);
    case DType::int8:
      return builtin_dtype(NPY_INT8);
    default:
      break;
  }
  nb::handle& added = added_dtypes[static_cast<std::size_t>(dtype)];
  if (!added.is_valid()) {
    added = immortal(
        nb::module_::import_("normkit._arguments").attr("numpy_dtype")(to_string(dtype).c_str()));
  }
  return nb::borrow(added);
}

MutableTensorView view_numpy_layout(const Argument& array, void* data, nb::handle dtype,
                                    const Dims& shape, const Dims& byte_strides, Device device) {
  MutableTensorView view;
  view.data = data;
  view.dtype = element_type(array, dtype);
  view.device = device;

  const std::size_t element_bytes = size_of(view.dtype);
  const int shift = std::countr_zero(element_bytes);
  auto used_bits = reinterpret_cast<std::uintptr_t>(data);
  bool is_empty = false;
  for (int i = 0; i < shape.size(); ++i) {
    // NumPy leaves the stride of a single element arbitrary.
    if (shape[i] > 1) used_bits |= static_cast<std::uintptr_t>(byte_strides[i]);
    is_empty |= shape[i] == 0;
    view.shape.push_back(shape[i]);
    view.strides.push_back(byte_strides[i] >> shift);
  }
  if ((used_bits & (element_bytes - 1)) == 0) return view;
  if (!is_empty) {
    array.refuse(ErrorCode::invalid_value, "is misaligned: its address and its strides " +
                                               to_string(byte_strides) + " must be multiples of " +
                                               std::to_string(element_bytes) +
                                               " bytes; pass a copy()");
  }
  view.data = nullptr;
  return view;
}

void copy_elements(const MutableTensorView& to, const TensorView& from) {
  if (PyArray_CopyInto(as_array(wrap_bits(to)), as_array(wrap_bits(from))) != 0) {
    throw nb::python_error();
  }
}

}  // namespace normkit::python
