// Sees a problem as the columns, lines and cells of kernels/tile.cuh, in each way that its layout
// allows.
#pragma once

#include <algorithm>
#include <numeric>
#include <optional>
#include <span>

#include "cuda/fused_plans.hpp"

namespace normkit::cuda {

struct TileView {
  TilePlan::Parameters parameters;
  int width;
  bool is_uniform;
  bool streams_shift = false;
  bool has_wide_dy = false;
  bool streams_weight = false;
  Index run = 1;  ///< The columns of a cell.
  Index group_cells = 1;
  int cell_axis = 0;  ///< Among all the axes.
  Index cell_step = 0;
  Index lines = 1;
  Index inner_lines = 1;
  Index contiguous_bytes;  ///< Of x, along the columns or, if it is uniform, along the lines.
  int inputs = 1;
  std::array<TileStream, TilePlan::kStreams> streams{};
};

template <int kOperands>
class TileViews {
  static constexpr bool kIsBackward = kOperands == kGradientRoles;
  using Parameters = TilePlan::Parameters;
  using OwnAxis = Axis<kOperands>;

 public:
  /// `activates` matters only to gradients, which otherwise don't read the shift.
  TileViews(const Layout<kOperands>& problem, int dy_role, bool has_plain_shift, bool activates)
      : problem_(problem),
        dy_role_(dy_role),
        activates_(activates),
        size_(problem.element_bytes(kX)),
        is_interleaved_(problem.groups_are_interleaved()) {
    if (is_plain() &&
        !(has_plain_shift && !has_wide_dy() && varies_throughout(kYShift) && find_views(true)))
      find_views(false);
    if (count_ == 0 && is_plain() && may_stream_weight()) {
      streams_weight_ = true;
      find_views(false);
    }
    // The last is for any layout, and takes little shared memory.
    TileView& view = views_[count_++] = {
        .parameters = Parameters::by_element,
        .width = 1,
        .is_uniform = !is_interleaved_,
        .lines = problem.length,
        .contiguous_bytes = (is_interleaved_ ? problem.kept() : problem.reduced())[0].size * size_};
    view.streams[TilePlan::kOfX] = {kX, true, static_cast<int>(size_), 0, 0};
    if (kIsBackward && is_native(dy_role))
      view.streams[view.inputs++] = {dy_role, true, static_cast<int>(size_), 0, 0};
    view.streams[TilePlan::kOfResult] = {kResult, true,
                                         static_cast<int>(problem.element_bytes(kResult)), 0, 0};
  }

  [[nodiscard]] std::span<const TileView> all() const { return {views_.data(), count_}; }

 private:
  static constexpr int kResult = kIsBackward ? kDx : kY;
  /// A shorter cell's sums would cost more than its elements.
  static constexpr Index kMinCell = 4;
  static constexpr Index kMaxTabledLines = 1024;

  [[nodiscard]] bool has(int role) const { return role < kOperands && problem_.has(role); }
  [[nodiscard]] bool is_native(int role) const {
    return !has(role) || problem_.operands[role].dtype == problem_.operands[kX].dtype;
  }
  [[nodiscard]] bool varies(int role, const OwnAxis& axis) const {
    return has(role) && axis.stride[role] != 0;
  }

  [[nodiscard]] bool is_plain() const {
    return problem_.length <= kMaxDividend && KeptDigits::suit(problem_) && !has(kDsum) &&
           (!kIsBackward || is_native(dy_role_) || has_wide_dy());
  }

  [[nodiscard]] bool has_wide_dy() const {
    return kIsBackward && size_ == 2 && problem_.operands[dy_role_].dtype == DType::float32;
  }

  /// Whether the shift is better streamed like x, and its gradient written like dx.
  [[nodiscard]] bool varies_throughout(int role) const {
    const auto is_along = [&](int own, int first) {
      return std::all_of(problem_.axes.begin() + first,
                         problem_.axes.begin() + problem_.kept_rank + problem_.reduced_rank,
                         [&](const OwnAxis& axis) { return axis.size == 1 || varies(own, axis); });
    };
    return has(role) && is_native(role) && is_along(role, problem_.kept_rank) &&
           (!has(kDyShift) || (is_native(kDyShift) && is_along(kDyShift, 0)));
  }

  /// That of a long row, whose every element has its own.
  [[nodiscard]] bool may_stream_weight() const {
    return kIsBackward && !has_wide_dy() && !is_interleaved_ && !activates_ && has(kWeight) &&
           is_native(kWeight) && !has(kYScale) && !has(kYShift) && !has(kDyScale) && !has(kDyShift);
  }

  [[nodiscard]] bool has_parameters(const OwnAxis& axis, bool streams_shift) const {
    if (streams_weight_) return false;
    return std::ranges::any_of(std::array{kWeight, kBias, kYScale, kDweight, kDbias, kDyScale},
                               [&](int role) { return varies(role, axis); }) ||
           (!streams_shift && (varies(kYShift, axis) || varies(kDyShift, axis)));
  }

  bool find_views(bool streams_shift) {
    int cell_axis = -1;
    for (int i = 0; i < problem_.reduced_rank; ++i) {
      if (!has_parameters(problem_.reduced()[i], streams_shift)) continue;
      if (cell_axis >= 0) return false;
      cell_axis = i;
    }
    TileView view = {.parameters = Parameters::by_cell,
                     .width = 1,
                     .is_uniform = false,
                     .streams_shift = streams_shift,
                     .has_wide_dy = has_wide_dy(),
                     .streams_weight = streams_weight_,
                     .contiguous_bytes = 0};
    view.cell_axis = problem_.kept_rank + std::max(cell_axis, 0);
    if (cell_axis >= 0 && is_interleaved_) {
      const bool is_common =
          std::none_of(problem_.axes.begin(), problem_.axes.begin() + problem_.kept_rank,
                       [&](const OwnAxis& axis) { return has_parameters(axis, false); });
      if (!kIsBackward || !is_common || problem_.reduced_rank > 1 ||
          problem_.length > kMaxTabledLines || has(kYScale) || has(kYShift))
        return false;
      view.parameters = Parameters::by_line;
      cell_axis = -1;
    } else if (cell_axis >= 0) {
      view.group_cells = problem_.reduced()[cell_axis].size;
      view.cell_step = 1;
      for (int i = 0; i < cell_axis; ++i) view.cell_step *= problem_.reduced()[i].size;
      if (problem_.length / view.group_cells < kMinCell) return false;
    }
    const bool has_run = !is_interleaved_ && cell_axis != 0;
    const Index full = kPackBytes / size_;
    for (const Index width : {full, kIsBackward && size_ == 2 ? full / 2 : 0, Index{1}}) {
      if (width == 0 || count_ != 0 || (has_wide_dy() && width != full)) continue;
      view.width = static_cast<int>(width);
      if (has_run && (width == full || width == 1)) try_view(view, cell_axis, true, false);
      if (!streams_weight_) try_view(view, cell_axis, false, has_run);
    }
    return count_ != 0;
  }

  /// The axes that number the columns, and those that number the lines.
  struct Sides {
    std::array<const OwnAxis*, kMaxRank + 2> columns;
    int column_rank = 0;
    std::array<const OwnAxis*, 2> lines{};
  };

  void try_view(TileView view, int cell_axis, bool is_uniform, bool takes_run) {
    Sides sides;
    view.is_uniform = is_uniform;
    int line_rank = 0;
    Index elements = 1;
    for (int i = 0; i < problem_.reduced_rank; elements *= problem_.reduced()[i++].size) {
      const OwnAxis* const axis = &problem_.reduced()[i];
      if (i == 0 && takes_run) view.run = axis->size;
      if (i == cell_axis || (i == 0 && takes_run)) {
        sides.columns[sides.column_rank++] = axis;
        continue;
      }
      if (line_rank == 2) return;
      const Index step = i == 0 && is_uniform ? view.width : 1;
      if (line_rank == 0) view.inner_lines = axis->size / step;
      view.lines *= axis->size / step;
      TileStream& numbers = view.streams[TilePlan::kOfElements];
      (line_rank == 0 ? numbers.line_stride : numbers.gap) =
          static_cast<int>((elements * step) - (view.inner_lines * numbers.line_stride));
      sides.lines[line_rank++] = axis;
    }
    for (int i = 0; i < problem_.kept_rank; ++i)
      sides.columns[sides.column_rank++] = &problem_.kept()[i];
    const Index group_columns = view.run * view.group_cells;
    const Index across =
        is_uniform ? view.group_cells : std::lcm<Index>(group_columns, view.width) / view.width;
    if (across > kTileBlock) return;

    const auto add = [&](int stream, int role, bool must_be_packed) {
      const std::optional<TileStream> own =
          stream_of(view, sides, role, stream == TilePlan::kOfX ? &view.contiguous_bytes : nullptr);
      if (own) view.streams[stream] = *own;
      return own && (own->is_packed || !must_be_packed);
    };
    const auto add_input = [&](int role) { return add(view.inputs++, role, has_wide_dy()); };
    view.streams[TilePlan::kOfResult].role = kResult;
    const bool reads_shift = view.streams_shift && (!kIsBackward || activates_);
    if (add(TilePlan::kOfX, kX, true) && (!kIsBackward || add_input(dy_role_)) &&
        (!reads_shift || add_input(kYShift)) && (!streams_weight_ || add_input(kWeight)) &&
        (!has_wide_dy() || add_input(dy_role_)) &&
        (!has(kResult) || add(TilePlan::kOfResult, kResult, true)) &&
        (!view.streams_shift || !has(kDyShift) || add(TilePlan::kOfDshift, kDyShift, true)))
      views_.at(count_++) = view;
  }

  /// None if a pack's elements don't lie at equal steps.
  std::optional<TileStream> stream_of(const TileView& view, const Sides& sides, int role,
                                      Index* contiguous_bytes) const {
    const Index bytes = problem_.element_bytes(role);
    const std::span<const OwnAxis* const> along =
        view.is_uniform ? std::span(sides.lines.data(), 1)
                        : std::span(sides.columns.data(), sides.column_rank);
    const Index stride = along[0]->stride[role];
    Index extent = 1;
    std::size_t linear = 0;
    for (; linear < along.size() &&
           (along[linear]->size == 1 || along[linear]->stride[role] == extent * stride);
         ++linear)
      extent *= along[linear]->size;
    if (extent % view.width != 0) return std::nullopt;
    if (contiguous_bytes != nullptr) *contiguous_bytes = stride == 1 ? extent * bytes : bytes;

    auto alignment =
        static_cast<Index>(reinterpret_cast<std::uintptr_t>(problem_.operands[role].data));
    for (int i = 0; i < problem_.kept_rank + problem_.reduced_rank; ++i) {
      if (std::ranges::find(along.first(linear), &problem_.axes[i]) == along.first(linear).end())
        alignment |= problem_.axes[i].stride[role] * bytes;
    }
    const bool is_packed =
        view.width == 1 ||
        (stride == 1 && alignment % std::min<Index>(view.width * bytes, kPackBytes) == 0);
    const auto step = [&](int i) {
      return sides.lines[i] == nullptr ? 0 : sides.lines[i]->stride[role] * bytes;
    };
    const Index line_stride = step(0) * (view.is_uniform ? view.width : 1);
    const Index gap = sides.lines[1] == nullptr ? 0 : step(1) - (view.inner_lines * line_stride);
    if (std::max({std::abs(stride * bytes), std::abs(line_stride), std::abs(gap)}) > kMaxDividend)
      return std::nullopt;
    return TileStream{role, is_packed, static_cast<int>(stride * bytes),
                      static_cast<int>(line_stride), static_cast<int>(gap)};
  }

  const Layout<kOperands>& problem_;
  int dy_role_;
  bool activates_;
  Index size_;
  bool is_interleaved_;
  bool streams_weight_ = false;
  std::array<TileView, 3> views_;
  std::size_t count_ = 0;
};

}  // namespace normkit::cuda
