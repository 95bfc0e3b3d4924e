// What the planners of all problems share: adding a dispatch to a plan.
#pragma once

#include "webgpu/planner/shape.hpp"

namespace normkit::webgpu {

/// GCC 12 sees an overflow in `insert`.
template <class Value>
void append(std::vector<Value>& list, std::initializer_list<std::type_identity_t<Value>> more) {
  for (const Value& value : more) list.push_back(value);
}

/// A number of any size, as the shaders' `Wide`.
struct Wide {
  float mantissa;
  std::int32_t exponent;
};
Wide to_wide(double value);

/// In two parts, as what it is added to may cancel the first.
Offset to_offset(double offset);

/// The unit in which a kernel writes single elements.
inline Unit unit_for_elements(DType dtype) {
  return size_of(dtype) < kWordBytes ? Unit::atomic_word : Unit::word;
}

struct Launch {
  Label label = {};
  Program program;  ///< Without the files and constants that every kernel has.
  DType dtype = DType::float32;
  std::optional<DType> y_dtype = std::nullopt;  ///< If it may differ from `dtype`, which is x's.
  Index workgroup = 0;
  Index workgroups = 0;
  Uniforms uniforms = {};  ///< Without those that follow from the shape.
};

/// Makes an activation's code part of the launch's shader.
void include_activation(const Epilogue& form, Launch& launch);

/// Has the launch read x_scale, the scale or the shift, which lies as `layout` says.
void add_operand(const Shape& shape, Role role, const Epilogue& form, Unit unit, int layout,
                 Launch& launch);

class Builder {
 public:
  explicit Builder(const Target& target) : target_(target) {}

  [[nodiscard]] const Capabilities& capabilities() const { return target_.capabilities; }

  /// The shape fits the bindings.
  Dispatch& add(const Shape& shape, Launch launch);

  /// y = addend + residual, each times its factor, for a shape of any size. An x_scale, of the
  /// form `of_x_scale`, takes the factors' place.
  void add_elementwise(Shape shape, const std::array<double, 2>& factors = {1, 1},
                       const Epilogue& of_x_scale = {});

  /// Later steps may use the same bytes again.
  void require_scratch(Index bytes) {
    schedule_.workspace_bytes = std::max(schedule_.workspace_bytes, bytes);
  }

  Schedule finish() { return std::move(schedule_); }

 private:
  const Target& target_;
  Schedule schedule_;
};

}  // namespace normkit::webgpu
