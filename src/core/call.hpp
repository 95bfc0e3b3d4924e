// The checks that every tensor of a call must pass, whatever its role.
#pragma once

#include <array>
#include <string_view>

#include "core/fail.hpp"
#include "core/float_mode.hpp"
#include "core/layout.hpp"
#include "core/overlap.hpp"
#include "normkit/tensor.hpp"

namespace normkit {

/// A tensor as the caller gave it, under the name that messages use.
struct Argument {
  const char* name;
  void* data;
  DType dtype;
  const Dims* shape;
  const Dims* strides;
  Device device;
  bool is_output;

  template <class Void>
  Argument(const char* label, const BasicTensorView<Void>& view)
      : name(label),
        data(const_cast<void*>(view.data)),  // NOLINT(*-const-cast): inputs are only ever read.
        dtype(view.dtype),
        shape(&view.shape),
        strides(&view.strides),
        device(view.device),
        is_output(!std::is_const_v<Void>) {}

  [[nodiscard]] int rank() const { return shape->size(); }
  [[nodiscard]] Operand operand() const { return {.data = data, .dtype = dtype}; }

  /// 0 where the stride is never used, since nothing has then checked it.
  [[nodiscard]] Index stride(int axis) const { return (*shape)[axis] > 1 ? (*strides)[axis] : 0; }
};

constexpr bool is_float(DType dtype) { return dtype >= DType::float16 && dtype <= DType::float64; }

class Call {
 public:
  static constexpr int kMaxTensors = 16;

  /// `lead` sets the device, and is admitted first.
  Call(std::string_view operation, const Argument& lead);

  [[nodiscard]] std::string_view operation() const { return operation_; }
  [[nodiscard]] Device device() const { return device_; }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail(ErrorCode::invalid_value, operation_, parts...);
  }

  template <class... Parts>
  [[noreturn]] void refuse_dtype(const Argument& argument, const Parts&... expected) const {
    fail(ErrorCode::invalid_type, operation_, argument.name, " has dtype ", argument.dtype,
         ", but must be ", expected...);
  }

  void require_float(const Argument& argument) const {
    if (!is_float(argument.dtype)) refuse_dtype(argument, "float16, bfloat16, float32 or float64");
  }
  void require_statistics_output(const Argument& argument) const;
  void require_same_shape(const Argument& argument, const Argument& model) const;
  void require_non_negative(const char* name, double value) const;

  /// Checks the device and the memory of a tensor, and that no output shares elements with another
  /// tensor. But an output that `replaces` may be exactly the lead, or an earlier input that does.
  void admit(const Argument& argument, bool replaces = false);

  /// Admits a tensor that has the shape and dtype of `model`.
  void admit_like(const Argument& argument, const Argument& model, bool replaces = true);

  /// As `admit`, for an input that may be in host memory whatever the call's device.
  void admit_from_host(const Argument& argument);

  /// Checks that the caller's scratch memory is apart from every tensor.
  void admit_scratch(const void* scratch, std::size_t bytes) const;

  /// For a back end that knows its buffers.
  void require_within_buffers() const;

 private:
  struct Admitted {
    const char* name;
    DType dtype;
    bool is_output;
    bool is_replaceable;
    Footprint footprint;
  };

  bool measure(const Argument& argument, Footprint& footprint) const;
  void require_apart(const Admitted& a, const Admitted& b) const;

  DefaultFloatMode float_mode_;
  std::string_view operation_;
  const char* lead_name_;
  Device device_;
  int count_ = 0;
  std::array<Admitted, kMaxTensors> admitted_;
};

}  // namespace normkit
