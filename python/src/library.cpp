#include "library.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>

#include "adapted_library.hpp"
#include "array.hpp"
#include "gil.hpp"
#include "numpy_library.hpp"

namespace normkit::python {
namespace {

// Never shrinks, so references to its libraries stay valid.
std::vector<std::unique_ptr<AdaptedLibrary>> loaded_libraries;

}  // namespace

std::size_t ResultLayout::bytes(const char* operation) const {
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return 0;
  constexpr std::int64_t kMost = std::numeric_limits<std::ptrdiff_t>::max();
  constexpr std::int64_t kSafeFactor = std::int64_t{1}
                                       << (std::bit_width<std::uint64_t>(kMost) / 2);
  auto total = static_cast<std::int64_t>(size_of(dtype));
  for (const std::int64_t length : shape) {
    // A division would show in a small call.
    if (std::max(total, length) >= kSafeFactor && total > kMost / length) {
      throw Error(ErrorCode::out_of_memory, std::string(operation) + ": a result of shape " +
                                                to_string(shape) + " exceeds the address space");
    }
    total *= length;
  }
  return static_cast<std::size_t>(total);
}

Buffer ResultLayout::allocate(const char* operation) const {
  const std::size_t size = std::max<std::size_t>(bytes(operation), 1);
  try {
    // WebGPU may open its device first, or wait for another thread's call.
    std::optional<ReleasedGil> released;
    if (device.kind == DeviceKind::webgpu) released.emplace();
    return Buffer(size, device);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory) throw;
    // WebGPU's reason may be a limit of the device, which freeing memory wouldn't lift.
    const std::string reason =
        device.kind == DeviceKind::webgpu ? std::string(" (") + error.what() + ")" : "";
    throw Error(error.code(), std::string(operation) + ": no memory on " + to_string(device) +
                                  " for a result of " + std::to_string(size) + " bytes" + reason);
  }
}

ResultLayout layout_like(const TensorView& x) {
  return {.dtype = x.dtype,
          .shape = x.shape,
          .strides = dense_strides_like(x),
          .device = x.device,
          .is_like_first = true};
}

Library& library_named(const std::string& name) {
  for (const auto& library : loaded_libraries) {
    if (library->name() == name) return *library;
  }
  if (name == "torch") return *loaded_libraries.emplace_back(load_torch_library());
  if (name == "cupy") return *loaded_libraries.emplace_back(load_cupy_library());
  return *loaded_libraries.emplace_back(std::make_unique<AdaptedLibrary>(name));
}

Library* find_library(nb::handle value) {
  if (is_numpy(value)) return &numpy_library();
  for (const auto& library : loaded_libraries) {
    if (library->has_type_of(value)) return library.get();
  }
  if (is_normkit_array(value)) return &array_library();
  const nb::object name = nb::module_::import_("normkit._libraries").attr("library_name")(value);
  return name.is_none() ? nullptr : &library_named(nb::str(name).c_str());
}

Library& library_of(const Argument& array) {
  Library* const library = find_library(array.value);
  if (library == nullptr) {
    array.refuse(ErrorCode::invalid_type,
                 "has type " + name_of_type(array.value) +
                     ", but must be a NumPy, PyTorch, CuPy, JAX or normkit array");
  }
  return *library;
}

}  // namespace normkit::python
