// All that a shader's text depends on, which is thus the key of its pipeline.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "webgpu/planner/uniforms.hpp"

namespace normkit::webgpu {

/// The element of a storage array. Each can stand in for those before it.
enum class Unit : std::uint8_t {
  quad,         ///< 16 bytes.
  word,         ///< 4 bytes.
  atomic_word,  ///< For writing halves of words.
};

struct Slot {
  Unit unit;
  bool is_writable;

  auto operator<=>(const Slot&) const = default;
};

/// How a kernel uses a tensor. The shader gets such functions as `x_word` and `set_y_quad`.
struct Access {
  Role role;
  Unit unit;
  bool writes = false;
  int slot = 0;

  auto operator<=>(const Access&) const = default;
};

using Constants = std::vector<std::pair<std::string_view, int>>;

struct Program {
  std::vector<std::string_view> files = {};  ///< In shaders/, without the extension.
  Constants constants = {};
  std::vector<Access> accesses = {};
  std::vector<Slot> slots = {};

  auto operator<=>(const Program&) const = default;

  /// WGSL, with the entry point `main`. Constants are declared, and also serve these directives:
  ///
  ///     #if NAME (or !NAME) ... #else ... #endif    A missing constant is 0.
  ///     #for i COUNT ... #end                       Repeats, with each number in place of $i.
  ///     #each name a b ... #end                     The same with each word.
  ///
  /// Loops are unrolled here because the bounds that WGSL compilers add can stop drivers from doing
  /// so.
  [[nodiscard]] std::string source() const;
};

std::string_view name_of(Role role);

}  // namespace normkit::webgpu
