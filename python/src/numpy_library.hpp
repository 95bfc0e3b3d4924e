// NumPy, through its C API.
#pragma once

#include "library.hpp"

namespace normkit::python {

/// Must be called before anything else here.
void import_numpy();

/// Whether this is a NumPy array or scalar.
bool is_numpy(nb::handle value);
bool is_numpy_dtype(nb::handle value);
Library& numpy_library();

/// The type of a NumPy array whose elements can be read where they lie; none for anything else.
std::optional<DType> readable_dtype(nb::handle value);

/// The `numpy.dtype` of a type. bfloat16 and fp8 need ml_dtypes.
nb::object numpy_dtype(DType dtype);

/// A view of an array that is described in NumPy's terms: a `numpy.dtype` and strides in bytes.
MutableTensorView view_numpy_layout(const Argument& array, void* data, nb::handle dtype,
                                    const Dims& shape, const Dims& byte_strides, Device device);

/// Copies between two layouts of the same shape and dtype in host memory.
void copy_elements(const MutableTensorView& to, const TensorView& from);

}  // namespace normkit::python
