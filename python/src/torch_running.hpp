#pragma once

#include <cstdint>

#include "call.hpp"

namespace normkit::python {

/// Running statistics that are updated here rather than by several of PyTorch's operators.
class RunningStatistics {
 public:
  RunningStatistics(Call& call, nb::handle mean, nb::handle variance, nb::handle momentum);

  [[nodiscard]] bool can_follow(const TensorView& x) const;

  /// Takes dense (samples, channels) statistics, each of `count` values.
  void follow(const TensorView& means, const TensorView& variances, std::int64_t count) const;

 private:
  void update(const TensorView& running, const TensorView& batch, std::int64_t times,
              std::int64_t over) const;

  nb::object tensors_;
  TensorView mean_;
  TensorView variance_;
  double momentum_;
};

}  // namespace normkit::python
