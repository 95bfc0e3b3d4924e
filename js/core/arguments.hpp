// A call's arguments by name. TypeScript hands over whatever it was given, to be judged here.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "arena.hpp"
#include "words.hpp"

namespace normkit::js {

struct Value {
  /// The fields of a group follow it, under such names as "rope.cos".
  enum class Kind : std::uint8_t { number, flag, text, list, tensor, other, group };

  std::string name;
  Kind kind;
  /// A string's contents, or else what to call the value in a message.
  std::string text = {};
  /// One number or flag, a list, or the fields of a tensor.
  std::span<const double> numbers = {};
  /// Where the memory of a tensor starts.
  Position place = {};
};

class Arguments {
 public:
  /// `places` has a `Value::place` for each tensor.
  Arguments(std::string_view operation, Reader& request, Reader& places, const Arena& arena);

  [[nodiscard]] const std::vector<Value>& all() const { return values_; }

  /// Null if it was not given.
  const Value* find(std::string_view name);
  const Value& require(std::string_view name);

  /// Whether it was given. `fields` tells what it should hold, if it is no group.
  bool has_group(std::string_view name, std::string_view fields);

  // These leave `to` as it is if the argument was not given.
  void read(std::string_view name, double& to);
  void read(std::string_view name, std::int64_t& to);
  void read(std::string_view name, bool& to);
  void read(std::string_view name, Dims& axes);
  /// The position of a string among `choices`, of which an empty one is never named.
  std::optional<int> choice(std::string_view name, std::span<const std::string_view> choices);

  [[nodiscard]] std::int64_t integer(const Value& value) const;
  [[nodiscard]] Dims integers(const std::string& name, std::span<const double> numbers) const;
  /// Refuses a tensor that leaves its memory or is misaligned.
  [[nodiscard]] MutableTensorView tensor(const Value& value) const;

  /// Once every argument that the operator has was asked for.
  void refuse_unknown() const;
  [[noreturn]] void refuse_type(const Value& value, std::string_view expected) const;

 private:
  std::string_view operation_;
  const Arena& arena_;
  std::vector<Value> values_;
  std::vector<std::string> known_;
};

/// Whether a double holds it exactly, and an int64 too.
bool is_integer(double number);

}  // namespace normkit::js
