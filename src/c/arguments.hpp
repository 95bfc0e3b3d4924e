// Turns a C call's arguments into C++ ones. It checks only what the C++ types can't express: null
// pointers, struct sizes and counts.
#pragma once

#include <cstddef>
#include <cstdint>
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

  template <class T>
  T* require(const char* name, T* pointer) const {
    if (pointer == nullptr) refuse(name, " is null, but is required");
    return pointer;
  }

  [[noreturn]] void refuse(const char* name, const std::string& complaint) const;

 private:
  [[nodiscard]] std::size_t struct_size(const char* name, const void* given) const;
  void read_bytes(const char* name, const void* given, void* known, std::size_t known_size) const;
  void write_bytes(const char* name, void* target, const void* known, std::size_t known_size) const;

  const char* operation_;
};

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
