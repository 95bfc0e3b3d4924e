#include "ops/grouping.hpp"

#include <bit>

#include "ops/axes.hpp"

namespace normkit {

Grouping::Grouping(std::string_view operation, const Arguments& arguments)
    : operation_(operation),
      shape_(*arguments[arguments.op.lead().role].shape),
      has_channels_(arguments.op.groups != Groups::along_axes) {
  if (!has_channels_) {
    reduced_ = axis_mask(operation, shape_, arguments.settings.axes);
    return;
  }
  if (shape_.size() <= kChannelAxis)
    refuse("x has shape ", shape_, ", but must have rank 2 or more: (N, C, ...)");
  reduced_ = all_axes() & ~(arguments.op.groups == Groups::of_each_sample ? 0b11U : 0b10U);
  if (!arguments.op.has(Option::groups)) return;
  channel_groups_ = arguments.settings.groups;
  if (channel_groups_ < 1 || shape_[kChannelAxis] % channel_groups_ != 0) {
    refuse("groups is ", channel_groups_, ", but must be at least 1 and divide the ",
           shape_[kChannelAxis], " channels of x ", shape_);
  }
}

bool Grouping::matches(const Dims& shape, std::uint32_t mask) const {
  int own = 0;
  for (; mask != 0; ++own, mask &= mask - 1) {
    if (own == shape.size() || shape[own] != shape_[std::countr_zero(mask)]) return false;
  }
  return own == shape.size();
}

Dims Grouping::statistic_shape(bool keeps_axes) const {
  Dims shape = shape_;
  if (channel_groups_ != 0) shape[kChannelAxis] = channel_groups_;
  return shape_after_reducing(shape, reduced_, keeps_axes);
}

Dims Grouping::parameter_shape() const {
  return shape_after_reducing(shape_, ~(has_channels_ ? 1U << kChannelAxis : reduced_), false);
}

std::uint32_t Grouping::axes_of_parameter(const Argument& parameter) const {
  const Dims& shape = *parameter.shape;
  const std::uint32_t usual = has_channels_ ? 1U << kChannelAxis : reduced_;
  if (matches(shape, usual)) return usual;

  const int missing = shape_.size() - shape.size();
  bool broadcasts = missing >= 0 && !has_channels_;
  for (int own = 0; broadcasts && own < shape.size(); ++own)
    broadcasts = shape[own] == 1 || shape[own] == shape_[missing + own];
  // Unless the trailing axes are the normalized ones, a shorter shape would be ambiguous.
  const std::uint32_t kept = all_axes() & ~reduced_;
  const bool trailing = (kept & (kept + 1)) == 0;
  if (!broadcasts || (missing > 0 && !trailing)) {
    refuse(parameter.name, " has shape ", shape, ", but the ",
           has_channels_ ? "channels" : "normalized axes", " of x ", shape_, " have shape ",
           parameter_shape(),
           broadcasts ? "; to broadcast against x instead, it needs the full rank of x" : "");
  }
  return all_axes() >> missing << missing;
}

std::uint32_t Grouping::axes_of_operand(const char* name, const Dims& shape,
                                        bool skips_last) const {
  const int rank = shape_.size() - (skips_last ? 1 : 0);
  const int missing = rank - shape.size();
  bool broadcasts = missing >= 0;
  for (int own = 0; broadcasts && own < shape.size(); ++own)
    broadcasts = shape[own] == 1 || shape[own] == shape_[missing + own];
  if (!broadcasts) {
    refuse(name, " has shape ", shape, ", but must broadcast against x ", shape_,
           skips_last ? " without its last axis" : "");
  }
  return ((1U << rank) - 1) >> missing << missing;
}

std::uint32_t Grouping::axes_of_statistic(const Argument& statistic) const {
  if (!has_channels_ && *statistic.shape == statistic_shape(true)) return all_axes();
  if (*statistic.shape != statistic_shape(false)) {
    refuse(statistic.name, " has shape ", *statistic.shape, ", but the statistics of x ", shape_,
           " have shape ", has_channels_ ? "" : join(statistic_shape(true), " or "),
           statistic_shape(false));
  }
  return all_axes() & ~reduced_;
}

}  // namespace normkit
