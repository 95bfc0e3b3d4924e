// The kernel for a norm over some axes, with any addition before it and any ending after it.
#pragma once

#include <string>
#include <utility>

#include "kernel.hpp"
#include "tensors.hpp"

namespace normkit::ort {

class AxisNorm final : public Kernel {
 public:
  enum class Statistic { moments, mean_square, l1, l2 };

  /// The norm is of x + addend. `kExpansion` is a shape for y to broadcast with.
  enum Input : std::size_t { kX, kAddend, kWeight, kBias, kExpansion, kScale, kShift, kInputCount };
  enum Output : std::size_t { kY, kSum, kOutputCount };

  struct Options {
    /// What errors call it.
    std::string operation;
    Statistic statistic = Statistic::moments;
    Dims axes = {-1};
    /// Whether the one axis in `axes` means all after it too.
    bool includes_later_axes = false;
    double eps = 0;
    /// Whether broadcasting may enlarge the norm, as it may in Mul.
    bool parameters_may_enlarge = false;
    Ending ending = {};
  };

  explicit AxisNorm(Options options) : options_(std::move(options)) {}

  void run(const Invocation& invocation) const override;

 private:
  struct Operands;

  [[nodiscard]] Dims axes_of(const Dims& shape) const;
  [[nodiscard]] Dims result_shape(const Invocation& invocation, const Dims& shape) const;
  [[nodiscard]] std::optional<TensorView> parameter(const Invocation& invocation, Input which,
                                                    const Dims& shape, const Dims& axes) const;
  void apply(const Operands& operands, const Context& context) const;

  Options options_;
};

}  // namespace normkit::ort
