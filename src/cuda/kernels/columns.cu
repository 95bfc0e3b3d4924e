// Groups that lie side by side in memory. A block takes a tile of columns: `lanes` threads across
// each line, and the others on further lines. The block stages the tile if it fits, sums it (again,
// while any frame moves), turns each column's summary into a transform, and runs the epilogue.
#include "cuda/kernels/column_access.cuh"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/statistic.cuh"

namespace normkit::cuda {
namespace {

/// A mean of this many lines is a good enough pivot for all but a few columns in a million. A long
/// slab samples twice as many, since all other blocks would wait for its second pass.
constexpr int kSampleLines = 64;

/// How much of the epilogue a loop is compiled with. All give the same bits.
enum class Store : std::uint8_t { bare, affine, activated, general };
template <Store kStore>
using StoreOf = std::integral_constant<Store, kStore>;

/// `term(0)` to `term(count - 1)`.
template <class C, class Term>
NORMKIT_DEVICE Sums<C> sum_of_many(int count, const Term& term) {
  if (count <= 8) [[likely]]
    return sum_of_eight<Sums<C>>(count, term);
  LongSums<Statistic::moments, C> total;
#pragma unroll 1
  for (int first = 0; first < count; first += 8)
    total.add(sum_of_eight<Sums<C>>(count - first, [&](int i) { return term(first + i); }));
  return total.total();
}

template <class T, bool kIsPacked>
class ColumnTile {
  using C = Compute<T>;
  using Parameters = ColumnPlan::Parameters;
  static constexpr int kWidth = side_by_side(sizeof(T));
  /// Lines are loaded this many at a time, and summed in one chain.
  static constexpr int kLinesAtOnce =
      sizeof(T) == 2 && kIsPacked ? kMaxLinesAtOnce : kMaxLinesAtOnce / 2;
  using Unit = Pack<T, kWidth>;

 public:
  NORMKIT_DEVICE ColumnTile(const Problem& problem, const ColumnPlan& plan, const Split& split,
                            Index tile, Index piece)
      : problem_(problem),
        plan_(plan),
        split_(split),
        cluster_(plan.pieces.form_cluster ? static_cast<int>(plan.pieces.count) : 1,
                 shared<Sums<C>>(plan.memory.exchange_buffer), bundle_of(plan.columns)),
        first_own_line_(plan.lanes_divisor.divide(static_cast<int>(threadIdx.x))),
        line_step_(plan.line_step),
        own_(problem, tile, plan.lanes,
             static_cast<int>(threadIdx.x) - (first_own_line_ * plan.lanes)),
        piece_(piece),
        first_line_(piece * plan.pieces.length),
        lines_(static_cast<int>(min(plan.pieces.length, problem.length - first_line_))) {}

  NORMKIT_DEVICE void run() {
    const Strand<T, kIsPacked> x(problem_, kX, own_, first_line_);
    await_earlier_kernels();
    if (plan_.is_resident) start_staging(x);
    look_ahead(plan_.lookahead, /*is_early=*/true);
    if (plan_.parameters == Parameters::by_line || plan_.parameters == Parameters::by_column)
      fill_table();
    const bool sums = split_.phase != Phase::apply && problem_.rule.statistic != Statistic::given;
    if (sums) {
      finish_copies();
      look_ahead(plan_.lookahead, /*is_early=*/false);
      __syncwarp();
      summarize(x);
    }

    finish_columns();
    if (split_.phase == Phase::summarize || !problem_.has(kY)) return;
    finish_copies();
    __syncthreads();
    if (!has_lines()) return;

    const int unfinished = plan_.parameters == Parameters::any ? first_own_line_ : apply(x);
#pragma unroll 1
    for (int j = 0; unfinished < lines_ && j < kWidth && own_.exists(j); ++j) {
      apply_column<T>(problem_, own_.group(j), state<Transform<C>>(j), first_line_, unfinished,
                      lines_, line_step_);
    }
  }

 private:
  template <class Value>
  static NORMKIT_DEVICE Value* shared(int offset) {
    return reinterpret_cast<Value*>(dynamic_shared_memory() + offset);
  }

  [[nodiscard]] NORMKIT_DEVICE int bundle_of(int column) const {
    return plan_.bundle_divisor.divide(column);
  }

  /// The summary or the transform of this thread's column j.
  template <class State>
  [[nodiscard]] NORMKIT_DEVICE const State& state(int j) const {
    return shared<State>(plan_.memory.states)[bundle_of(own_.column(j))];
  }

  /// A block's last threads have none if its lines don't come out even.
  [[nodiscard]] NORMKIT_DEVICE bool has_lines() const {
    return own_.exists(0) && first_own_line_ < line_step_;
  }

  /// A unit is read only in the warp that staged it.
  [[nodiscard]] NORMKIT_DEVICE T* staged(int line) const {
    return shared<T>(0) + (((line * plan_.lanes) + own_.lane) * kWidth);
  }

  /// Calls `visit(line, unit)` for this thread's share of `count` lines that lie `spacing` apart,
  /// and `flush()` after every few. Stops at a line for which `visit` gives false, and returns it.
  template <class Visit, class Flush>
  NORMKIT_DEVICE int for_each_line(const Strand<T, kIsPacked>& x, bool is_staged, int count,
                                   int spacing, const Visit& visit, const Flush& flush) const {
    int line = has_lines() ? first_own_line_ : count;
    const auto take = [&](auto at_once) {
      std::array<Unit, at_once()> units;
      const auto load_all = [&](const auto& load) {
#pragma unroll
        for (int k = 0; k < at_once(); ++k) units[k] = load(line + (k * line_step_));
      };
      if (is_staged) {
        load_all([&](int own) { return Unit::load(staged(own)); });
      } else {
        load_all([&](int own) { return x.load(own * spacing); });
      }
#pragma unroll
      for (int k = 0; k < at_once(); ++k, line += line_step_) {
        if (!visit(line, units[k])) return false;
      }
      return true;
    };
#pragma unroll 1
    for (; line + ((kLinesAtOnce - 1) * line_step_) < count; flush()) {
      if (!take(std::integral_constant<int, kLinesAtOnce>())) return line;
    }
#pragma unroll 1
    while (line < count && take(std::integral_constant<int, 1>())) {
    }
    flush();
    return line;
  }

  NORMKIT_DEVICE void start_staging(const Strand<T, kIsPacked>& x) const {
    if (kIsPacked && sizeof(T) == 2 && plan_.stages_pairs) {
      const int first = first_own_line_ + ((own_.lane & 1) * line_step_);
#pragma unroll 2
      for (int line = has_lines() ? first : lines_; line < lines_; line += 2 * line_step_)
        x.start_staging_pair(line, staged(line));
    } else if constexpr (Strand<T, kIsPacked>::kStagesDirectly) {
#pragma unroll 2
      for (int line = has_lines() ? first_own_line_ : lines_; line < lines_; line += line_step_)
        x.start_staging(line, staged(line));
    } else {
      for_each_line(
          x, false, lines_, 1,
          [&](int line, const Unit& unit) {
            unit.store(staged(line));
            return true;
          },
          [] {});
    }
  }

  /// Weight and bias for each line, or for each column.
  [[nodiscard]] NORMKIT_DEVICE WeightAndBias<C>* table() const {
    return shared<WeightAndBias<C>>(plan_.memory.parameters);
  }

  NORMKIT_DEVICE void fill_table() const {
    const bool by_line = plan_.parameters == Parameters::by_line;
#pragma unroll 1
    for (int i = static_cast<int>(threadIdx.x); i < (by_line ? lines_ : own_.in_tile);
         i += plan_.block) {
      table()[i] = parameters_at<T>(problem_, own_.first_group + (by_line ? 0 : i),
                                    by_line ? first_line_ + i : 0);
    }
  }

  /// Leaves the sums of `count` lines in the layers.
  template <Statistic kStatistic>
  NORMKIT_DEVICE void sum_lines(const Strand<T, kIsPacked>& x, bool has_frames, int count,
                                int spacing) const {
    std::array<Summary<C>, kWidth> frames;
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      if (has_frames && own_.exists(j)) frames[j] = state<Summary<C>>(j);
    }
    std::array<LongSums<kStatistic, C>, kWidth> totals;
    std::array<Sums<C>, kWidth> chains;
    for_each_line(
        x, plan_.is_resident, count, spacing,
        [&](int /*line*/, const Unit& unit) {
#pragma unroll
          for (int j = 0; j < kWidth; ++j)
            accumulate<kStatistic>(chains[j], unit[j], frames[j].scale, frames[j].pivot);
          return true;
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
#pragma unroll 1
    for (int distance = plan_.shuffled; distance < kWarp; distance *= 2) {
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        if constexpr (kStatistic == Statistic::moments)
          chains[j].sum += exchange(chains[j].sum, distance);
        chains[j].sum_of_squares += exchange(chains[j].sum_of_squares, distance);
      }
    }
    const int layer =
        plan_.shuffled == kWarp ? first_own_line_ : static_cast<int>(threadIdx.x) / kWarp;
    if (static_cast<int>(threadIdx.x) % kWarp >= plan_.shuffled || layer >= plan_.layers) return;
#pragma unroll
    for (int j = 0; j < kWidth; ++j) layer_sums(layer, own_.column(j)) = chains[j];
  }

  [[nodiscard]] NORMKIT_DEVICE Sums<C>& layer_sums(int layer, int column) const {
    return shared<Sums<C>>(plan_.memory.sums)[(layer * plan_.columns) + column];
  }

  /// Leaves each column's total in its first layer.
  NORMKIT_DEVICE void flatten_layers() const {
#pragma unroll 1
    for (int column = static_cast<int>(threadIdx.x); column < own_.in_tile; column += plan_.block)
      layer_sums(0, column) =
          sum_of_many<C>(plan_.layers, [&](int layer) { return layer_sums(layer, column); });
    // Without bundles, each total is read only by the thread that made it.
    if (plan_.bundle > 1) __syncthreads();
  }

  [[nodiscard]] NORMKIT_DEVICE Sums<C> sum_bundle(int bundle) const {
    if (plan_.bundle == 1) return layer_sums(0, bundle);
    return sum_of_many<C>(plan_.bundle,
                          [&](int i) { return layer_sums(0, (bundle * plan_.bundle) + i); });
  }

  /// Each bundle's statistic is kept by one thread.
  template <class Visit>
  NORMKIT_DEVICE void for_each_kept_bundle(const Visit& visit) const {
#pragma unroll 1
    for (int bundle = static_cast<int>(threadIdx.x); bundle < bundle_of(own_.in_tile);
         bundle += plan_.block) {
      visit(bundle, shared<Summary<C>>(plan_.memory.states)[bundle]);
    }
  }

  NORMKIT_DEVICE void summarize(const Strand<T, kIsPacked>& x) {
    const Rule& rule = problem_.rule;
    const int lines = cluster_.blocks() > 1 ? static_cast<int>(problem_.length) : lines_;
    const C inverse_count = 1 / static_cast<C>(lines * plan_.bundle);
    // A second pass over a tile that is not resident would cost memory traffic, so a round over a
    // sample of its lines comes first, and only moves the pivots.
    const int sample = lines_ >= 16 * kSampleLines ? 2 * kSampleLines : kSampleLines;
    const int sampling_rounds =
        !plan_.is_resident && rule.centres() && lines_ >= 4 * kSampleLines ? 1 : 0;
#pragma unroll 1
    for (int round = 0;; ++round) {
      const bool samples = round < sampling_rounds;
      with_statistic(rule.statistic, [&](auto statistic) {
        sum_lines<statistic()>(x, round > 0, samples ? sample : lines_,
                               samples ? ((lines_ / sample) - 1) | 1 : 1);
      });
      __syncthreads();
      flatten_layers();
      if (cluster_.blocks() > 1) {
        cluster_.begin_round();
        for_each_kept_bundle([&](int bundle, Summary<C>&) {
          const Sums<C> sums = sum_bundle(bundle);
          for (int block = 0; block < cluster_.blocks(); ++block)
            cluster_.send(block, bundle, sums);
        });
        cluster_.deliver();
      }
      bool again = samples;
      for_each_kept_bundle([&](int bundle, Summary<C>& kept) {
        const Sums<C> sums = cluster_.blocks() > 1 ? cluster_.total(bundle) : sum_bundle(bundle);
        Summary<C> summary = round > 0 ? kept : Summary<C>{};
        if (!samples) {
          again |= refine(summary, sums, inverse_count, rule, round - sampling_rounds);
        } else if (isfinite(sums.sum)) {
          summary.pivot = sums.sum / static_cast<C>(sample * plan_.bundle);
        }
        kept = summary;
      });
      if (__syncthreads_or(again) == 0) return;
    }
  }

  NORMKIT_DEVICE void finish_columns() const {
    for_each_kept_bundle([&](int bundle, Summary<C>& summary) {
      const Index group = own_.first_group + (bundle * plan_.bundle);
      const auto split_group = [&] {
        return problem_.bundle == 1 ? group : quick_divide(group, problem_.bundle);
      };
      if (split_.phase == Phase::summarize) {
        split_.partials[(split_group() * plan_.pieces.count) + piece_] = {
            widen(summary, problem_.rule), static_cast<double>(lines_ * plan_.bundle)};
        return;
      }
      const bool is_given = problem_.rule.statistic == Statistic::given;
      const Transform<C> transform =
          split_.phase == Phase::apply
              ? static_cast<const Transform<C>*>(split_.transforms)[split_group()]
              : finish(problem_, group, is_given ? given_summary<C>(problem_, group) : summary,
                       piece_ == 0);
      memcpy(shared<Transform<C>>(plan_.memory.states) + bundle, &transform, sizeof transform);
    });
  }

  /// Returns the first of this thread's lines that it has left to `apply_column`.
  NORMKIT_DEVICE int apply(const Strand<T, kIsPacked>& x) const {
    const Strand<T, kIsPacked> y(problem_, kY, own_, first_line_);
    std::array<Transform<C>, kWidth> transforms;
#pragma unroll
    for (int j = 0; j < kWidth; ++j) transforms[j] = state<Transform<C>>(own_.exists(j) ? j : 0);
    const auto apply_with = [&](auto store, const auto& parameters) {
      return for_each_line(
          x, plan_.is_resident, lines_, 1,
          [&](int line, const Unit& unit) {
            constexpr bool kChecks = store() != Store::activated;
            if (kChecks && store() != Store::bare &&
                any_has_underflowed<kWidth>(
                    problem_, [&](int j) { return unit[j]; }, [&](int j) { return transforms[j]; },
                    [&](int j) { return parameters(line, j).weight; }))
              return false;
            typename Unit::Values results;
#pragma unroll
            for (int j = 0; j < kWidth; ++j) {
              const WeightAndBias<C> own = parameters(line, j);
              results[j] = transform_value<store() != Store::bare>(unit[j], transforms[j],
                                                                   own.weight, own.bias);
            }
            if (kChecks && may_have_overflowed(problem_, results)) [[unlikely]]
              return false;
            if constexpr (store() == Store::activated) activate_inline(results);
            if constexpr (store() == Store::general) activate(problem_.epilogue, results);
            y.template store<store() == Store::general>(line, results);
            return true;
          },
          [] {});
    };

    if (plan_.parameters == Parameters::none)
      return apply_with(StoreOf<Store::bare>(), [](int, int) { return WeightAndBias<C>{}; });
    const bool by_line = plan_.parameters == Parameters::by_line;
    const bool keeps_type = !problem_.changes_type();
    const bool is_affine = keeps_type && !problem_.epilogue.has_activation();
    if (is_affine && by_line)
      return apply_with(StoreOf<Store::affine>(), [&](int line, int) { return table()[line]; });
    const auto entry = [&](int j) { return own_.exists(j) ? own_.column(j) : 0; };
    const bool is_inlined = keeps_type && !by_line &&
                            problem_.epilogue.activation == kInlinedActivation &&
                            problem_.rule.statistic == Statistic::moments;
    if (!is_affine && !is_inlined) {
      return apply_with(StoreOf<Store::general>(),
                        [&](int line, int j) { return table()[by_line ? line : entry(j)]; });
    }
    std::array<WeightAndBias<C>, kWidth> of_column;
#pragma unroll
    for (int j = 0; j < kWidth; ++j) of_column[j] = table()[entry(j)];
    const auto by_column = [&](int, int j) { return of_column[j]; };
    return is_affine ? apply_with(StoreOf<Store::affine>(), by_column)
                     : apply_with(StoreOf<Store::activated>(), by_column);
  }

  const Problem& problem_;
  const ColumnPlan& plan_;
  const Split& split_;
  Cluster<C> cluster_;
  int first_own_line_;
  int line_step_;
  OwnColumns<T, kIsPacked> own_;
  Index piece_;
  Index first_line_;
  int lines_;
};

template <class T, bool kIsPacked>
__global__ void __launch_bounds__(kMaxColumnBlock, sizeof(T) < 8 && kIsPacked ? 3 : 2)
    normalize_columns(const __grid_constant__ ColumnPlan plan, const __grid_constant__ Split split,
                      const __grid_constant__ Problem problem) {
  // The second launch starts with what the first left in L2.
  const unsigned block = split.phase == Phase::apply ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const bool is_cluster = plan.pieces.form_cluster;
  const auto inner = static_cast<unsigned>(is_cluster ? plan.pieces.count : plan.tiles);
  const unsigned outer_index = block / inner;
  const unsigned inner_index = block % inner;
  ColumnTile<T, kIsPacked>(problem, plan, split, is_cluster ? outer_index : inner_index,
                           is_cluster ? inner_index : outer_index)
      .run();
}

}  // namespace

void launch_columns(const Problem& problem, const ColumnPlan& plan, const Split& split,
                    const Queue& queue) {
  with_float_type(problem.operands[kX].dtype, [&]<class T>(T) {
    launch(plan.is_packed ? normalize_columns<T, true> : normalize_columns<T, false>,
           plan.geometry(), queue, plan, split, problem);
  });
}

}  // namespace normkit::cuda
