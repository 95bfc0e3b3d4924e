// The kernel for the runtime's SkipLayerNormalization and SkipSimplifiedLayerNormalization.
#pragma once

#include <string>
#include <utility>

#include "kernel.hpp"

namespace normkit::ort {

class SkipNorm final : public Kernel {
 public:
  enum Input : std::size_t { kX, kSkip, kGamma, kBeta, kSkipBias };
  enum Output : std::size_t { kY, kMean, kRstd, kSum };

  SkipNorm(std::string operation, bool is_centred, double eps)
      : operation_(std::move(operation)), is_centred_(is_centred), eps_(eps) {}

  void run(const Invocation& invocation) const override;

 private:
  [[nodiscard]] std::optional<TensorView> row_input(const Invocation& invocation, Input which,
                                                    const char* name, const Dims& shape) const;

  std::string operation_;
  bool is_centred_;
  double eps_;
};

}  // namespace normkit::ort
