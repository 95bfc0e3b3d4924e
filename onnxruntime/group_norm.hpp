// The kernel for the runtime's GroupNorm and SkipGroupNorm.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "kernel.hpp"
#include "normkit/operators.hpp"
#include "tensors.hpp"

namespace normkit::ort {

class GroupNorm final : public Kernel {
 public:
  /// In SkipGroupNorm's order.
  enum Input : std::size_t { kX, kGamma, kBeta, kSkip, kSkipBias };
  enum Output : std::size_t { kY, kSum };

  struct Options {
    /// What errors call it.
    std::string operation;
    std::int64_t groups = 1;
    double eps = 0;
    Activation activation = Activation::none;
    bool is_channels_last = false;
  };

  explicit GroupNorm(Options options) : options_(std::move(options)) {}

  void run(const Invocation& invocation) const override;

 private:
  /// A view of a tensor that is laid out as x is, with the channels on axis 1.
  template <class View>
  [[nodiscard]] View channels_first(const View& view) const;

  /// An addend that is (N, C), (C,) or broadcasts to `image`, as a view with the shape `flat`, in
  /// which the image's spatial axes are one. It may lie in `copy`.
  [[nodiscard]] TensorView spread(const char* name, TensorView addend, const Dims& image,
                                  const Dims& flat, std::optional<Temporary>& copy) const;

  void run_on_sum(const Invocation& invocation, const TensorView& x, const MutableTensorView& y,
                  const GroupNormOptions& options) const;

  Options options_;
};

}  // namespace normkit::ort
