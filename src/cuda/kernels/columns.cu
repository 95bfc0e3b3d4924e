// Groups that lie side by side in memory. A block takes a tile of columns: `lanes` threads across
// each line, and the others on further lines.
#include "cuda/kernels/apply.cuh"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/statistic.cuh"

namespace normkit::cuda {
namespace {

/// Lines are loaded this many at a time, and summed in one chain.
constexpr int kLinesAtOnce = 4;
/// A mean of this many lines is almost surely a good enough pivot.
constexpr int kSampleLines = 64;

/// Where things lie in a block's shared memory.
template <class T>
struct SharedLayout {
  using C = Compute<T>;
  static constexpr int kWidth = side_by_side(sizeof(T));

  int columns;
  int layers;  ///< How many sums of each column remain after the shuffles.
  int states;  ///< For each column, its `Summary` and later its `Transform`.
  int sums;
  int mailboxes;
  int tile;
  int end;

  NORMKIT_HD explicit SharedLayout(const ColumnPlan& plan)
      : columns(plan.lanes * kWidth),
        layers(plan.block / (plan.lanes > kWarp ? plan.lanes : kWarp)),
        states(0),
        sums(columns * static_cast<int>(sizeof(Summary<C>))),
        mailboxes(sums + (layers * columns * static_cast<int>(sizeof(Sums<C>)))) {
    const int senders = plan.pieces.form_cluster ? static_cast<int>(plan.pieces.count) : 0;
    tile = mailboxes + (2 * senders * columns * static_cast<int>(sizeof(Sums<C>)));
    const int lines = plan.is_resident ? static_cast<int>(plan.pieces.length) : 0;
    end = tile + (lines * columns * static_cast<int>(sizeof(T)));
  }
};

/// One thread's columns of x or y.
template <class T, bool kIsPacked>
class Strand {
  static constexpr int kWidth = side_by_side(sizeof(T));
  using Unit = Pack<T, kWidth>;

 public:
  /// Column j is the group `group_of(j)`, of which only the first `count` exist.
  template <class GroupOf>
  NORMKIT_DEVICE Strand(const Problem& problem, int operand, const GroupOf& group_of, int count)
      : problem_(problem),
        operand_(operand),
        count_(count),
        stride_(problem.reduced()[0].stride[operand]) {
#pragma unroll
    for (int j = 0; j < static_cast<int>(starts_.size()); ++j)
      starts_[j] = group_start<T>(problem, operand, j < count ? group_of(j) : 0);
  }

  [[nodiscard]] NORMKIT_DEVICE const T* address(Index line) const {
    return starts_[0] + (line * stride_);
  }

  [[nodiscard]] NORMKIT_DEVICE Unit load(Index line) const {
    if constexpr (kIsPacked) {
      return Unit::load_once(address(line));
    } else {
      const Index offset = problem_.reduced().offset(operand_, line);
      std::array<T, kWidth> elements{};
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        if (j < count_) elements[j] = starts_[j][offset];
      }
      Unit unit;
      memcpy(&unit, &elements, sizeof unit);
      return unit;
    }
  }

  NORMKIT_DEVICE void store(Index line, const typename Unit::Values& values) const {
    if constexpr (kIsPacked) {
      Unit::of(values.data()).store(starts_[0] + (line * stride_));
    } else {
      const Index offset = problem_.reduced().offset(operand_, line);
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        if (j < count_) starts_[j][offset] = narrow<T>(values[j]);
      }
    }
  }

 private:
  const Problem& problem_;
  int operand_;
  int count_;
  Index stride_;
  std::array<T*, kIsPacked ? 1 : kWidth> starts_;
};

/// One thread's columns of a weight or bias.
template <class T>
class ColumnParameter {
  using C = Compute<T>;
  static constexpr int kWidth = side_by_side(sizeof(T));

 public:
  NORMKIT_DEVICE ColumnParameter(const Problem& problem, int operand, Index group, int step,
                                 int count)
      : problem_(problem),
        operand_(operand),
        group_(group),
        step_(step),
        count_(count),
        values_(filled_with<kWidth>(absent_value<C>(operand))) {
    if (!problem.has(operand)) return;
    start_ = problem.kept().offset(operand, group);
    for (int j = 1; j < count; ++j)
      is_shared_ &= problem.kept().offset(operand, group + (j * step)) == start_;
    varies_by_line_ = problem.reduced()[0].stride[operand] != 0 || problem.reduced_rank > 1;
    if (!varies_by_line_) read(0);
  }

  NORMKIT_DEVICE const std::array<C, kWidth>& at(Index line) {
    if (varies_by_line_) read(problem_.reduced().offset(operand_, line));
    return values_;
  }

 private:
  NORMKIT_DEVICE void read(Index offset) {
    values_ = filled_with<kWidth>(read_parameter<T>(problem_, operand_, start_ + offset));
    if (is_shared_) return;
#pragma unroll 1
    for (int j = 1; j < count_; ++j) {
      const C value = read_parameter<T>(
          problem_, operand_, problem_.kept().offset(operand_, group_ + (j * step_)) + offset);
#pragma unroll
      for (int k = 1; k < kWidth; ++k) values_[k] = k == j ? value : values_[k];
    }
  }

  const Problem& problem_;
  int operand_;
  Index group_;
  int step_;
  int count_;
  std::array<C, kWidth> values_;
  Index start_ = 0;
  bool is_shared_ = true;
  bool varies_by_line_ = false;
};

template <class T, bool kIsPacked>
class ColumnTile {
  using C = Compute<T>;
  static constexpr int kWidth = side_by_side(sizeof(T));
  using Unit = Pack<T, kWidth>;

 public:
  NORMKIT_DEVICE ColumnTile(const Problem& problem, const ColumnPlan& plan, const Split& split)
      : problem_(problem),
        plan_(plan),
        split_(split),
        layout_(plan),
        cluster_(plan.pieces.form_cluster ? static_cast<int>(plan.pieces.count) : 1,
                 shared<Sums<C>>(layout_.mailboxes), layout_.columns),
        lane_(static_cast<int>(threadIdx.x) & (plan.lanes - 1)),
        first_own_line_(static_cast<int>(threadIdx.x) >> log2_of(plan.lanes)),
        line_step_(plan.block >> log2_of(plan.lanes)) {
    // The second launch starts with what the first left in L2.
    const unsigned block = split.phase == Phase::apply ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
    const auto pieces = static_cast<unsigned>(plan.pieces.count);
    const unsigned tiles = gridDim.x / pieces;
    piece_ = plan.pieces.form_cluster ? block % pieces : block / tiles;
    first_group_ = static_cast<Index>(plan.pieces.form_cluster ? block / pieces : block % tiles) *
                   layout_.columns;
    first_line_ = piece_ * plan.pieces.length;
    lines_ = static_cast<int>(min(plan.pieces.length, problem.length - first_line_));
    columns_ =
        static_cast<int>(min(static_cast<Index>(layout_.columns), problem.groups - first_group_));
#pragma unroll
    for (int j = 0; j < kWidth; ++j) own_columns_ += column(j) < columns_ ? 1 : 0;
  }

  template <bool kHasAffine>
  NORMKIT_DEVICE void run() {
    const Strand<T, kIsPacked> x = strand(kX);
    await_earlier_kernels();
    if (plan_.is_resident) stage(x);
    if (split_.phase != Phase::apply && problem_.rule.statistic != Statistic::given) summarize(x);
    finish_columns();
    if (split_.phase == Phase::summarize || !problem_.has(kY)) return;
    __syncthreads();
    if (own_columns_ == 0) return;
    apply<kHasAffine>(x);
  }

 private:
  template <class Value>
  static NORMKIT_DEVICE Value* shared(int offset) {
    return reinterpret_cast<Value*>(dynamic_shared_memory() + offset);
  }

  /// Unpacked columns are dealt out in turn, so that a warp still reads neighbours together.
  [[nodiscard]] NORMKIT_DEVICE int column(int j) const {
    return kIsPacked ? (lane_ * kWidth) + j : lane_ + (j * plan_.lanes);
  }

  [[nodiscard]] NORMKIT_DEVICE Strand<T, kIsPacked> strand(int operand) const {
    return {problem_, operand, [&](int j) { return first_group_ + column(j); }, own_columns_};
  }

  /// Only the thread that staged a unit reads it, so no barrier is needed.
  [[nodiscard]] NORMKIT_DEVICE T* staged(int line) const {
    return shared<T>(layout_.tile) + (((line * plan_.lanes) + lane_) * kWidth);
  }

  /// Calls `visit(line, unit)` for this thread's share of `count` lines that lie `spacing` apart,
  /// and `flush()` after every few.
  template <class Visit, class Flush>
  NORMKIT_DEVICE void for_each_line(const Strand<T, kIsPacked>& x, bool is_staged, int count,
                                    int spacing, const Visit& visit, const Flush& flush) const {
    if (own_columns_ == 0) return;
#pragma unroll 1
    for (int first = first_own_line_; first < count; first += kLinesAtOnce * line_step_) {
      std::array<Unit, kLinesAtOnce> units{};
      const auto load_all = [&](const auto& load) {
#pragma unroll
        for (int k = 0; k < kLinesAtOnce; ++k) {
          if (const int line = first + (k * line_step_); line < count) units[k] = load(line);
        }
      };
      if (is_staged) {
        load_all([&](int line) { return Unit::load(staged(line)); });
      } else {
        load_all([&](int line) { return x.load(first_line_ + (line * spacing)); });
      }
#pragma unroll
      for (int k = 0; k < kLinesAtOnce; ++k) {
        if (const int line = first + (k * line_step_); line < count) visit(line, units[k]);
      }
      flush();
    }
  }

  NORMKIT_DEVICE void stage(const Strand<T, kIsPacked>& x) const {
    if constexpr (kIsPacked) {
#pragma unroll 4
      for (int line = first_own_line_; line < (own_columns_ == 0 ? 0 : lines_);
           line += line_step_) {
        start_copy<sizeof(Unit)>(staged(line), x.address(first_line_ + line));
      }
      finish_copies();
    } else {
      for_each_line(
          x, false, lines_, 1, [&](int line, const Unit& unit) { unit.store(staged(line)); },
          [] {});
    }
  }

  /// Leaves the sums of `count` lines in the layers.
  template <Statistic kStatistic>
  NORMKIT_DEVICE void sum_lines(const Strand<T, kIsPacked>& x, int count, int spacing) const {
    std::array<Summary<C>, kWidth> frames;
#pragma unroll
    for (int j = 0; j < kWidth; ++j) frames[j] = shared<Summary<C>>(layout_.states)[column(j)];
    std::array<LongSums<kStatistic, C>, kWidth> totals;
    std::array<Sums<C>, kWidth> chains;
    for_each_line(
        x, plan_.is_resident, count, spacing,
        [&](int /*line*/, const Unit& unit) {
#pragma unroll
          for (int j = 0; j < kWidth; ++j)
            accumulate<kStatistic>(chains[j], unit[j], frames[j].scale, frames[j].pivot);
        },
        [&] {
#pragma unroll
          for (int j = 0; j < kWidth; ++j) {
            totals[j].add(chains[j]);
            chains[j] = {};
          }
        });
#pragma unroll
    for (int j = 0; j < kWidth; ++j) chains[j] = totals[j].total();
    for (int distance = plan_.lanes; distance < kWarp; distance *= 2) {
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        if constexpr (kStatistic == Statistic::moments)
          chains[j].first += exchange(chains[j].first, distance);
        chains[j].second += exchange(chains[j].second, distance);
      }
    }
    if (static_cast<int>(threadIdx.x) % kWarp >= plan_.lanes) return;
    const int layer = plan_.lanes > kWarp ? first_own_line_ : static_cast<int>(threadIdx.x) / kWarp;
#pragma unroll
    for (int j = 0; j < kWidth; ++j)
      shared<Sums<C>>(layout_.sums)[(layer * layout_.columns) + column(j)] = chains[j];
  }

  [[nodiscard]] NORMKIT_DEVICE Sums<C> sum_layers(int index) const {
    static_assert(kMaxColumnBlock / kWarp == 8);
    return sum_of_eight<C>(layout_.layers, [&](int layer) {
      return shared<Sums<C>>(layout_.sums)[(layer * layout_.columns) + index];
    });
  }

  /// Each column's statistic is kept by one thread.
  template <class Visit>
  NORMKIT_DEVICE void for_each_kept_column(int count, const Visit& visit) const {
#pragma unroll 1
    for (int index = static_cast<int>(threadIdx.x); index < count; index += plan_.block) {
      visit(index, shared<Summary<C>>(layout_.states)[index]);
    }
  }

  NORMKIT_DEVICE void summarize(const Strand<T, kIsPacked>& x) {
    const Rule& rule = problem_.rule;
    const C inverse_count =
        1 / static_cast<C>(cluster_.blocks() > 1 ? static_cast<int>(problem_.length) : lines_);
    for_each_kept_column(layout_.columns, [](int, Summary<C>& summary) { summary = {}; });
    __syncthreads();
    // A second pass over a tile that is not resident would cost memory traffic, so pass −1 samples.
    const bool samples = !plan_.is_resident && rule.centres() && lines_ >= 4 * kSampleLines;
    for (int pass = samples ? -1 : 0;; ++pass) {
      with_statistic(rule.statistic, [&](auto statistic) {
        sum_lines<statistic()>(x, pass < 0 ? kSampleLines : lines_,
                               pass < 0 ? ((lines_ / kSampleLines) - 1) | 1 : 1);
      });
      __syncthreads();
      if (cluster_.blocks() > 1) {
        cluster_.begin_round();
        for_each_kept_column(columns_, [&](int index, Summary<C>&) {
          const Sums<C> sums = sum_layers(index);
          for (int block = 0; block < cluster_.blocks(); ++block) cluster_.send(block, index, sums);
        });
        cluster_.deliver();
      }
      bool again = pass < 0;
      for_each_kept_column(columns_, [&](int index, Summary<C>& summary) {
        const Sums<C> sums = cluster_.blocks() > 1 ? cluster_.total(index) : sum_layers(index);
        if (pass >= 0) {
          again |= refine(summary, sums, inverse_count, rule, pass);
        } else if (isfinite(sums.first)) {
          summary.pivot = sums.first / kSampleLines;
        }
      });
      if (__syncthreads_or(again) == 0) return;
    }
  }

  NORMKIT_DEVICE void finish_columns() const {
    for_each_kept_column(columns_, [&](int index, const Summary<C>& summary) {
      const Index group = first_group_ + index;
      if (split_.phase == Phase::summarize) {
        split_.partials[(group * plan_.pieces.count) + piece_] = {widen(summary, problem_.rule),
                                                                  static_cast<double>(lines_)};
        return;
      }
      const bool is_given = problem_.rule.statistic == Statistic::given;
      const Transform<C> transform =
          split_.phase == Phase::apply
              ? static_cast<const Transform<C>*>(split_.transforms)[group]
              : finish(problem_, group, is_given ? given_summary<C>(problem_, group) : summary,
                       piece_ == 0);
      memcpy(shared<Transform<C>>(layout_.states) + index, &transform, sizeof transform);
    });
  }

  template <bool kHasAffine>
  NORMKIT_DEVICE void apply(const Strand<T, kIsPacked>& x) const {
    const Strand<T, kIsPacked> y = strand(kY);
    std::array<Transform<C>, kWidth> transforms;
#pragma unroll
    for (int j = 0; j < kWidth; ++j)
      transforms[j] = shared<Transform<C>>(layout_.states)[column(j < own_columns_ ? j : 0)];
    const auto parameter = [&](int operand) {
      return ColumnParameter<T>(problem_, operand, first_group_ + column(0), column(1) - column(0),
                                own_columns_);
    };
    [[maybe_unused]] ColumnParameter<T> weight = parameter(kWeight);
    [[maybe_unused]] ColumnParameter<T> bias = parameter(kBias);
    for_each_line(
        x, plan_.is_resident, lines_, 1,
        [&](int own_line, const Unit& unit) {
          const Index line = first_line_ + own_line;
          const auto& weights =
              kHasAffine ? weight.at(line) : filled_with<kWidth>(absent_value<C>(kWeight));
          const auto& biases =
              kHasAffine ? bias.at(line) : filled_with<kWidth>(absent_value<C>(kBias));
          typename Unit::Values results;
#pragma unroll
          for (int j = 0; j < kWidth; ++j)
            results[j] = transform_value<kHasAffine>(unit[j], transforms[j], weights[j], biases[j]);
          if (may_have_overflowed(problem_, results)) [[unlikely]] {
#pragma unroll
            for (int j = 0; j < kWidth; ++j) {
              if (j >= own_columns_ || isfinite(results[j])) continue;
              results[j] =
                  redo_given(problem_, first_group_ + column(j), unit[j], weights[j], biases[j]);
            }
          }
          y.store(line, results);
        },
        [] {});
  }

  const Problem& problem_;
  const ColumnPlan& plan_;
  const Split& split_;
  SharedLayout<T> layout_;
  Cluster<C> cluster_;
  int lane_;
  int first_own_line_;
  int line_step_;
  Index piece_;
  Index first_group_;
  Index first_line_;
  int lines_;
  int columns_;
  int own_columns_ = 0;
};

template <class T, bool kIsPacked, bool kHasAffine>
__global__ void __launch_bounds__(kMaxColumnBlock, sizeof(T) < 8 && !kHasAffine ? 3 : 2)
    normalize_columns(const __grid_constant__ ColumnPlan plan, const __grid_constant__ Split split,
                      const __grid_constant__ Problem problem) {
  ColumnTile<T, kIsPacked>(problem, plan, split).template run<kHasAffine>();
}

}  // namespace

void launch_columns(const Problem& problem, const ColumnPlan& plan, const Split& split,
                    const Queue& queue) {
  with_type_and_affine(problem, [&]<class T>(T, auto affine) {
    constexpr bool kHasAffine = affine() != Affine::none;
    const SharedLayout<T> layout(plan);
    const Geometry geometry = {
        .blocks = ceil_div<Index>(problem.groups, layout.columns) * plan.pieces.count,
        .threads = plan.block,
        .shared_bytes = layout.end,
        .cluster = plan.pieces.form_cluster ? plan.pieces.count : 1};
    launch(plan.is_packed ? normalize_columns<T, true, kHasAffine>
                          : normalize_columns<T, false, kHasAffine>,
           geometry, queue, plan, split, problem);
  });
}

}  // namespace normkit::cuda
