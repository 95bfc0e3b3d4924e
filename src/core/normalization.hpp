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

  [[nodiscard]] const Call& call() const { return call_; }

  void set_output(const MutableTensorView& y);

  /// kWeight or kBias, along the normalized axes or broadcast against x.
  void set_parameter(int operand, const std::optional<TensorView>& parameter);

  /// kMean, kVariance or kRstd: one value for each group, given or to be written.
  void set_statistic(int operand, const Argument& statistic);
  void set_statistic(int operand, const char* name,
                     const std::optional<MutableTensorView>& output) {
    if (output) set_statistic(operand, {name, *output});
  }

  void run(Statistic statistic, double eps, const Context& context);

 private:
  /// Lays the tensor's axes along the axes of x in `mask`.
  void bind(int operand, const Argument& argument, std::uint32_t mask);
  [[nodiscard]] bool matches(const Dims& shape, std::uint32_t mask) const;
  [[nodiscard]] std::uint32_t all_axes() const { return (1U << x_.rank()) - 1; }
  [[nodiscard]] std::uint32_t broadcast_axes(const Argument& parameter) const;
  void fill_empty_statistics(const Context& context);

  Argument x_;
  Call call_;
  AxisTable<kOperandCount> table_;
  Problem problem_;
};

}  // namespace normkit
