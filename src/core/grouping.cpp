#include "core/grouping.hpp"

#include <cmath>

#include "core/axes.hpp"

namespace normkit {

Grouping::Grouping(std::string_view operation, const Argument& x, const Dims& axes)
    : x_(x), call_(operation, x_), reduced_(axis_mask(operation, *x.shape, axes)) {}

Grouping::Grouping(std::string_view operation, const Argument& x, Channels channels)
    : Grouping(operation, x, Dims()) {
  if (x_.rank() <= kChannelAxis)
    call_.refuse("x has shape ", *x.shape, ", but must have rank 2 or more: (N, C, ...)");
  has_channels_ = true;
  reduced_ = all_axes() & ~(channels == Channels::of_each_sample ? 0b11U : 0b10U);
}

bool Grouping::matches(const Dims& shape, std::uint32_t mask) const {
  int own = 0;
  for (; mask != 0; ++own, mask &= mask - 1) {
    if (own == shape.size() || shape[own] != (*x_.shape)[std::countr_zero(mask)]) return false;
  }
  return own == shape.size();
}

void Grouping::set_channel_groups(Index groups) {
  const Index channels = (*x_.shape)[kChannelAxis];
  if (groups < 1 || channels % groups != 0) {
    call_.refuse("groups is ", groups, ", but must be at least 1 and divide the ", channels,
                 " channels of x ", *x_.shape);
  }
  channel_groups_ = groups;
}

std::uint32_t Grouping::parameter_axes(const Argument& parameter) const {
  const Dims& shape = *parameter.shape;
  if (has_channels_) {
    if (!matches(shape, 1U << kChannelAxis)) {
      call_.refuse(parameter.name, " has shape ", shape, ", but the channels of x ", *x_.shape,
                   " have shape ", Dims{(*x_.shape)[kChannelAxis]});
    }
    return 1U << kChannelAxis;
  }
  if (matches(shape, reduced_)) return reduced_;

  const int missing = x_.rank() - shape.size();
  bool broadcasts = missing >= 0;
  for (int own = 0; broadcasts && own < shape.size(); ++own) {
    broadcasts = shape[own] == 1 || shape[own] == (*x_.shape)[missing + own];
  }
  // Unless the trailing axes are the normalized ones, a shorter shape would be ambiguous.
  const std::uint32_t kept = all_axes() & ~reduced_;
  const bool trailing = (kept & (kept + 1)) == 0;
  if (!broadcasts || (missing > 0 && !trailing)) {
    call_.refuse(parameter.name, " has shape ", shape, ", but the normalized axes of x ", *x_.shape,
                 " have shape ", shape_after_reducing(*x_.shape, kept, false),
                 broadcasts ? "; to broadcast against x instead, it needs the full rank of x" : "");
  }
  return all_axes() >> missing << missing;
}

std::uint32_t Grouping::admit_parameter(const Argument& parameter) {
  if (parameter.is_output) {
    call_.require_float(parameter);
  } else if (parameter.dtype != x_.dtype && parameter.dtype != DType::float32) {
    call_.refuse_dtype(parameter, x_.dtype, ", as x is",
                       x_.dtype == DType::float32 ? "" : ", or float32");
  }
  const std::uint32_t mask = parameter_axes(parameter);
  call_.admit(parameter);
  return mask;
}

std::uint32_t Grouping::admit_statistic(const Argument& statistic) {
  if (statistic.is_output) {
    call_.require_statistics_output(statistic);
  } else {
    call_.require_float(statistic);
  }
  Dims shape = *x_.shape;
  if (channel_groups_ != 0) shape[kChannelAxis] = channel_groups_;
  const Dims full = shape_after_reducing(shape, reduced_, true);
  const Dims brief = shape_after_reducing(shape, reduced_, false);
  const bool is_full = !has_channels_ && *statistic.shape == full;
  if (!is_full && *statistic.shape != brief) {
    call_.refuse(statistic.name, " has shape ", *statistic.shape, ", but the statistics of x ",
                 *x_.shape, " have shape ", has_channels_ ? "" : join(full, " or "), brief);
  }
  call_.admit(statistic);
  return is_full ? all_axes() : all_axes() & ~reduced_;
}

Statistic Grouping::norm_of_order(int p) const {
  if (p != 1 && p != 2) call_.refuse("p is ", p, ", but must be 1 or 2");
  return p == 1 ? Statistic::l1_norm : Statistic::l2_norm;
}

Extras Grouping::offset_extras(double weight_offset) const {
  // Adding more than this could make a finite weight infinite.
  const double limit = x_.dtype == DType::float64 ? 1e290 : 1e30;
  if (std::isnan(weight_offset) || std::abs(weight_offset) > limit) {
    call_.refuse("weight_offset is ", weight_offset, ", but must be finite, and at most ", limit,
                 " in magnitude");
  }
  const auto head = static_cast<float>(weight_offset);
  return {.narrow_offset = head,
          .narrow_offset_tail = static_cast<float>(weight_offset - head),
          .offset = weight_offset};
}

Extras Grouping::activation_extras(Activation activation) const {
  if (activation != Activation::none && activation != Activation::silu)
    call_.refuse("activation is ", static_cast<int>(activation), ", but must be none or silu");
  return {.has_silu = activation == Activation::silu};
}

void Grouping::require_both_or_neither(bool has_mean, bool has_variance) const {
  if (has_mean != has_variance) {
    call_.refuse(has_mean ? "mean is given without variance" : "variance is given without mean",
                 ", but they must be given together, or neither for the batch's own");
  }
}

}  // namespace normkit
