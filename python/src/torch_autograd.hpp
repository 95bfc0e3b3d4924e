#pragma once

#include <cstddef>
#include <vector>

#include "operator_call.hpp"

namespace normkit::python {

/// Tells PyTorch's autograd of a call that has been made here.
class AutogradRecorder {
 public:
  /// `recorder` is a `normkit.torch._routing.Recorder`.
  AutogradRecorder(const Operator& op, nb::handle recorder);

  /// Returns the same results, which now have gradients. Valid `statistics` follow the arguments.
  nb::object record(const Values& values, const Settings& settings, nb::handle results,
                    nb::handle statistics) const;

 private:
  nb::handle attach_;
  /// Of the recorded operator's arguments, in its order.
  std::vector<int> slots_;
  /// How many of them autograd must see: up to the last tensor.
  std::size_t shown_count_ = 0;
};

}  // namespace normkit::python
