#pragma once

#include <cstdint>
#include <span>

#include "call.hpp"

namespace normkit::python {

/// Whether both can be written, and lie apart from each other and from the call's other tensors.
/// False where that takes a closer look.
bool are_plainly_writable(nb::handle mean, nb::handle variance, nb::handle x, nb::handle weight,
                          nb::handle bias);

/// Running statistics that are updated here rather than by several of PyTorch's operators. As in
/// PyTorch, their versions stay, so a graph that has saved one still runs.
class RunningStatistics {
 public:
  RunningStatistics(Call& call, nb::handle mean, nb::handle variance, nb::handle momentum);

  [[nodiscard]] bool can_follow(Device device, std::int64_t channels) const;

  /// Takes statistics of `count` values each, as dense (samples, channels). If a variance has
  /// overflowed it writes nothing, and returns false.
  [[nodiscard]] bool follow(std::span<const double> means, std::span<const double> variances,
                            std::int64_t count) const;

 private:
  void update(const TensorView& running, std::span<const double> batch, double correction) const;

  TensorView mean_;
  TensorView variance_;
  double momentum_;
};

}  // namespace normkit::python
