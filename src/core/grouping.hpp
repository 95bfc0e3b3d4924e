// How a call divides x into groups, and the shapes that its parameters and statistics then have.
#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

#include "core/call.hpp"
#include "core/problem.hpp"
#include "normkit/operators.hpp"

namespace normkit {

/// Sets of x's axes are bit masks.
class Grouping {
 public:
  Grouping(std::string_view operation, const Argument& x, const Dims& axes);

  /// For x of shape (N, C, ...), with one weight and bias for each channel.
  enum class Channels : std::uint8_t { of_each_sample, of_the_batch };
  Grouping(std::string_view operation, const Argument& x, Channels channels);

  [[nodiscard]] Call& call() { return call_; }

  /// Makes `groups` runs of a sample's channels the groups. Comes before the statistics.
  void set_channel_groups(Index groups);

  /// Checks a weight, a bias or the gradient of one, and returns the axes of x that it has. It is
  /// for each channel, or else along the normalized axes or broadcast against x.
  std::uint32_t admit_parameter(const Argument& parameter);

  /// The same for a tensor with one value for each group.
  std::uint32_t admit_statistic(const Argument& statistic);

  // These check an option.
  [[nodiscard]] Statistic norm_of_order(int p) const;
  [[nodiscard]] Extras offset_extras(double weight_offset) const;
  [[nodiscard]] Extras activation_extras(Activation activation) const;
  void require_both_or_neither(bool has_mean, bool has_variance) const;

 protected:
  [[nodiscard]] const Argument& x() const { return x_; }
  [[nodiscard]] std::uint32_t reduced_axes() const { return reduced_; }
  [[nodiscard]] std::uint32_t all_axes() const { return (1U << x_.rank()) - 1; }

  /// Lays the tensor's axes along the axes of x in `mask`.
  template <int kOperands>
  static void lay_along(AxisTable<kOperands>& table, int operand, const Argument& argument,
                        std::uint32_t mask) {
    for (int own = 0; mask != 0; ++own, mask &= mask - 1)
      table.axes[std::countr_zero(mask)].stride[operand] = argument.stride(own);
  }

  /// If the channels are grouped, their axis becomes a kept axis of groups, and a reduced one of a
  /// group's channels. The operands from `first_statistic` have one value for each group.
  template <int kOperands>
  void split_channels(AxisTable<kOperands>& table, int first_statistic) const {
    if (channel_groups_ == 0) return;
    Axis<kOperands>& groups = table.axes[kChannelAxis];
    Axis<kOperands>& within = table.axes[table.rank];
    within = {groups.size / channel_groups_, {}};
    groups.size = channel_groups_;
    for (int operand = 0; operand < first_statistic; ++operand) {
      within.stride[operand] = groups.stride[operand];
      groups.stride[operand] *= within.size;
    }
    table.reduced_mask |= 1U << table.rank++;
  }

 private:
  static constexpr int kChannelAxis = 1;

  [[nodiscard]] bool matches(const Dims& shape, std::uint32_t mask) const;
  [[nodiscard]] std::uint32_t parameter_axes(const Argument& parameter) const;

  Argument x_;
  Call call_;
  std::uint32_t reduced_;
  bool has_channels_ = false;
  Index channel_groups_ = 0;  ///< 0 unless the channels are grouped.
};

}  // namespace normkit
