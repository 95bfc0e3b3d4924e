#include "onnx/attributes.hpp"

#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "onnx/listing.hpp"

namespace normkit::onnx {

Attributes::Attributes(std::string_view op_type, std::span<const Attribute> given)
    : op_type_(op_type), given_(given) {}

const Attribute::Value* Attributes::find(std::string_view name) {
  known_.push_back(name);
  const Attribute::Value* found = nullptr;
  for (const Attribute& attribute : given_) {
    if (attribute.name != name) continue;
    if (found != nullptr) {
      fail(ErrorCode::invalid_value, op_type_, "attribute ", name,
           " is repeated, but may be given only once");
    }
    found = &attribute.value;
  }
  return found;
}

void Attributes::refuse_type(std::string_view name, const Attribute::Value& value,
                             std::string_view expected) const {
  std::string received = "has another type";
  if (const auto* integer = std::get_if<std::int64_t>(&value)) {
    received = join("is the integer ", *integer);
  } else if (const auto* real = std::get_if<double>(&value)) {
    received = join("is the float ", *real);
  } else if (std::holds_alternative<std::vector<std::int64_t>>(value)) {
    received = "is a list of integers";
  }
  fail(ErrorCode::invalid_type, op_type_, "attribute ", name, " ", received, ", but must be ",
       expected);
}

std::int64_t Attributes::integer(std::string_view name, std::optional<std::int64_t> fallback) {
  if (const Attribute::Value* value = find(name)) {
    if (const auto* number = std::get_if<std::int64_t>(value)) return *number;
    refuse_type(name, *value, "an integer");
  }
  if (!fallback) {
    fail(ErrorCode::invalid_value, op_type_, "attribute ", name, " is missing, but is required");
  }
  return *fallback;
}

std::int64_t Attributes::count(std::string_view name) {
  const std::int64_t number = integer(name);
  if (number < 1) {
    fail(ErrorCode::invalid_value, op_type_, "attribute ", name, " is ", number,
         ", but must be at least 1");
  }
  return number;
}

bool Attributes::flag(std::string_view name, bool fallback) {
  const std::int64_t number = integer(name, fallback ? 1 : 0);
  if (number != 0 && number != 1) {
    fail(ErrorCode::invalid_value, op_type_, "attribute ", name, " is ", number,
         ", but must be 0 or 1");
  }
  return number == 1;
}

double Attributes::finite(std::string_view name, float fallback) {
  const Attribute::Value* value = find(name);
  if (value == nullptr) return fallback;
  // Python's `alpha=1` is stored as an integer, and JavaScript can't tell 1 from 1.0.
  if (const auto* whole = std::get_if<std::int64_t>(value)) return static_cast<double>(*whole);
  const auto* number = std::get_if<double>(value);
  if (number == nullptr) refuse_type(name, *value, "a float");
  if (!std::isfinite(*number)) {
    fail(ErrorCode::invalid_value, op_type_, "attribute ", name, " is ", *number,
         ", but must be finite");
  }
  return *number;
}

double Attributes::non_negative(std::string_view name, float fallback) {
  const double number = finite(name, fallback);
  if (number < 0) {
    fail(ErrorCode::invalid_value, op_type_, "attribute ", name, " is ", number,
         ", but must be at least 0");
  }
  return number;
}

Dims Attributes::integers(std::string_view name, const Dims& fallback) {
  const Attribute::Value* value = find(name);
  if (value == nullptr) return fallback;
  const auto* numbers = std::get_if<std::vector<std::int64_t>>(value);
  if (numbers == nullptr) refuse_type(name, *value, "a list of integers");
  return Dims(*numbers, op_type_, join("attribute ", name));
}

DType Attributes::stash_type() {
  const std::int64_t code = integer("stash_type", 1);
  if (code == 1) return DType::float32;
  if (code == 10) return DType::float16;
  if (code == 11) return DType::float64;
  if (code == 16) return DType::bfloat16;
  fail(ErrorCode::invalid_value, op_type_, "attribute stash_type is ", code,
       ", but must be 1 (FLOAT), 10 (FLOAT16), 11 (DOUBLE) or 16 (BFLOAT16)");
}

void Attributes::refuse_unknown(int opset) const {
  for (const Attribute& attribute : given_) {
    if (std::find(known_.begin(), known_.end(), attribute.name) != known_.end()) continue;
    fail(ErrorCode::invalid_value, op_type_, "attribute ", attribute.name, " is unknown; at opset ",
         opset, " the operator has only ", listing(known_));
  }
}

}  // namespace normkit::onnx
