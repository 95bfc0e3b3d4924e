// The checks that every tensor of a call must pass, whatever its role.
#pragma once

#include <array>
#include <new>
#include <string_view>

#include "core/backend.hpp"
#include "core/fail.hpp"
#include "core/float_mode.hpp"
#include "core/layout.hpp"
#include "normkit/table.hpp"
#include "ops/overlap.hpp"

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

  Argument(const Parameter& parameter, const Arguments& arguments)
      : name(parameter.name),
        data(arguments[parameter.role].data),
        dtype(arguments[parameter.role].dtype),
        shape(arguments[parameter.role].shape),
        strides(arguments[parameter.role].strides),
        device(arguments[parameter.role].device()),
        is_output(parameter.is_output()) {}

  [[nodiscard]] int rank() const { return shape->size(); }
  [[nodiscard]] Operand operand() const { return {.data = data, .dtype = dtype}; }

  /// 0 where the stride is never used, since nothing has then checked it.
  [[nodiscard]] Index stride(int axis) const { return (*shape)[axis] > 1 ? (*strides)[axis] : 0; }
};

constexpr bool is_float(DType dtype) { return info_of(dtype).is_float; }

class Call {
 public:
  /// `lead` sets the device, and is admitted first.
  Call(std::string_view operation, const Argument& lead);

  [[nodiscard]] std::string_view operation() const { return operation_; }
  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] const Backend& backend() const { return *backend_; }
  [[nodiscard]] const Support& support() const { return *support_; }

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

  /// Lowers the call, by `lower(plan)`, and does with its plan what the context asks. Every tensor
  /// is admitted by the time that `lower` asks for a temporary.
  template <class Lower>
  void carry_out(const Context& context, const Lower& lower) {
    try {
      Plan plan(&end_of_tensors_);
      plan.is_only_explained = context.explanation != nullptr;
      lower(plan);
      hand_over(plan, context);
    } catch (const std::bad_alloc&) {
      fail(ErrorCode::out_of_memory, operation_, "out of host memory");
    }
  }

 private:
  struct Admitted {
    const char* name;
    DType dtype;
    bool is_output;
    bool is_replaceable;
    Footprint footprint;
  };

  void hand_over(Plan& plan, const Context& context) const;
  void admit_scratch(const void* scratch, std::size_t bytes) const;
  void require_within_buffers() const;
  bool measure(const Argument& argument, Footprint& footprint) const;
  void require_apart(const Admitted& a, const Admitted& b) const;

  DefaultFloatMode float_mode_;
  std::string_view operation_;
  const char* lead_name_;
  Device device_;
  const Backend* backend_;
  const Support* support_ = nullptr;
  std::uintptr_t end_of_tensors_ = 0;
  int count_ = 0;
  std::array<Admitted, kRoleCount> admitted_;
};

}  // namespace normkit
