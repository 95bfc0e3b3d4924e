// The DLPack exchange standard (https://dmlc.github.io/dlpack), in both directions.
#pragma once

#include <nanobind/ndarray.h>

#include <cstdint>
#include <memory>

#include "argument.hpp"

namespace normkit::python::dlpack {

using Tensor = nb::dlpack::dltensor;

struct Version {
  std::uint32_t major;
  std::uint32_t minor;
};

/// The table of C functions in an array type's `__dlpack_c_exchange_api__`. On failure they return
/// nonzero, with a Python exception set.
struct ExchangeApi {
  Version version;
  const ExchangeApi* older;
  void* unused[3];  ///< Functions that pass ownership.
  /// May be null.
  int (*describe)(void* array, Tensor* tensor);
  int (*current_stream)(std::int32_t device_type, std::int32_t device_index, void** stream);
};

/// The table of an array type, or null if it offers none that can describe an array.
const ExchangeApi* exchange_api(nb::handle array_type);

nb::dlpack::device to_dlpack(Device device);

MutableTensorView view_tensor(const Argument& array, const Tensor& tensor);

/// What a capsule holds, which is valid while it lives.
const Tensor& tensor_in(nb::handle capsule);

/// The view is valid while the capsule, which is left unconsumed, lives.
MutableTensorView view_capsule(const Argument& array, nb::handle capsule);

enum class Capsule { unversioned, versioned, versioned_copy };

/// A capsule of `view` that shares the ownership of `memory`.
nb::object make_capsule(const MutableTensorView& view, std::shared_ptr<Buffer> memory,
                        Capsule kind);

}  // namespace normkit::python::dlpack
