// Turns the arguments of any reduce-then-transform operator into a `Problem`, and runs it.
#pragma once

#include <optional>
#include <string_view>

#include "core/call.hpp"
#include "core/problem.hpp"
#include "normkit/context.hpp"

namespace normkit {

class Normalization {
 public:
  Normalization(std::string_view operation, const TensorView& x, const Dims& axes);

  /// For x of shape (N, C, ...), with one weight and bias for each channel.
  enum class Channels : std::uint8_t { of_each_sample, of_the_batch };
  Normalization(std::string_view operation, const TensorView& x, Channels channels);

  [[nodiscard]] Call& call() { return call_; }
  [[nodiscard]] Extras& extras() { return problem_.extras; }

  /// Makes `groups` runs of a sample's channels the groups. Comes before the statistics.
  void set_channel_groups(Index groups);

  /// Normalizes `sum` = x + residual in place of x. Comes before y.
  void set_residual(const TensorView& residual, const MutableTensorView& sum);

  void set_output(const MutableTensorView& y);

  /// kWeight or kBias: for each channel, or else along the normalized axes or broadcast against x.
  void set_parameter(int operand, const std::optional<TensorView>& parameter);

  /// Checks a tensor with one value for each group, and returns the axes of x that it has.
  std::uint32_t admit_statistic(const Argument& statistic);

  /// kMean, kVariance or kRstd, given or to be written.
  void set_statistic(int operand, const Argument& statistic) {
    bind(operand, statistic, admit_statistic(statistic));
  }
  void set_statistic(int operand, const char* name,
                     const std::optional<MutableTensorView>& output) {
    if (output) set_statistic(operand, {name, *output});
  }

  void run(Statistic statistic, Divisor divisor, double eps, const Context& context);

 private:
  /// Lays the tensor's axes along the axes of x in `mask`.
  void bind(int operand, const Argument& argument, std::uint32_t mask);
  [[nodiscard]] bool matches(const Dims& shape, std::uint32_t mask) const;
  [[nodiscard]] std::uint32_t all_axes() const { return (1U << x_.rank()) - 1; }
  [[nodiscard]] std::uint32_t parameter_axes(const Argument& parameter) const;
  void split_channels();
  void run_after_adding(const Context& context);
  void run_given_in_memory_order(const Context& context);
  void fill_empty_statistics(const Context& context);

  Argument x_;
  Call call_;
  AxisTable<kOperandCount> table_;
  Problem problem_;
  bool has_channels_ = false;
  Index channel_groups_ = 0;  ///< 0 unless the channels are grouped.
};

}  // namespace normkit
