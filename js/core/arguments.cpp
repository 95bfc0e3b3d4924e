#include "arguments.hpp"

#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "onnx/listing.hpp"

namespace normkit::js {

using Kind = Value::Kind;

bool is_integer(double number) {
  return std::abs(number) <= 0x1p53 && number == std::trunc(number);
}

Arguments::Arguments(std::string_view operation, Reader& request, Reader& places,
                     const Arena& arena)
    : operation_(operation), arena_(arena) {
  while (!request.is_done()) {
    Value& value = values_.emplace_back();
    value.name = request.text();
    value.kind = static_cast<Kind>(static_cast<int>(request.number()));
    if (value.kind == Kind::text || value.kind == Kind::other) {
      value.text = request.text();
    } else {
      value.numbers = request.list();
    }
    if (value.kind == Kind::tensor)
      value.place = {static_cast<int>(places.number()), static_cast<Index>(places.number())};
  }
}

const Value* Arguments::find(std::string_view name) {
  if (std::ranges::find(known_, name) == known_.end()) known_.emplace_back(name);
  const auto found = std::ranges::find(values_, name, &Value::name);
  return found == values_.end() ? nullptr : &*found;
}

const Value& Arguments::require(std::string_view name) {
  const Value* const value = find(name);
  if (value == nullptr)
    fail(ErrorCode::invalid_type, operation_, name, " is missing, but is required");
  return *value;
}

bool Arguments::has_group(std::string_view name, std::string_view fields) {
  const Value* const value = find(name);
  if (value != nullptr && value->kind != Kind::group)
    refuse_type(*value, join("an object, such as { ", fields, " }"));
  return value != nullptr;
}

void Arguments::refuse_type(const Value& value, std::string_view expected) const {
  const std::string received = value.kind == Kind::number   ? join(value.numbers[0])
                               : value.kind == Kind::text   ? join("'", value.text, "'")
                               : value.kind == Kind::flag   ? "a boolean"
                               : value.kind == Kind::list   ? "an array"
                               : value.kind == Kind::tensor ? "a tensor"
                               : value.kind == Kind::group  ? "an object"
                                                            : value.text;
  fail(ErrorCode::invalid_type, operation_, value.name, " is ", received, ", but must be ",
       expected);
}

void Arguments::refuse_unknown() const {
  for (const Value& value : values_) {
    if (std::ranges::find(known_, value.name) != known_.end()) continue;
    fail(ErrorCode::invalid_type, operation_, "the option ", value.name,
         " is unknown; there are only ",
         onnx::listing(std::vector(known_.begin() + 1, known_.end())));
  }
}

std::int64_t Arguments::integer(const Value& value) const {
  if (value.kind != Kind::number || !is_integer(value.numbers[0])) refuse_type(value, "an integer");
  return static_cast<std::int64_t>(value.numbers[0]);
}

Dims Arguments::integers(const std::string& name, std::span<const double> numbers) const {
  std::vector<std::int64_t> whole;
  for (const double number : numbers) {
    if (!is_integer(number))
      fail(ErrorCode::invalid_type, operation_, name, " holds ", number,
           ", but must hold integers");
    whole.push_back(static_cast<std::int64_t>(number));
  }
  return Dims(whole, operation_, name);
}

void Arguments::read(std::string_view name, double& to) {
  const Value* const value = find(name);
  if (value == nullptr) return;
  if (value->kind != Kind::number) refuse_type(*value, "a number");
  to = value->numbers[0];
}

void Arguments::read(std::string_view name, std::int64_t& to) {
  if (const Value* const value = find(name)) to = integer(*value);
}

void Arguments::read(std::string_view name, bool& to) {
  const Value* const value = find(name);
  if (value == nullptr) return;
  if (value->kind != Kind::flag) refuse_type(*value, "true or false");
  to = value->numbers[0] != 0;
}

void Arguments::read(std::string_view name, Dims& axes) {
  const Value* const value = find(name);
  if (value == nullptr) return;
  if (value->kind != Kind::number && value->kind != Kind::list)
    refuse_type(*value, "an integer or an array of them");
  axes = integers(value->name, value->numbers);
}

std::optional<int> Arguments::choice(std::string_view name,
                                     std::span<const std::string_view> choices) {
  const Value* const value = find(name);
  if (value == nullptr) return std::nullopt;
  std::string expected;
  for (const std::string_view each : choices) {
    if (each.empty()) continue;
    expected += join(expected.empty() ? "'" : each == choices.back() ? " or '" : ", '", each, "'");
  }
  if (value->kind != Kind::text) refuse_type(*value, expected);
  const auto found = std::ranges::find(choices, value->text);
  if (found == choices.end() || found->empty()) {
    fail(ErrorCode::invalid_value, operation_, name, " is '", value->text, "', but must be ",
         expected);
  }
  return static_cast<int>(found - choices.begin());
}

MutableTensorView Arguments::tensor(const Value& value) const {
  if (value.kind != Kind::tensor) refuse_type(value, "a tensor, such as { data, shape }");
  Reader fields(value.numbers);
  const auto dtype = static_cast<DType>(static_cast<int>(fields.number()));
  const double bytes = fields.number();
  const double offset = fields.number();
  const bool fills_it = fields.number() != 0;
  const Dims shape = integers(join(value.name, "'s shape"), fields.list());
  const Dims strides = fields.is_done() ? row_major_strides(shape)
                                        : integers(join(value.name, "'s strides"), fields.list());
  if (!is_integer(offset) || offset < 0 || offset > bytes) {
    fail(ErrorCode::invalid_value, operation_, value.name, " has byteOffset ", offset,
         ", but must have a whole one from 0 to ", bytes);
  }
  if (strides.size() != shape.size()) {
    fail(ErrorCode::invalid_value, operation_, value.name, " has strides ", strides,
         ", but its shape ", shape, " needs ", shape.size(), " of them");
  }

  const auto element = static_cast<double>(size_of(dtype));
  if (static_cast<Index>(offset) % static_cast<Index>(element) != 0) {
    fail(ErrorCode::invalid_value, operation_, value.name, " has byteOffset ", offset, ", but ",
         dtype, " needs a multiple of ", element);
  }
  double count = 1;
  double begin = offset;
  double end = offset + element;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 0) {
      fail(ErrorCode::invalid_value, operation_, value.name, " has shape ", shape,
           ", but every length must be at least 0");
    }
    count *= static_cast<double>(shape[axis]);
    const double reach = static_cast<double>(shape[axis] - 1) * static_cast<double>(strides[axis]);
    (reach < 0 ? begin : end) += reach * element;
  }
  if (fills_it && count * element != bytes) {
    fail(ErrorCode::invalid_value, operation_, value.name, " has ", bytes / element,
         " elements, but its shape ", shape, " needs ", count);
  }
  if (count > 0 && (begin < 0 || end > bytes)) {
    fail(ErrorCode::invalid_value, operation_, value.name, " has shape ", shape, " and strides ",
         strides, " from byte ", offset, ", but must stay within its ", bytes, " bytes");
  }
  const auto address = arena_.entries()[value.place.buffer].address +
                       static_cast<std::uintptr_t>(value.place.offset + static_cast<Index>(offset));
  // NOLINTNEXTLINE(*-no-int-to-ptr)
  return {reinterpret_cast<void*>(address), dtype, shape, strides, arena_.device()};
}

}  // namespace normkit::js
