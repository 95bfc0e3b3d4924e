// Groups of any layout, read once if they fit on the chip and otherwise twice, in one launch.
//
// A *cell* is the elements that share a group and their parameters. A tile is some whole groups,
// seen as columns and lines: a column stays in one cell from line to line. A thread has one *slot*
// across a line, which is a pack of columns or a pack's width of one cell, and as a *member* of
// that slot takes some of the lines. The lines of a large tile are cut into pieces, one for each
// block of a *band*.
//
// A thread copies its packs into its own places of a ring in shared memory, and so waits for no
// other. If its lines all fit there, they stay. Otherwise each pass runs against the one before,
// and starts with what the ring and then L2 still hold. After a pass the threads' sums become the
// cells', and a band's blocks exchange those through L2.
#pragma once

#include "cuda/kernels/tile_ring.cuh"
#include "cuda/kernels/tile_sums.cuh"

namespace normkit::cuda {

/// kColumns is kWidth, or 1 if a pack lies within a cell.
template <class T, int kWidth, int kColumns, class Norm>
class Tile {
 protected:
  using C = Compute<T>;
  using Ring = TileRing<T, kWidth, Norm>;
  using Unit = typename Ring::Unit;
  using Line = typename Ring::Line;
  using Pair = SumPair<C>;
  using Parameters = TilePlan::Parameters;

  NORMKIT_DEVICE Tile(const Norm& problem, const TilePlan& plan, const TileWorkspace& workspace)
      : problem_(problem), plan_(plan), ring_(problem, plan), sums_(plan, workspace) {}

  [[nodiscard]] NORMKIT_DEVICE bool is_given() const {
    return problem_.rule.statistic == Statistic::given;
  }
  [[nodiscard]] NORMKIT_DEVICE int cells() const { return groups_ * plan_.group_cells.divisor; }
  static constexpr NORMKIT_DEVICE int column_of(int j) { return kColumns == 1 ? 0 : j; }

  [[nodiscard]] NORMKIT_DEVICE int slot() const {
    const auto thread = static_cast<int>(threadIdx.x);
    return plan_.is_uniform ? plan_.members.divide(thread)
                            : thread - (plan_.slots.divide(thread) * plan_.slots.divisor);
  }
  [[nodiscard]] NORMKIT_DEVICE int member() const {
    const auto thread = static_cast<int>(threadIdx.x);
    return plan_.is_uniform ? thread - (slot() * plan_.members.divisor)
                            : plan_.slots.divide(thread);
  }

  // In shared memory. A gap after every eight spreads the threads' columns over the banks.

  [[nodiscard]] NORMKIT_DEVICE WeightAndBias<C>& affine_of(int cell) const {
    return in_shared_memory<WeightAndBias<C>>(plan_.memory.parameters)[cell + (cell >> 3)];
  }
  /// A group's `Transform`, whose first half is the frame in which it is summed.
  [[nodiscard]] NORMKIT_DEVICE Pack<C, 4>& frame_of(int group) const {
    return in_shared_memory<Pack<C, 4>>(plan_.memory.frames)[group + (group >> 3)];
  }
  [[nodiscard]] NORMKIT_DEVICE Transform<C> transform_of(int group) const {
    const auto own = Pack<C, 4>::load(frame_of(group).words.data());
    return {own[0], own[1], own[2], own[3]};
  }
  NORMKIT_DEVICE void set_transform(int group, const Transform<C>& own) const {
    frame_of(group).words = {own.scale, own.pivot, own.gain, own.shift};
  }
  /// A group's offset and variance, or later its a and b.
  [[nodiscard]] NORMKIT_DEVICE Pair& finding_of(int group) const {
    return in_shared_memory<Pair>(plan_.memory.findings)[group + (group >> 3)];
  }

  /// The tile's cell that has this thread's column j; a valid one even if it has none.
  [[nodiscard]] NORMKIT_DEVICE int own_cell(int j) const {
    return plan_.run.divide(first_column_ + column_of(j));
  }
  [[nodiscard]] NORMKIT_DEVICE int own_group(int j) const {
    return plan_.group_cells.divide(own_cell(j));
  }

  /// One of the problem's elements.
  struct Place {
    Index group;
    KeptDigits::Digits digits;
    int cell;      ///< Within its group.
    Index within;  ///< Along its run, or else its element's number.
  };

  [[nodiscard]] NORMKIT_DEVICE Place place_of_group(Index group) const {
    return {group, plan_.digits.of(problem_, group), 0, 0};
  }

  [[nodiscard]] NORMKIT_DEVICE Place place_of_cell(Index first_group, int cell) const {
    const int group = plan_.group_cells.divide(cell);
    Place place = place_of_group(first_group + group);
    place.cell = cell - (group * plan_.group_cells.divisor);
    return place;
  }

  /// On the first line.
  [[nodiscard]] NORMKIT_DEVICE Place own_place(Index first_group, int j = 0) const {
    Place place = place_of_cell(first_group, own_cell(j));
    place.within = first_column_ + j - (own_cell(j) * plan_.run.divisor);
    return place;
  }

  [[nodiscard]] NORMKIT_DEVICE Index offset(int role, const Place& place) const {
    if (ring_.goes_by_element()) return problem_.offset(role, place.group, place.within);
    return KeptDigits::offset(problem_, role, place.digits) +
           (static_cast<unsigned>(place.cell) * problem_.axes[plan_.cell_axis].stride[role]);
  }

  [[nodiscard]] NORMKIT_DEVICE std::byte* start_of(int stream, const Place& place) const {
    const int role = plan_.streams[stream].role;
    const auto [data, dtype] = problem_.operands[role];
    return static_cast<std::byte*>(data) + (offset(role, place) * bytes_of(dtype)) +
           (static_cast<int>(place.within) * Index{plan_.streams[stream].stride});
  }

  [[nodiscard]] NORMKIT_DEVICE PendingNumber ask(int role, const Place& place) const {
    return problem_.has(role) ? PendingNumber(problem_.operands[role], offset(role, place))
                              : PendingNumber();
  }

  using PendingParameters = std::array<PendingNumber, 4>;

  [[nodiscard]] NORMKIT_DEVICE PendingParameters ask_parameters(const Place& place) const {
    return {ask(kWeight, place), ask(kBias, place), ask(kYScale, place),
            plan_.streams_shift ? PendingNumber() : ask(kYShift, place)};
  }

  /// z = x̂ · weight + bias, with the scale and shift folded in.
  NORMKIT_DEVICE WeightAndBias<C> fold(const PendingParameters& pending,
                                       bool& is_out_of_range) const {
    const auto operand = [&](int role, const PendingNumber& number, C absent) {
      const Epilogue& form = problem_.neighbours.form(role);
      const C value = add_offset(number.value(problem_.operands[role], absent), form);
      return form.has_activation() ? value_at(value, form.activation, form.slope_as<C>()) : value;
    };
    C weight = pending[0].value(problem_.operands[kWeight], C{1});
    if (problem_.epilogue.has_offset()) weight = add_offset(weight, problem_.epilogue);
    const C bias = pending[1].value(problem_.operands[kBias], C{-0.0});
    const bool has_shift = problem_.has(kYShift) && !plan_.streams_shift;
    if (!problem_.has(kYScale) && !has_shift) return {weight, bias};
    const C scale = operand(kYScale, pending[2], 1);
    const WeightAndBias<C> both = {
        weight * scale, fma(bias, scale, has_shift ? operand(kYShift, pending[3], 0) : C{-0.0})};
    is_out_of_range |=
        isinf(both.weight) || isinf(both.bias) ||
        (fabs(both.weight) < std::numeric_limits<C>::min() && weight != 0 && scale != 0);
    return both;
  }

  /// Starts a tile, whose first pass takes so many of the inputs. `take_cell(i, parameters)` gets
  /// each of `tabled` cells or lines, and `take_group(i, mean, spread)` each group if `spread_role`
  /// names a tensor. Those are asked for ahead of the ring, or they would wait behind it.
  template <class TakeCell, class TakeGroup>
  NORMKIT_DEVICE void open(Index tile, int inputs, int tabled, int spread_role,
                           const TakeCell& take_cell, const TakeGroup& take_group) {
    first_group_ = tile * plan_.groups;
    groups_ = static_cast<int>(min(Index{plan_.groups}, problem_.groups - first_group_));
    const Index first_line = sums_.piece() * plan_.piece_lines;
    const bool exists =
        member() < plan_.members.divisor && slot() * kColumns < cells() * plan_.run.divisor;
    first_column_ = exists ? slot() * kColumns : 0;
    ring_.first = static_cast<Line>(first_line + member());
    ring_.end = exists ? static_cast<Line>(min(first_line + plan_.piece_lines, plan_.lines)) : 0;
    const Place own = own_place(first_group_);
#pragma unroll
    for (int stream = 0; stream < Ring::kInputs; ++stream)
      ring_.starts[stream] = stream < plan_.inputs ? start_of(stream, own) : nullptr;
    if constexpr (Ring::kInputs > TilePlan::kOfThird) {
      if (plan_.has_wide_dy) ring_.starts[TilePlan::kOfThird] += kPackBytes;
    }
    const bool by_cell = plan_.parameters == Parameters::by_cell;
    if (by_cell) tabled = cells();
    const int groups = spread_role < 0 ? 0 : groups_;
    if (tile == sums_.band()) await_earlier_kernels();
#pragma unroll 1
    for (int i = static_cast<int>(threadIdx.x); i < max(max(tabled, groups), kTileBlock);
         i += kTileBlock) {
      PendingParameters parameters;
      std::array<PendingNumber, 2> statistics;
      if (i < tabled) {
        Place place = place_of_cell(first_group_, by_cell ? i : 0);
        if (!by_cell) place.cell = i;
        parameters = ask_parameters(place);
      }
      if (i < groups) {
        const Place place = place_of_group(first_group_ + i);
        statistics = {ask(kMean, place), ask(spread_role, place)};
      }
      if (i < kTileBlock) ring_.open(inputs);
      if (i < tabled) take_cell(i, parameters);
      if (i < groups)
        take_group(i, statistics[0].value(problem_.operands[kMean], 0.0),
                   statistics[1].value(problem_.operands[spread_role], 0.0));
    }
    if (tile == sums_.band() && plan_.exchanges && !plan_.in_cluster) sums_.join_band();
  }

  /// Keeps memory busy while this block exchanges and computes.
  NORMKIT_DEVICE void look_ahead() const {
    const Index ahead = first_group_ + (Index{plan_.tiles_ahead} * plan_.groups);
    if (kWidth == 1 || plan_.lines_ahead == 0 || ahead + own_group(0) >= problem_.groups) return;
    const Place place = own_place(ahead);
    const Line end = min(ring_.end, ring_.first + (plan_.lines_ahead * plan_.members.divisor));
#pragma unroll
    for (int stream = 0; stream < 2; ++stream) {
      if (stream >= plan_.inputs) break;
      const std::byte* const start = start_of(stream, place);
#pragma unroll 1
      for (Line line = ring_.first; line < end; line += plan_.members.divisor)
        prefetch(start + ring_.offset(stream, line));
    }
  }

  [[nodiscard]] NORMKIT_DEVICE Chains<C, kColumns> new_chains() const {
    return {plan_, slot(), member(), ring_.end != 0};
  }

  /// Calls `settle(group, summary)` for each group, perhaps more than once. A summary is of sums
  /// that have been multiplied by the plan's share.
  template <class Settle>
  NORMKIT_DEVICE void summarize(const Settle& settle) {
    const Rule& rule = problem_.rule;
    // A second pass over lines that are not resident would cost memory traffic, so a round over a
    // sample comes first, and only moves the pivots. All of a band's blocks take the same one.
    const int first_round = !ring_.is_resident() && rule.centres() ? -1 : 0;
    const int per_line =
        plan_.members.divisor * plan_.run.divisor * plan_.group_cells.divisor * (kWidth / kColumns);
    const int samples = per_line >= 64 ? 1 : per_line >= 16 ? 4 : 16;
#pragma unroll 1
    for (int round = first_round;; ++round) {
      if (round < 0) {
        sum_sample(samples);
      } else if (rule.statistic == Statistic::l1_norm) {
        sum_lines<Statistic::l1_norm>(round > first_round);
      } else {
        sum_lines<Statistic::moments>(round > first_round);
      }
      if (round == 0) look_ahead();
      sums_.total_cells(cells(), round < 0 ? 1 : plan_.share, round >= 0);
      const C inverse_count = 1 / (round < 0 ? static_cast<C>(samples * per_line)
                                             : static_cast<C>(problem_.length) * plan_.share);
      bool again = round < 0;
      sums_.total_groups(
          groups_, [](int) { return C{1}; },
          [&](int group, const Pair& sums) {
            Summary<C> summary;
            if (round > first_round) summary = {frame_of(group)[0], frame_of(group)[1]};
            if (round >= 0) {
              again |= refine(summary, {rule.centres() ? sums.plain : 0, sums.weighted},
                              inverse_count, rule, round);
            } else if (isfinite(sums.plain)) {
              summary.pivot = sums.plain * inverse_count;
            }
            frame_of(group).words = {summary.scale, summary.pivot, summary.offset,
                                     summary.variance};
          });
      if (__syncthreads_or(again) == 0) break;
    }
    for_each_of_block(groups_, [&](int group) {
      const auto [scale, pivot, offset, variance] = transform_of(group);
      settle(group, Summary<C>{scale, pivot, offset, variance});
    });
  }

  /// A norm's sum still has the share in it.
  [[nodiscard]] NORMKIT_DEVICE bool has_plain_summaries() const {
    return plan_.share == 1 || problem_.rule.averages();
  }

  [[nodiscard]] NORMKIT_DEVICE Summary<double> wide_summary(const Summary<C>& summary) const {
    Summary<double> wide = widen(summary, problem_.rule);
    if (!has_plain_summaries()) wide.variance *= 1 / plan_.share;
    return wide;
  }

  template <class Visit>
  static NORMKIT_DEVICE void for_each_of_block(int count, const Visit& visit) {
#pragma unroll 1
    for (int i = static_cast<int>(threadIdx.x); i < count; i += kTileBlock) visit(i);
  }

  const Norm& problem_;
  const TilePlan& plan_;
  Ring ring_;
  TileSums<C> sums_;
  Index first_group_;
  int groups_;

 private:
  NORMKIT_DEVICE void sum_sample(int samples) const {
    Chains<C, kColumns> chains = new_chains();
    // An odd spacing keeps the sample from following a period of the lines.
    const Index spacing =
        (max((plan_.lines >> log2_of(samples)) >> (32 - __clz(plan_.members.divisor - 1)),
             Index{1}) -
         1) |
        1;
#pragma unroll(kWidth == 1 ? 1 : 2)
    for (int k = 0; k < (ring_.end == 0 ? 0 : samples); ++k) {
      const auto line =
          static_cast<Line>(min(((member() * samples) + k) * spacing, plan_.lines - 1));
      const Unit x = Unit::load(
          reinterpret_cast<const T*>(ring_.starts[0] + ring_.offset(TilePlan::kOfX, line)));
#pragma unroll
      for (int j = 0; j < kWidth; ++j) chains[j].plain += x[j];
    }
    chains.flush(false, true);
  }

  template <Statistic kStatistic>
  NORMKIT_DEVICE void sum_lines(bool has_frames) {
    std::array<Summary<C>, kColumns> frames;
    if (has_frames) {
#pragma unroll
      for (int j = 0; j < kColumns; ++j)
        frames[j] = {frame_of(own_group(j))[0], frame_of(own_group(j))[1]};
    }
    Chains<C, kColumns> chains = new_chains();
    ring_.template walk<kStatistic == Statistic::moments && (kWidth > 1)>(
        1,
        [&](Line /*line*/, unsigned place) {
          const Unit x = Ring::load(place, TilePlan::kOfX);
          if constexpr (kColumns == 1) {
            const Sums<C> sums = sum_pack<kStatistic>(x, frames[0]);
            chains[0] = chains[0] + Pair{sums.sum, sums.sum_of_squares};
          } else {
#pragma unroll
            for (int j = 0; j < kWidth; ++j) {
              Sums<C> sums = {chains[j].plain, chains[j].weighted};
              accumulate<kStatistic>(sums, x[j], frames[j].scale, frames[j].pivot);
              chains[j] = {sums.sum, sums.sum_of_squares};
            }
          }
        },
        [&](bool again, bool is_last) { chains.flush(again, is_last); });
  }

  int first_column_;
};

template <class T, int kWidth, int kColumns>
struct TileShape {};

/// Launches the `kernel(TileShape())` that the plan wants.
template <class Norm, class Choose>
bool launch_tile_kernel(const Norm& problem, const TilePlan& plan, const TileWorkspace& workspace,
                        const Queue& queue, const Choose& kernel) {
  const Geometry geometry = {.blocks = Index{plan.bands} * plan.pieces.divisor,
                             .threads = kTileBlock,
                             .shared_bytes = plan.memory.end,
                             .cluster = plan.in_cluster ? plan.pieces.divisor : 1,
                             .is_cooperative = plan.exchanges && !plan.in_cluster};
  const cudaError_t status = with_float_type(problem.dtype(), [&]<class T>(T) {
    constexpr int kFull = kPackWidth<T>;
    auto chosen = plan.width == 1   ? kernel(TileShape<T, 1, 1>())
                  : plan.is_uniform ? kernel(TileShape<T, kFull, 1>())
                                    : kernel(TileShape<T, kFull, kFull>());
    if constexpr (sizeof(T) == 2 && std::is_same_v<Norm, Gradients>) {
      if (plan.width == kFull / 2) chosen = kernel(TileShape<T, kFull / 2, kFull / 2>());
    }
    return try_launch(chosen, geometry, queue, plan, workspace, problem);
  });
  return was_accepted(status, queue);
}

}  // namespace normkit::cuda
