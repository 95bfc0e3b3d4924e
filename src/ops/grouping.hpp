// How a call divides x into groups, and the shapes that its parameters and statistics then have.
#pragma once

#include <cstdint>

#include "ops/call.hpp"

namespace normkit {

/// Sets of x's axes are bit masks.
class Grouping {
 public:
  static constexpr int kChannelAxis = 1;

  /// Refuses axes or groups that x lacks.
  Grouping(std::string_view operation, const Arguments& arguments);

  [[nodiscard]] const Dims& shape() const { return shape_; }
  [[nodiscard]] std::uint32_t reduced_axes() const { return reduced_; }
  [[nodiscard]] std::uint32_t all_axes() const { return (1U << shape_.size()) - 1; }
  /// Of each sample's channels; 0 unless they are grouped.
  [[nodiscard]] Index channel_groups() const { return channel_groups_; }

  /// The usual shapes: with the reduced axes kept unless x has channels, and without the others.
  [[nodiscard]] Dims statistic_shape() const { return statistic_shape(!has_channels_); }
  [[nodiscard]] Dims parameter_shape() const;

  /// Refuses a keyword unless the last axis alone is normalized.
  void require_last_axis(const char* keyword) const {
    if (shape_.empty() || reduced_ != 1U << (shape_.size() - 1))
      refuse(keyword, " is given, but needs the axis to be the last of x ", shape_, " alone");
  }

  // These check a tensor's shape, and return the axes of x that it has.
  [[nodiscard]] std::uint32_t axes_of_statistic(const Argument& statistic) const;
  [[nodiscard]] std::uint32_t axes_of_parameter(const Argument& parameter) const;
  /// It is broadcast against x, or with `skips_last` against x without its last axis.
  [[nodiscard]] std::uint32_t axes_of_operand(const char* name, const Dims& shape,
                                              bool skips_last = false) const;

 private:
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail(ErrorCode::invalid_value, operation_, parts...);
  }

  [[nodiscard]] Dims statistic_shape(bool keeps_axes) const;
  [[nodiscard]] bool matches(const Dims& shape, std::uint32_t mask) const;

  std::string_view operation_;
  const Dims& shape_;
  bool has_channels_;
  std::uint32_t reduced_ = 0;
  Index channel_groups_ = 0;
};

/// x's or the sum's, or the option's if that may differ from it so.
DType dtype_of_y(std::string_view operation, const Arguments& arguments);

/// A fused add's is its residual's.
DType dtype_of_sum(const Arguments& arguments);

DType dtype_of_values(const Settings& settings);
DType dtype_of_scales(const Settings& settings);
/// Refuses a block that can't be, and axes other than the last.
Dims shape_of_scales(std::string_view operation, const Arguments& arguments);

}  // namespace normkit
