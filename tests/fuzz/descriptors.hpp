// The C interface's structs and arrays for a trial, each in a heap block of exactly its size.
#pragma once

#include <cstddef>
#include <cstdint>

#include "normkit/normkit.h"
#include "trial.hpp"

namespace normkit::fuzz {

/// What a tensor is to x, which settles its shape and dtype.
enum class Role { like_x, like_y, parameter, statistic, saved };

class Descriptors {
 public:
  explicit Descriptors(Trial& trial) : trial_(trial) {}

  /// Each of these settles the shapes of the parameters and statistics that are drawn after it.
  template <class Options>
  void draw_axes(Options& options, bool is_last) {
    const Dims axes = is_last ? Dims{-1} : trial_.axes();
    use_axes(axes);
    options.axes = array(axes);
    options.axis_count = axis_count(axes);
  }
  void use_channels(const Dims& statistics);
  /// The `dtype` option, which settles the type of y and dy.
  normkit_dtype draw_dtype();

  const normkit_tensor* input(Role role = Role::like_x) { return required(role, false); }
  const normkit_tensor* output(Role role = Role::like_x) { return required(role, true); }
  const normkit_tensor* y() { return has_y_ ? output(Role::like_y) : nullptr; }
  void leave_out_y() { has_y_ = false; }
  const normkit_tensor* optional_input(Role role) { return optional(role, false); }
  const normkit_tensor* optional_output(Role role) { return optional(role, true); }
  /// The length of `shape` on each axis, or 1, and sometimes without the first axes.
  Dims broadcast_shape(const Dims& shape);
  const normkit_tensor* tensor(const Dims& shape, DType dtype, bool is_output) {
    return describe(trial_.tensor(shape, dtype, is_output));
  }
  const normkit_tensor* describe(const Tensor& tensor);

  /// Mostly as it is; otherwise null, or as another release or a careless program would pass it.
  template <class Struct>
  const Struct* pass(const Struct& value) {
    return static_cast<const Struct*>(pass_bytes(&value, sizeof value));
  }

 private:
  void use_axes(const Dims& axes);
  std::size_t axis_count(const Dims& axes);
  const std::int64_t* array(const Dims& values);
  const normkit_tensor* required(Role role, bool is_output);
  const normkit_tensor* optional(Role role, bool is_output);
  const void* pass_bytes(const void* value, std::size_t size);

  Trial& trial_;
  DType y_dtype_ = trial_.dtype;
  bool has_y_ = true;
  Dims parameter_shape_;
  Dims statistic_shape_;
};

}  // namespace normkit::fuzz
