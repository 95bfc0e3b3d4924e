// The statistics that outlive a call of `normkit.torch`: running ones, and those for its gradients.
#pragma once

#include <array>
#include <optional>

#include "operator_call.hpp"

namespace normkit::python {

/// Whether both can be written, and lie apart from each other and from the call's other tensors.
/// False where that takes a closer look.
bool are_plainly_writable(nb::handle mean, nb::handle variance, nb::handle x, nb::handle weight,
                          nb::handle bias);

/// A list of the kinds of device whose backward kernels read saved statistics.
nb::handle saving_devices();

/// Gives a call its statistics, and must last until it has run.
///
/// Saved ones are one float64 tensor, whose first axis has the mean and then the rstd, or a batch's
/// variance. A gradient takes it as `saved_mean`. Running ones keep their versions, as in PyTorch,
/// so a graph that has saved one still runs.
class KeptStatistics {
 public:
  /// Reads all of the call's inputs, and takes the statistics out of its `values`.
  KeptStatistics(OperatorCall& call, Values& values);

  /// Whether saving them would spare the forward call's gradient a pass over x.
  [[nodiscard]] bool are_worth_saving() const;
  /// Has the forward call write them.
  void save();
  /// Invalid unless `save` was called.
  [[nodiscard]] nb::handle saved() const { return saved_; }

 private:
  void set_halves(nb::handle stacked, Role first, Role second);

  OperatorCall& call_;
  nb::handle x_;
  nb::object saved_;
  std::array<std::optional<MutableTensorView>, 2> halves_;
  std::array<std::optional<MutableTensorView>, 2> running_;
};

}  // namespace normkit::python
