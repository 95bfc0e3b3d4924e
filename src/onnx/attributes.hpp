// Reads a node's attributes, and refuses those that its operator has no use for.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "normkit/onnx.hpp"

namespace normkit::onnx {

/// Defaults are floats, as ONNX stores them, so that spelling one out changes no bit of a result.
class Attributes {
 public:
  Attributes(std::string_view op_type, std::span<const Attribute> given);

  /// Without a `fallback` the attribute is required.
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> fallback = std::nullopt);
  /// A required integer of at least 1.
  std::int64_t count(std::string_view name);
  bool flag(std::string_view name, bool fallback);
  double finite(std::string_view name, float fallback);
  double non_negative(std::string_view name, float fallback);
  Dims integers(std::string_view name, const Dims& fallback);

  double epsilon() { return non_negative("epsilon", 1e-5F); }
  DType stash_type();

  /// Refuses any attribute that nothing has asked for.
  void refuse_unknown(int opset) const;

 private:
  const Attribute::Value* find(std::string_view name);
  [[noreturn]] void refuse_type(std::string_view name, const Attribute::Value& value,
                                std::string_view expected) const;

  std::string_view op_type_;
  std::span<const Attribute> given_;
  std::vector<std::string_view> known_;
};

}  // namespace normkit::onnx
