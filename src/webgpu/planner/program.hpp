// All that a shader's text depends on, which is thus the key of its pipeline.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "normkit/operators.hpp"
#include "webgpu/planner/uniforms.hpp"

namespace normkit::webgpu {

/// The element of a storage array. Each can stand in for those before it.
enum class Unit : std::uint8_t {
  quad,         ///< 16 bytes.
  word,         ///< 4 bytes.
  atomic_word,  ///< For writing parts of words.
};

struct Slot {
  Unit unit;
  bool is_writable;

  auto operator<=>(const Slot&) const = default;
};

/// What a shader is compiled for, of a neighbour's tensor: such constants as `scale_TYPE`.
struct Traits {
  std::optional<DType> dtype = std::nullopt;  ///< Without one, there are no constants.
  int form = 0;                               ///< How it lies, in the kernel's own terms.
  Activation activation = Activation::none;
  bool has_offset = false;

  // Here and in `Program`, not defaulted: Xcode 15 has no <=> for an optional or a vector.
  [[nodiscard]] auto key() const {
    return std::tuple(dtype ? static_cast<int>(*dtype) : -1, form, activation, has_offset);
  }
  auto operator<=>(const Traits& other) const { return key() <=> other.key(); }
  bool operator==(const Traits&) const = default;
};

/// The slot of an absent tensor that has no binding. It reads as zeros.
inline constexpr int kUnbound = -1;

/// How a kernel uses a tensor. The shader gets such functions as `x_word` and `set_y_quad`.
struct Access {
  Role role;
  Unit unit;
  bool writes = false;
  Traits traits = {};
  int slot = 0;

  auto operator<=>(const Access&) const = default;
};

using Constants = std::vector<std::pair<std::string_view, int>>;

struct Program {
  std::vector<std::string_view> files = {};  ///< In shaders/, without the extension.
  Constants constants = {};
  std::vector<Access> accesses = {};
  std::vector<Slot> slots = {};
  /// To spare buffers, so that one pipeline serves with and without them.
  bool binds_absent = true;

  [[nodiscard]] auto key() const {
    return std::tie(files, constants, accesses, slots, binds_absent);
  }
  bool operator<(const Program& other) const { return key() < other.key(); }

  /// WGSL, with the entry point `main`. Constants are declared, and also serve these directives:
  ///
  ///     #if NAME (or !NAME) ... #else ... #endif    A missing constant is 0.
  ///     #for i COUNT ... #end                       Repeats, with each number in place of $i.
  ///     #each name a b ... #end                     The same with each word.
  ///     #present name a b ... #end                  The same with each for which #if holds.
  ///
  /// For directives, the name of a tensor that it accesses is a constant too.
  /// Loops are unrolled here because the bounds that WGSL compilers add can stop drivers from doing
  /// so.
  [[nodiscard]] std::string source() const;
};

/// Unless it has that file already.
void add_file(Program& program, std::string_view file);

std::string_view name_of(Role role);

}  // namespace normkit::webgpu
