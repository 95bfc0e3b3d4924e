// Turns a C call's arguments into C++ ones. It checks only what the C++ types can't express: null
// pointers, struct sizes and counts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "c/status.hpp"
#include "normkit/context.hpp"
#include "normkit/normkit.h"
#include "normkit/tensor.hpp"

namespace normkit::c {

class Arguments {
 public:
  explicit Arguments(const char* operation) : operation_(operation) {}

  [[nodiscard]] MutableTensorView tensor(const char* name, const normkit_tensor* given) const;
  [[nodiscard]] Dims axes(const std::int64_t* values, std::size_t count, const Dims& if_null) const;
  [[nodiscard]] Context context(const normkit_context* given) const;

  /// Each has a name, a known type and, unless it is an empty list, a value.
  [[nodiscard]] std::span<const normkit_argument> named(const char* name,
                                                        const normkit_argument* given,
                                                        std::size_t count) const;

  template <class T>
  [[nodiscard]] std::span<const T> list(const char* name, const T* given, std::size_t count) const {
    if (count > kMaxListLength) {
      refuse(name, " has " + std::to_string(count) + " entries, but may have at most " +
                       std::to_string(kMaxListLength));
    }
    return {count == 0 ? given : require(name, given), count};
  }

  /// `defaults`, overlaid with as much as the caller's version of the struct has.
  template <class Struct>
  [[nodiscard]] Struct read(const char* name, const Struct* given, Struct defaults) const {
    if (given != nullptr) read_bytes(name, given, &defaults, sizeof defaults);
    return defaults;
  }

  /// Fills in the caller's version of the struct.
  template <class Struct>
  void write(const char* name, Struct* target, const Struct& value) const {
    write_bytes(name, require(name, target), &value, sizeof value);
  }

  void write_layout(normkit_layout* target, const MutableTensorView& result) const;

  /// Makes the caller's version of a struct, `size` bytes long, from the library's.
  void initialize(void* target, std::size_t size, const void* known, std::size_t known_size) const;

  template <class T>
  T* require(const char* name, T* pointer) const {
    if (pointer == nullptr) refuse(name, " is null, but is required");
    return pointer;
  }

  [[noreturn]] void refuse(const char* name, const std::string& complaint) const;

 private:
  // A larger count is taken for one that was never initialized.
  static constexpr std::size_t kMaxListLength = 1024;

  [[nodiscard]] std::size_t struct_size(const char* name, const void* given) const;
  void read_bytes(const char* name, const void* given, void* known, std::size_t known_size) const;
  void write_bytes(const char* name, void* target, const void* known, std::size_t known_size) const;

  const char* operation_;
};

inline Device device_of(normkit_device_kind kind, std::int32_t index) {
  return {.kind = static_cast<DeviceKind>(kind), .index = index};
}

/// The body of a C function: gives `body` its `Arguments`, and turns what it throws into a status.
template <class Body>
normkit_status enter(const char* operation, const Body& body) noexcept {
  try {
    body(Arguments(operation));
    return NORMKIT_OK;
  } catch (...) {
    return status_of_current_exception(operation);
  }
}

}  // namespace normkit::c
