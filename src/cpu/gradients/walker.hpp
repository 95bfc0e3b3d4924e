// One thread's way through blocks: it lays out what a kernel needs, and pools the kernel's sums.
#pragma once

#include <algorithm>
#include <atomic>
#include <utility>

#include "cpu/gradients/groups.hpp"
#include "cpu/gradients/pool.hpp"

namespace normkit::cpu {

/// What d is when a tile is summed. An activation needs x̂.
enum class Summed : std::uint8_t { in_frame, normalized };

template <class C>
class Walker {
 public:
  Walker(const Gradients& problem, const Grid& grid, const Paths& paths, Arena& arena)
      : group_sums(paths.of_groups, grid.columns.has_groups, paths.slot, arena),
        parameter_sums(paths.of_parameters, grid.columns.has_parameters, paths.entry, arena),
        problem_(problem),
        paths_(paths),
        kernels_((*kernels().gradients)[problem.dtype()]),
        weight_{arena.take<C>(paths.of_parameters.count)},
        bias_{problem.epilogue.has_activation() ? arena.take<C>(paths.of_parameters.count)
                                                : nullptr} {
    for (C*& array : coefficients_)
      array = paths.slot.has_step(1) ? nullptr : arena.take<C>(paths.of_groups.count);
    for (int track = 0; track < kTensorTracks; ++track) {
      if (const Index pitch = paths.tensors[track].staged_pitch; pitch != 0)
        staged_[track].values = arena.take<std::byte>(pitch * grid.lines.count);
    }
    if (paths.activated_pitch != 0)
      activated_ = arena.take<std::byte>(paths.activated_pitch * grid.lines.count);
    block_.is_given = problem.rule.statistic == Statistic::given;
    // Where b is 0 for want of a gx_mean, signs keep an x̂ that has overflowed out of dx.
    block_.takes_signs =
        problem.rule.statistic == Statistic::l1_norm || (block_.is_given && !problem.has(kGxMean));
    block_.columns_are_groups = grid.columns.has_groups;
    block_.columns_are_parameters = grid.columns.has_parameters;
  }

  Pool<C, kGroupSums> group_sums;
  Pool<C, kParameterSums> parameter_sums;

  /// Must follow each change to the coefficients.
  void take(const Groups<C>& groups) {
    has_magnified_dy_ = groups.has_magnified_dy;
    has_scales_ = groups.has_scales;
    const Path slot = paths_.slot;
    const Index count = paths_.of_groups.count;
    const std::array from = groups.coefficients;
    const std::array to = coefficients_;
    std::ranges::copy(to[0] != nullptr ? to : from, block_.coefficients.begin());
    if (to[0] == nullptr) return;
    // Neighbours often have the same slot.
    for (Index begin = 0, end = 0; begin < count; begin = end) {
      const Index own = slot[begin];
      while (end < count && slot[end] == own) ++end;
      for (int number = 0; number < kCoefficients; ++number)
        std::fill(to[number] + begin, to[number] + end, from[number][own]);
    }
  }

  /// Must follow another walker's use of its buffers.
  void forget() {
    weight_.key = bias_.key = {};
    for (Held<std::byte>& held : staged_) held.key = {};
  }

  /// Has the next kernel fetch what lies as far beyond its block as `to` does beyond `from`, of
  /// each tensor but `skipped`.
  void look_ahead(const Place& from, const Place& to, Track skipped = kTracks) {
    for (int track = 0; track < kTensorTracks; ++track)
      ahead_[track] = track == skipped ? 0 : to.offset[track] - from.offset[track];
  }

  void look_ahead(Index bytes) { ahead_.fill(bytes); }

  void sum(const Place& place, Summed summed, const Totals& totals) {
    set_up(place);
    if (summed == Summed::normalized) activate(place, false);
    block_.is_lean = summed == Summed::in_frame && may_be_lean();
    group_sums.open(block_, totals, 0);
    kernels_.sum(block_);
  }

  /// `was_summed` with d = x̂.
  void apply(const Place& place, bool was_summed, const Totals& totals) {
    set_up(place);
    const Lines dy = block_.dy;
    activate(place, was_summed);
    if (block_.is_given && totals[kWeighted] != nullptr &&
        has_magnified_dy_->load(std::memory_order_relaxed))
      add_what_underflowed(place, dy, totals[kWeighted] + place.offset[kEntryTrack]);
    block_.dsum = input(kDsumTrack, place);
    const Paths::Tensor& dx = paths_.tensors[kDxTrack];
    block_.dx = dx.staged_pitch != 0 ? Lines{staged_[kDxTrack].values, dx.staged_lines}
                                     : as_it_lies(kDxTrack, place);
    block_.is_lean = may_be_lean() && problem_.has(kDx) && !problem_.has(kDsum);
    parameter_sums.open(block_, totals, place.offset[kEntryTrack]);
    kernels_.apply(block_);
    if (dx.staged_pitch != 0) dx.scatter(place.offset[kDxTrack], place, block_.dx.data);
  }

  bool has_tiny_terms(const Place& place) {
    set_up(place);
    return kernels_.has_tiny_terms(block_);
  }

 private:
  /// A buffer that is filled again only when the block has moved in its tensor.
  template <class Element>
  struct Held {
    Element* values = nullptr;
    std::array<Index, 3> key{};

    bool moves_to(const std::array<Index, 3>& next) { return std::exchange(key, next) != next; }
  };

  [[nodiscard]] Lines as_it_lies(Track track, const Place& place) const {
    const Paths::Tensor& tensor = paths_.tensors[track];
    if (tensor.operand.data == nullptr) return {};
    return {static_cast<std::byte*>(tensor.operand.data) + place.offset[track], tensor.lines,
            ahead_[track]};
  }

  Lines input(Track track, const Place& place) {
    const Paths::Tensor& tensor = paths_.tensors[track];
    if (tensor.staged_pitch == 0) return as_it_lies(track, place);
    Held<std::byte>& held = staged_[track];
    if (held.moves_to({place.offset[track], place.width, place.lines}))
      tensor.gather(place.offset[track], place, held.values);
    return {held.values, tensor.staged_lines};
  }

  const C* parameter(Track track, const Path path, const Place& place, Held<C>& held) const {
    const Operand& from = problem_.operands[kRoleOfTrack[track]];
    const Index offset = place.offset[track];
    const Index count = block_.columns_are_parameters ? place.width : place.lines;
    const auto added =
        track == kWeightTrack ? problem_.epilogue.offset_as<C>() : std::array<C, 2>{};
    if (from.data != nullptr && from.dtype == kDTypeOf<C> && path.has_step(1) && added[0] == 0)
      return static_cast<const C*>(from.data) + offset;
    C* const values = held.values;
    if (!held.moves_to({offset, count})) return values;
    if (from.data == nullptr) {
      std::fill_n(values, count, C(track == kWeightTrack));
      return values;
    }
    with_float_type(from.dtype, [&]<class W>(W) {
      const W* const own = static_cast<const W*>(from.data) + offset;
      const auto convert = [=](W value) {
        return (static_cast<C>(widen(value)) + added[0]) + added[1];
      };
      if (path.has_step(1)) {
        std::transform(own, own + count, values, convert);
      } else {
        for (Index i = 0; i < count; ++i) values[i] = convert(own[path[i]]);
      }
    });
    return values;
  }

  [[nodiscard]] bool may_be_lean() const {
    return !has_scales_ && !block_.has_wide_dy && !block_.takes_signs;
  }

  void set_up(const Place& place) {
    block_.lines = place.lines;
    block_.width = place.width;
    block_.x = input(kXTrack, place);
    block_.dy = input(kDyTrack, place);
    block_.has_wide_dy = paths_.tensors[kDyTrack].staged_dtype != problem_.dtype();
    block_.weight = parameter(kWeightTrack, paths_.weight, place, weight_);
  }

  /// Replaces the block's dy with what has passed back through the activation.
  void activate(const Place& place, bool was_summed) {
    if (!problem_.epilogue.has_activation()) return;
    const bool waits_in_dx = paths_.activated_pitch == 0;
    const Lines activated =
        waits_in_dx ? as_it_lies(kDxTrack, place) : Lines{activated_, paths_.activated_lines};
    if (!waits_in_dx || !was_summed) {
      block_.bias = parameter(kBiasTrack, paths_.bias, place, bias_);
      if (kernels_.activate(block_, problem_.epilogue, activated))
        has_magnified_dy_->store(true, std::memory_order_relaxed);
    }
    block_.dy = activated;
    block_.has_wide_dy = problem_.dtype() != kDTypeOf<C>;
  }

  /// A given x̂ can be so large that dweight shows what a tiny dy has lost in its product with the
  /// activation's slope, which is the block's dy by now.
  void add_what_underflowed(const Place& place, const Lines& original, double* dweight) {
    const Epilogue& epilogue = problem_.epilogue;
    const C* const biases = parameter(kBiasTrack, paths_.bias, place, bias_);
    const DType dy_type = paths_.tensors[kDyTrack].staged_dtype;
    for (Index line = 0; line < place.lines; ++line) {
      for (Index i = 0; i < place.width; ++i) {
        const C dy = read_float<C>(original.at<void>(line), dy_type, i);
        if (!is_tiny_term(dy, C{1})) continue;
        const auto own = [&](Coefficient number) {
          return static_cast<const C*>(
              block_.coefficients[number])[block_.columns_are_groups ? i : line];
        };
        const C x = read_float<C>(block_.x.at<void>(line), problem_.dtype(), i);
        const double normalized =
            std::fma(std::fma(x, own(kScale), -own(kPivot)), own(kGain), own(kShift));
        const Index member = block_.columns_are_parameters ? i : line;
        const double y =
            (normalized * static_cast<const C*>(block_.weight)[member]) + biases[member];
        const Wider<C> lost = (Wider<C>(dy) * slope_at(y, epilogue.activation, epilogue.slope)) -
                              Wider<C>(block_.dy.at<C>(line)[i]);
        dweight[paths_.entry[member]] += static_cast<double>(lost * normalized);
      }
    }
  }

  const Gradients& problem_;
  const Paths& paths_;
  const GradientKernels& kernels_;
  GradientBlock block_;
  std::byte* activated_ = nullptr;
  std::atomic<bool>* has_magnified_dy_ = nullptr;
  bool has_scales_ = false;
  std::array<Index, kTensorTracks> ahead_{};
  Held<C> weight_;
  Held<C> bias_;
  std::array<C*, kCoefficients> coefficients_;  ///< Null where the groups' own serve.
  std::array<Held<std::byte>, kTensorTracks> staged_;
};

}  // namespace normkit::cpu
