// The kernel for the runtime's SkipLayerNormalization and SkipSimplifiedLayerNormalization.
#pragma once

#include "kernel.hpp"
#include "onnx/runtime_nodes.hpp"

namespace normkit::ort {

class SkipNorm final : public Kernel {
 public:
  SkipNorm(onnx::SkipForm form, double eps) : form_(form), eps_(eps) {}

  void run(const Invocation& invocation) const override;

 private:
  [[nodiscard]] std::optional<TensorView> row_input(const Invocation& invocation, std::size_t which,
                                                    const char* name, const Dims& shape) const;

  onnx::SkipForm form_;
  double eps_;
};

}  // namespace normkit::ort
