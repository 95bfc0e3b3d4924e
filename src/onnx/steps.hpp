// Runs a node as several operator calls that share one block of scratch memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/blend.hpp"
#include "normkit/context.hpp"
#include "normkit/onnx.hpp"

namespace normkit::onnx {

/// A node takes its steps twice. The rehearsal makes every call a scratch query, which finds any
/// bad argument and sizes the memory before anything is written.
class Steps {
 public:
  /// A rehearsal. The tensors have been admitted to a `Call`.
  Steps(std::string_view op_type, const Inputs& inputs, const Outputs& outputs, Device device,
        const Context& context);
  Steps(const Steps&) = delete;
  Steps& operator=(const Steps&) = delete;
  ~Steps() = default;

  /// After the rehearsal: the bytes for temporaries, and those with the operators' own added.
  [[nodiscard]] std::size_t temporary_bytes() const;
  [[nodiscard]] std::size_t total_bytes() const;

  /// Ends the rehearsal. `memory` has `temporary_bytes()`, and `context` is for the operators.
  void begin(void* memory, const Context& context);

  /// The context for exactly one operator call.
  const Context& next_context();

  /// A dense tensor that lasts until the node has run. It is row-major unless `strides` say.
  MutableTensorView temporary(DType dtype, const Dims& shape, const Dims& strides = {});

  /// to = a + b, each times its factor.
  void blend(const BlendTerm& a, const BlendTerm& b, const MutableTensorView& to);

  void convert(const TensorView& from, const MutableTensorView& to) { blend({&from}, {}, to); }

  /// `parameter` in a type that the operators accept beside an x of `dtype`.
  TensorView as_parameter(const TensorView& parameter, DType dtype);

 private:
  [[nodiscard]] std::uintptr_t unused_address(std::size_t bytes) const;

  static constexpr std::size_t kAlignment = 256;

  std::string_view op_type_;
  const Inputs& inputs_;
  const Outputs& outputs_;
  Device device_;
  Context context_;
  std::uintptr_t next_address_ = kAlignment;
  std::size_t temporary_bytes_ = 0;
  std::size_t last_answer_ = 0;
  std::size_t largest_answer_ = 0;
};

}  // namespace normkit::onnx
