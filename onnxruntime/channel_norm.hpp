// The kernel for a norm over channels with the nodes that follow it.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "kernel.hpp"
#include "tensors.hpp"

namespace normkit::ort {

class ChannelNorm final : public Kernel {
 public:
  /// From kX on, in BatchNormalization's order.
  enum Input : std::size_t { kScale, kShift, kX, kWeight, kBias, kMean, kVariance };

  struct Options {
    /// GroupNormalization with parameters for each channel, InstanceNormalization, or
    /// BatchNormalization from given statistics.
    std::string op_type;
    std::int64_t groups = 1;
    double eps = 0;
    Ending ending = {};
  };

  explicit ChannelNorm(Options options) : options_(std::move(options)) {}

  void run(const Invocation& invocation) const override;

 private:
  void apply(const Invocation& invocation, const TensorView& x, const MutableTensorView& y,
             const Ending& ending) const;

  Options options_;
};

}  // namespace normkit::ort
