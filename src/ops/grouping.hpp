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

  // These check a tensor's shape, and return the axes of x that it has.
  [[nodiscard]] std::uint32_t axes_of_statistic(const Argument& statistic) const;
  [[nodiscard]] std::uint32_t axes_of_parameter(const Argument& parameter) const;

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

/// x's, or the option's if that may differ from it so.
DType dtype_of_y(std::string_view operation, const Arguments& arguments);

}  // namespace normkit
