// Turns the arguments of any reduce-then-transform operator into a `Problem`, and runs it.
#pragma once

#include <optional>
#include <string_view>

#include "core/grouping.hpp"
#include "normkit/context.hpp"

namespace normkit {

static_assert(kOperandCount <= Call::kMaxTensors);

class Normalization : public Grouping {
 public:
  /// `over` is the axes, or the `Channels`.
  template <class Over>
  Normalization(std::string_view operation, const TensorView& input, const Over& over)
      : Grouping(operation, {"x", input}, over), table_(input.shape, reduced_axes()) {
    bind(kX, x(), all_axes());
  }

  [[nodiscard]] Extras& extras() { return problem_.extras; }

  /// Normalizes `sum` = x + residual in place of x. Comes before y.
  void set_residual(const TensorView& residual, const MutableTensorView& sum);

  void set_output(const MutableTensorView& y);

  /// kWeight or kBias.
  void set_parameter(int operand, const std::optional<TensorView>& parameter);

  /// kMean, kVariance or kRstd, given or to be written.
  void set_statistic(int operand, const Argument& statistic) {
    bind(operand, statistic, admit_statistic(statistic));
  }
  void set_statistic(int operand, const char* name,
                     const std::optional<MutableTensorView>& output) {
    if (output) set_statistic(operand, {name, *output});
  }

  void take_infinite_variance_as_overflow() { infinite_variance_gives_nan_ = true; }

  void run(Statistic statistic, Divisor divisor, double eps, const Context& context);

 private:
  void bind(int operand, const Argument& argument, std::uint32_t mask);
  void run_after_adding(const Context& context);
  void run_given_in_memory_order(const Context& context);
  void fill_empty_statistics(const Context& context);

  AxisTable<kOperandCount> table_;
  Problem problem_;
  bool infinite_variance_gives_nan_ = false;
};

/// Takes short runs that lie beside the next group's as columns, which is quicker than one by one.
void bundle_short_runs(Problem& problem);

}  // namespace normkit
