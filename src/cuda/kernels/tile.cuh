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

#include "cuda/kernels/neighbours.cuh"

namespace normkit::cuda {

/// Calls `done(segment, total)` with the sum of `term(segment, 0)` to `term(segment, count - 1)`,
/// on one thread for each segment. The whole block takes part.
template <class C, class Term, class Done>
NORMKIT_DEVICE void sum_segments(int segments, int count, const Term& term, const Done& done) {
  const int bits =
      log2_of(max(min(min(kTileBlock >> (32 - __clz(segments - 1)), kWarp), count), 1));
  const int lane = static_cast<int>(threadIdx.x) & ((1 << bits) - 1);
#pragma unroll 1
  for (int first = 0; first < segments; first += kTileBlock >> bits) {
    const int segment = first + static_cast<int>(threadIdx.x >> bits);
    CompensatedSum<C> plain;
    CompensatedSum<C> weighted;
#pragma unroll 1
    for (int i = segment < segments ? lane : count; i < count; i += 4 << bits) {
      std::array<GradientSums<C>, 4> terms;
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        if (i + (k << bits) < count) terms[k] = term(segment, i + (k << bits));
      }
      const GradientSums<C> four = (terms[0] + terms[1]) + (terms[2] + terms[3]);
      plain.add(four.plain);
      weighted.add(four.weighted);
    }
    GradientSums<C> total = {plain.total, weighted.total};
#pragma unroll 1
    for (int distance = 1; distance < 1 << bits; distance *= 2)
      total = total + exchange(total, distance);
    if (lane == 0 && segment < segments) done(segment, total);
  }
}

/// z = x̂ · weight + bias, with the scale and shift folded in.
template <class C>
struct Folded : WeightAndBias<C> {
  bool is_out_of_range;
};

template <class C, class Norm>
__device__ __noinline__ Folded<C> fold_parameters(const Norm& problem, Index group, Index element,
                                                  bool takes_shift) {
  const auto read = [&](int role, C absent) {
    const auto [data, dtype] = problem.operands[role];
    return data == nullptr ? absent
                           : read_float<C>(data, dtype, problem.offset(role, group, element));
  };
  const auto operand = [&](int role, C absent) {
    const Epilogue& form = problem.neighbours.form(role);
    const C value = read(role, absent);
    return form.has_offset() || form.has_activation()
               ? value_at(add_offset(value, form), form.activation, form.slope_as<C>())
               : value;
  };
  const C weight = add_offset(read(kWeight, 1), problem.epilogue);
  const C bias = read(kBias, -0.0);
  if (!problem.has(kYScale) && !problem.has(kYShift)) return {{weight, bias}, false};
  const C scale = operand(kYScale, 1);
  const WeightAndBias<C> both = {weight * scale,
                                 fma(bias, scale, takes_shift ? operand(kYShift, -0.0) : C{-0.0})};
  const bool has_underflowed =
      fabs(both.weight) < std::numeric_limits<C>::min() && weight != 0 && scale != 0;
  return {both, has_underflowed || isinf(both.weight) || isinf(both.bias)};
}

/// kColumns is kWidth, or 1 if a pack lies within a cell.
template <class T, int kWidth, int kColumns, class Norm>
class Tile {
 protected:
  using C = Compute<T>;
  using Unit = Pack<T, kWidth>;
  using Pair = GradientSums<C>;
  using Line = std::conditional_t<kWidth == 1, Index, int>;
  using Parameters = TilePlan::Parameters;
  using Stream = TilePlan::Stream;
  static constexpr bool kIsBackward = std::is_same_v<Norm, Gradients>;
  static constexpr int kBatch = lines_of_batch(sizeof(Unit), kIsBackward);
  /// Values that repeat round the same way at each step, so only this many lines are added in a
  /// row.
  static constexpr int kChain = 16;

  NORMKIT_DEVICE Tile(const Norm& problem, const TilePlan& plan, const TileWorkspace& workspace)
      : problem_(problem), plan_(plan), workspace_(workspace) {
    const auto thread = static_cast<int>(threadIdx.x);
    const Divider& inner = plan.is_uniform ? plan.members : plan.slots;
    const int outer = inner.divide(thread);
    slot_ = plan.is_uniform ? outer : thread - (outer * inner.divisor);
    member_ = plan.is_uniform ? thread - (outer * inner.divisor) : outer;
  }

  [[nodiscard]] NORMKIT_DEVICE unsigned band() const {
    return plan_.piece_divider.divide(static_cast<int>(blockIdx.x));
  }
  [[nodiscard]] NORMKIT_DEVICE int piece() const {
    return static_cast<int>(blockIdx.x - (band() * plan_.pieces));
  }

  template <class Value>
  static NORMKIT_DEVICE Value* shared(int offset) {
    return reinterpret_cast<Value*>(dynamic_shared_memory() + offset);
  }
  [[nodiscard]] NORMKIT_DEVICE Pair* totals() const { return shared<Pair>(plan_.memory.totals); }
  [[nodiscard]] NORMKIT_DEVICE WeightAndBias<C>* table() const {
    return shared<WeightAndBias<C>>(plan_.memory.parameters);
  }
  /// A group's `Summary`, and later its `Transform` or `Coefficients`.
  template <class State>
  [[nodiscard]] NORMKIT_DEVICE State& state(int group) const {
    return *shared<State>(
        plan_.memory.states +
        (group * static_cast<int>(kIsBackward ? sizeof(Coefficients<C>) : sizeof(Transform<C>))));
  }

  /// Within the tile.
  struct Place {
    int cell;
    int group;
    Index element;  ///< On the first line.
  };

  [[nodiscard]] NORMKIT_DEVICE Place place_of_cell(int cell) const {
    const int group = plan_.group_cells.divide(cell);
    return {cell, group, (cell - (group * plan_.group_cells.divisor)) * plan_.cell_step};
  }

  /// Of this thread's column j; a valid one even if it has none.
  [[nodiscard]] NORMKIT_DEVICE Place place(int j) const {
    const int column = end_ == 0 ? 0 : (slot_ * kColumns) + (kColumns == 1 ? 0 : j);
    const int cell = plan_.run.divide(column);
    Place own = place_of_cell(cell);
    own.element += column - (cell * plan_.run.divisor) + (kColumns == 1 ? j : 0);
    return own;
  }

  [[nodiscard]] NORMKIT_DEVICE bool goes_by_element() const {
    return kWidth == 1 && plan_.parameters == Parameters::by_element;
  }

  [[nodiscard]] NORMKIT_DEVICE Index offset(int stream, Line line) const {
    const TileStream& own = plan_.streams[stream];
    if (goes_by_element())
      return stream == TilePlan::kOfElements
                 ? line
                 : problem_.reduced().offset(own.role, line) * own.stride;
    const int outer = plan_.inner_lines.divide(static_cast<int>(line));
    const int inner = static_cast<int>(line) - (outer * plan_.inner_lines.divisor);
    return (inner * own.line_stride[0]) + (outer * own.line_stride[1]);
  }

  [[nodiscard]] NORMKIT_DEVICE std::byte* start_of(int stream, Index first_group) const {
    const int role = plan_.streams[stream].role;
    const auto [data, dtype] = problem_.operands[role];
    const Place own = place(0);
    const Index bytes = dtype == DType::float64 ? 8 : dtype == DType::float32 ? 4 : 2;
    return static_cast<std::byte*>(data) +
           (problem_.offset(role, first_group + own.group, own.element) * bytes);
  }

  NORMKIT_DEVICE void open(Index tile, int inputs) {
    first_group_ = tile * plan_.groups;
    groups_ = static_cast<int>(min(Index{plan_.groups}, problem_.groups - first_group_));
    const Index first_line = piece() * plan_.piece_lines;
    const bool exists =
        member_ < plan_.members.divisor && slot_ * kColumns < cells() * plan_.run.divisor;
    first_ = static_cast<Line>(first_line + member_);
    end_ = exists ? static_cast<Line>(min(first_line + plan_.piece_lines, plan_.lines)) : 0;
#pragma unroll
    for (int stream = 0; stream < kInputs; ++stream)
      starts_[stream] = stream < plan_.inputs ? start_of(stream, first_group_) : nullptr;
    is_backwards_ = false;
    stage_ = 0;
    if (tile == band()) await_earlier_kernels();
    fill_ring(is_resident() ? plan_.inputs : inputs);
    if (tile != band() || !plan_.exchanges) return;
    if (piece() == 0 && threadIdx.x == 0) *arrivals() = 0;
    cooperative_groups::this_grid().sync();
  }

  [[nodiscard]] NORMKIT_DEVICE int cells() const { return groups_ * plan_.group_cells.divisor; }
  [[nodiscard]] NORMKIT_DEVICE bool is_resident() const { return plan_.batches <= plan_.stages; }

  /// Calls `visit(line, packs)` for each of this thread's lines, and with kInStep for as many that
  /// are not before `end_` as any thread has. Input number i is at `packs[i * kTileBlock]`.
  template <bool kInStep = false, class Visit, class Flush>
  NORMKIT_DEVICE void walk(int inputs, const Visit& visit, const Flush& flush) {
    if (held_ < inputs) fill_ring(inputs);
    const int step = is_backwards_ ? -1 : 1;
    int batch = is_backwards_ ? plan_.batches - 1 : 0;
#pragma unroll 1
    for (int left = plan_.batches - 1;; --left, batch += step) {
      await_copy_groups<kBatchesInFlight>();
      Line line = first_line_of(batch);
      const Unit* packs = ring(stage_);
#pragma unroll(kWidth > 1 && kColumns == 1 ? kBatch : 1)
      for (int k = 0; k < kBatch;
           ++k, line += plan_.members.divisor, packs += plan_.inputs * kTileBlock) {
        if (kInStep || line < end_) visit(line, packs);
      }
      if (left >= plan_.stages) fetch(batch + (step * plan_.stages), stage_, inputs);
      end_copy_group();
      if (left % (kChain / kBatch) == 0) flush();
      if (left == 0) break;
      stage_ = next_stage(stage_);
    }
    if (!is_resident()) held_ = inputs;
    is_backwards_ = !is_backwards_;
  }

  /// Keeps memory busy while this block exchanges and computes.
  NORMKIT_DEVICE void look_ahead() const {
    const Index ahead = first_group_ + (plan_.tiles_ahead * plan_.groups);
    if (plan_.lines_ahead == 0 || end_ == 0 || ahead + place(0).group >= problem_.groups) return;
#pragma unroll 1
    for (int stream = 0; stream < plan_.inputs; ++stream) {
      const std::byte* const start = start_of(stream, ahead);
      Line line = first_;
#pragma unroll 1
      for (int k = 0; k < plan_.lines_ahead && line < end_; ++k, line += plan_.members.divisor)
        prefetch(start + offset(stream, line));
    }
  }

  /// A thread's sums for each of its columns. Their totals wait in shared memory, and what those
  /// can't hold starts the next chain.
  class Chains {
   public:
    std::array<Pair, kColumns> sums;

    NORMKIT_DEVICE explicit Chains(const Tile& tile)
        : spacing_(tile.plan_.members.divisor),
          totals_(tile.end_ == 0
                      ? nullptr
                      : shared<Pair>(tile.plan_.memory.scratch) +
                            (tile.slot_ * (tile.plan_.slot_entries.divisor + 1)) + tile.member_) {}

    NORMKIT_DEVICE Pair& operator[](int j) { return sums[kColumns == 1 ? 0 : j]; }

    NORMKIT_DEVICE void flush() {
      if (totals_ == nullptr) return;
#pragma unroll
      for (int j = 0; j < kColumns; ++j) {
        const Pair before = is_first_ ? Pair() : totals_[j * spacing_];
        const Pair after = totals_[j * spacing_] = before + sums[j];
        sums[j] = {sums[j].plain - (after.plain - before.plain),
                   sums[j].weighted - (after.weighted - before.weighted)};
      }
      is_first_ = false;
    }

   private:
    int spacing_;
    Pair* totals_;
    bool is_first_ = true;
  };

  /// Leaves each cell's sums in `totals`, and after them the sum of the blocks' `marks`.
  NORMKIT_DEVICE void total(C share, Pair marks, bool across_pieces) {
    __syncthreads();
    const int entries = cells() + 1;
    const bool exchanges = across_pieces && plan_.exchanges;
    Pair* const round = static_cast<Pair*>(workspace_.exchange) +
                        (band() * plan_.exchange_entries()) +
                        (is_odd_round_ ? plan_.exchange_entries() / 2 : 0);
    Pair* const own = exchanges ? round + (piece() * entries) : totals();
    const int count = plan_.run.divisor * plan_.members.divisor;
    sum_segments<C>(
        cells(), count,
        [&](int cell, int i) {
          const int entry = (cell * count) + i;
          const Pair sums =
              shared<Pair>(plan_.memory.scratch)[entry + plan_.slot_entries.divide(entry)];
          return Pair{sums.plain * share, sums.weighted * share};
        },
        [&](int cell, const Pair& sums) { own[cell] = sums; });
    if (threadIdx.x == 0) own[cells()] = marks;
    if (exchanges) add_up_pieces(round, entries);
    __syncthreads();
  }

  /// Calls `done(group, sums)` on one thread for each group, with its cells' totals times their
  /// `weight(cell)`.
  template <class Weight, class Done>
  NORMKIT_DEVICE void total_groups(const Weight& weight, const Done& done) const {
    const int count = plan_.group_cells.divisor;
    const auto term = [&](int group, int i) {
      const int cell = (group * count) + i;
      return Pair{totals()[cell].plain * weight(cell), totals()[cell].weighted * weight(cell)};
    };
    sum_segments<C>(groups_, count, term, done);
  }

  /// Leaves each group's `Summary`, of sums that have been multiplied by the plan's share.
  NORMKIT_DEVICE void summarize() {
    const Rule& rule = problem_.rule;
    // A second pass over lines that are not resident would cost memory traffic, so a round over a
    // sample comes first, and only moves the pivots. All of a band's blocks take the same one.
    const int first_round = !is_resident() && rule.centres() ? -1 : 0;
    const int per_line =
        plan_.members.divisor * plan_.run.divisor * plan_.group_cells.divisor * (kWidth / kColumns);
    const int samples = min(ceil_div(128, per_line), kChain);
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
      total(round < 0 ? 1 : plan_.share, {}, round >= 0);
      const C inverse_count = 1 / (round < 0 ? static_cast<C>(samples * per_line)
                                             : static_cast<C>(problem_.length) * plan_.share);
      bool again = round < 0;
      total_groups([](int) { return C{1}; },
                   [&](int group, const Pair& sums) {
                     Summary<C> summary =
                         round > first_round ? state<Summary<C>>(group) : Summary<C>();
                     if (round >= 0) {
                       again |= refine(summary, {rule.centres() ? sums.plain : 0, sums.weighted},
                                       inverse_count, rule, round);
                     } else if (isfinite(sums.plain)) {
                       summary.pivot = sums.plain * inverse_count;
                     }
                     state<Summary<C>>(group) = summary;
                   });
      if (__syncthreads_or(again) == 0) return;
    }
  }

  /// A norm's sum still has the share in it.
  [[nodiscard]] NORMKIT_DEVICE bool has_plain_summaries() const {
    return plan_.share == 1 || problem_.rule.averages();
  }

  [[nodiscard]] NORMKIT_DEVICE Summary<double> wide_summary(const Summary<C>& summary) const {
    Summary<double> wide = widen(summary, problem_.rule);
    if (!has_plain_summaries()) wide.variance /= plan_.share;
    return wide;
  }

  template <class Visit>
  static NORMKIT_DEVICE void for_each_of_block(int count, const Visit& visit) {
#pragma unroll 1
    for (int i = static_cast<int>(threadIdx.x); i < count; i += kTileBlock) visit(i);
  }

  [[nodiscard]] NORMKIT_DEVICE Folded<C> fold(int group, Index element) const {
    return fold_parameters<C>(problem_, first_group_ + group, element, !plan_.streams_shift);
  }

  const Norm& problem_;
  const TilePlan& plan_;
  const TileWorkspace& workspace_;
  Index first_group_;
  int groups_;
  int slot_;
  bool is_backwards_;
  Line first_;
  Line end_;  ///< 0 for a thread that has no columns.

 private:
  static constexpr int kInputs = kIsBackward ? 3 : 2;

  [[nodiscard]] NORMKIT_DEVICE Line first_line_of(int batch) const {
    return first_ + (static_cast<Line>(batch) * kBatch * plan_.members.divisor);
  }
  [[nodiscard]] NORMKIT_DEVICE Unit* ring(int stage) const {
    return shared<Unit>(0) + (stage * kBatch * plan_.inputs * kTileBlock) + threadIdx.x;
  }
  [[nodiscard]] NORMKIT_DEVICE int next_stage(int stage) const {
    if (is_backwards_) return (stage == 0 ? plan_.stages : stage) - 1;
    return stage + 1 == plan_.stages ? 0 : stage + 1;
  }

  [[nodiscard]] NORMKIT_DEVICE Unit gather(int stream, Line line) const {
    const std::byte* const first = starts_[stream] + offset(stream, line);
    std::array<T, kWidth> elements;
#pragma unroll
    for (int j = 0; j < kWidth; ++j)
      elements[j] = *reinterpret_cast<const T*>(first + (j * plan_.streams[stream].stride));
    Unit unit;
    memcpy(&unit, &elements, sizeof unit);
    return unit;
  }

  NORMKIT_DEVICE void fetch(int batch, int stage, int inputs) const {
    const Line first = first_line_of(batch);
    const auto line = [&](int k) { return first + (k * plan_.members.divisor); };
#pragma unroll
    for (int stream = 0; stream < kInputs; ++stream) {
      if (stream >= inputs) break;
      const auto slot = [&](int k) {
        return ring(stage) + (((k * plan_.inputs) + stream) * kTileBlock);
      };
      if constexpr (sizeof(Unit) >= 4) {
        const bool is_packed =
            kWidth == 1 || stream == TilePlan::kOfX || plan_.streams[stream].is_packed;
#pragma unroll
        for (int k = 0; k < kBatch; ++k) {
          if (line(k) >= end_) break;
          if (is_packed) {
            start_copy<sizeof(Unit)>(slot(k), starts_[stream] + offset(stream, line(k)));
          } else {
            *slot(k) = gather(stream, line(k));
          }
        }
      } else {
        std::array<Unit, kBatch> units{};
#pragma unroll
        for (int k = 0; k < kBatch; ++k) {
          if (line(k) < end_) units[k] = gather(stream, line(k));
        }
#pragma unroll
        for (int k = 0; k < kBatch; ++k) *slot(k) = units[k];
      }
    }
  }

  /// With the first batches of the coming pass.
  NORMKIT_DEVICE void fill_ring(int inputs) {
    held_ = inputs;
    int stage = stage_;
#pragma unroll 1
    for (int i = 0; i < max(min(plan_.stages, plan_.batches), kBatchesInFlight + 1);
         ++i, stage = next_stage(stage)) {
      if (i < plan_.batches) fetch(is_backwards_ ? plan_.batches - 1 - i : i, stage, inputs);
      end_copy_group();
    }
  }

  NORMKIT_DEVICE void sum_sample(int samples) const {
    Chains chains(*this);
    const Index count = Index{samples} * plan_.members.divisor;
#pragma unroll 1
    for (int k = 0; k < samples && end_ != 0; ++k) {
      const Index line = ((member_ * samples) + k) * ((max(plan_.lines / count, Index{1}) - 1) | 1);
      const Unit x = gather(TilePlan::kOfX, static_cast<Line>(min(line, plan_.lines - 1)));
#pragma unroll
      for (int j = 0; j < kWidth; ++j) chains[j].plain += x[j];
    }
    chains.flush();
  }

  template <Statistic kStatistic>
  NORMKIT_DEVICE void sum_lines(bool has_frames) {
    std::array<Summary<C>, kColumns> frames;
#pragma unroll
    for (int j = 0; j < kColumns; ++j) {
      if (has_frames) frames[j] = state<Summary<C>>(place(j).group);
    }
    Chains chains(*this);
    walk(
        1,
        [&](Line /*line*/, const Unit* packs) {
          const Unit x = Unit::load(reinterpret_cast<const T*>(packs));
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
        [&] { chains.flush(); });
  }

  [[nodiscard]] NORMKIT_DEVICE unsigned* arrivals() const {
    return workspace_.arrivals + (band() * (kLineBytes / sizeof(unsigned)));
  }

  NORMKIT_DEVICE void await_band() {
    __syncthreads();
    awaited_ += static_cast<unsigned>(plan_.pieces);
    if (threadIdx.x == 0) {
      asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(arrivals()) : "memory");
      for (unsigned count = awaited_ - 1; static_cast<int>(count - awaited_) < 0;)
        asm volatile("ld.acquire.gpu.global.u32 %0, [%1];"
                     : "=r"(count)
                     : "l"(arrivals())
                     : "memory");
    }
    __syncthreads();
  }

  /// Rounds alternate between two buffers, since no block is more than one round ahead of another.
  NORMKIT_DEVICE void add_up_pieces(Pair* round, int entries) {
    const auto received = [](const Pair* from) {
      using Both = std::conditional_t<sizeof(C) == 4, float2, double2>;
      const Both sums = __ldcg(reinterpret_cast<const Both*>(from));
      return Pair{sums.x, sums.y};
    };
    is_odd_round_ = !is_odd_round_;
    await_band();
    // Where there is much, each block adds up only its own share.
    const int pieces = plan_.pieces;
    const bool is_shared = pieces * entries > 16 * kTileBlock;
    const int each = is_shared ? ceil_div(entries, pieces) : entries;
    const int first = is_shared ? piece() * each : 0;
    Pair* const results = is_shared ? round + (pieces * entries) : totals();
    if (first < entries) {
      sum_segments<C>(
          min(each, entries - first), pieces,
          [&](int entry, int from) { return received(round + (from * entries) + first + entry); },
          [&](int entry, const Pair& sums) { results[first + entry] = sums; });
    }
    if (!is_shared) return;
    await_band();
    for_each_of_block(entries, [&](int entry) { totals()[entry] = received(results + entry); });
  }

  int member_;
  int stage_;  ///< That of the coming pass's first batch.
  int held_;   ///< How many of the inputs the ring has.
  bool is_odd_round_ = false;
  unsigned awaited_ = 0;
  std::array<const std::byte*, kInputs> starts_;
};

template <class T, int kWidth, int kColumns>
struct TileShape {};

/// Launches the `kernel(TileShape())` that the plan wants.
template <class Norm, class Choose>
bool launch_tile_kernel(const Norm& problem, const TilePlan& plan, const TileWorkspace& workspace,
                        const Queue& queue, const Choose& kernel) {
  const Geometry geometry = {.blocks = plan.bands * plan.pieces,
                             .threads = kTileBlock,
                             .shared_bytes = plan.memory.end,
                             .is_cooperative = plan.exchanges,
                             .shared_limit = shared_limit(queue.device)};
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
  if (status == cudaErrorCooperativeLaunchTooLarge) {
    cudaGetLastError();
    return false;
  }
  check(status, queue.operation);
  return true;
}

}  // namespace normkit::cuda
