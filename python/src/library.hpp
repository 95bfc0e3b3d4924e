// The array libraries: how to see their arrays, make new ones and find their streams.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "argument.hpp"

namespace normkit::python {

/// What a result should be. It is dense, and on the device of the call's first array.
struct ResultLayout {
  DType dtype;
  Dims shape;
  Dims strides;
  Device device;
  /// Whether it has the first array's dtype, shape and memory order.
  bool is_like_first = false;

  /// Throws if that exceeds the address space, as the result for a broadcast input may.
  [[nodiscard]] std::size_t bytes(const char* operation) const;
  /// Memory for it: at least one byte, so that even an empty array proves that its device exists.
  [[nodiscard]] Buffer allocate(const char* operation) const;
};

/// A layout with the dtype, shape and memory order of `x`.
ResultLayout layout_like(const TensorView& x);

/// What the libraries remember during one call.
struct Scope {
  /// Temporary objects that views depend on.
  std::vector<nb::object> owners{};
  /// Whether PyTorch is known to be neither tracing nor transforming this call.
  bool torch_is_eager = false;
  /// Whether the call's PyTorch tensors are known to take the direct route.
  bool torch_is_direct = false;
  /// The array that was last allocated, which needs fewer checks than a caller's.
  nb::handle new_result{};
};

class Library {
 public:
  Library() = default;
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  virtual ~Library() = default;

  /// A view of the array, without a copy. It is valid while the array and `scope` live.
  virtual MutableTensorView view(const Argument& array, Scope& scope) = 0;

  /// A new array of the same library as `first`. If `stream` is given, that one will write it.
  virtual nb::object allocate(const Argument& first, const ResultLayout& layout,
                              std::optional<void*> stream) = 0;

  /// Refuses an array that can't be an `out`.
  virtual void require_writable(const Argument& /*array*/) {}

  /// Called once an `out` has been written.
  virtual void mark_written(nb::handle /*array*/) {}

  virtual void* current_stream(Device /*device*/) { return nullptr; }

  /// Whether it can make a float64 array at present.
  [[nodiscard]] virtual bool has_float64() const { return true; }

  /// Whether `out=` is refused.
  [[nodiscard]] virtual bool is_immutable() const { return false; }

  /// Whether the library can't be told of pending CUDA work, so that a call has to wait for it.
  [[nodiscard]] virtual bool must_wait() const { return false; }
};

/// One of those in `normkit._libraries`, which is imported if need be.
Library& library_named(const std::string& name);

/// The library that an array belongs to; null for anything else.
Library* find_library(nb::handle value);
/// The same, but anything else is refused.
Library& library_of(const Argument& array);

}  // namespace normkit::python
