// The forward pass on tiles: sum, finish each group, and store.
#include "cuda/kernels/tile.cuh"

namespace normkit::cuda {
namespace {

__device__ __noinline__ void update_running(const Fused& problem, Index group,
                                            const Summary<double> summary) {
  const RunningStatistics& running = problem.running;
  const auto count = static_cast<double>(problem.length);
  // A batch's variance may be out of range although its share of the running one is not.
  const double share = running.momentum * (count / (count - 1));
  const std::array<double, 2> terms = {
      running.momentum * mean_of(summary),
      unscale((summary.variance < 0 ? 0 : summary.variance) * share / summary.scale,
              summary.scale)};
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const auto [data, dtype] = running.operands[i];
    const Index at = group * running.strides[i];
    // A share of 0 must forget an infinity too.
    const double kept =
        running.momentum == 1 ? 0 : (1 - running.momentum) * read_float<double>(data, dtype, at);
    write_float(data, dtype, at, terms[i] + kept);
  }
}

template <class C>
__device__ __noinline__ Transform<C> finish_extreme(const Fused& problem, Index group,
                                                    Summary<double> summary, bool reports) {
  if (problem.rule.statistic == Statistic::given)
    summary = {.pivot = problem.read(kMean, group), .variance = problem.read(kVariance, group)};
  const Outcome<C> outcome = finish_carefully<C>(summary, problem.rule);
  if (reports) problem.write_report(group, outcome.report);
  return outcome.transform;
}

template <class C>
__device__ __noinline__ void store_carefully(const Fused& problem, Index group, Index element,
                                             const Transform<C> transform) {
  const Epilogue& epilogue = problem.epilogue;
  const C z = preactivate_carefully(problem, group, element, transform);
  CarefulGroup<C, Fused>(problem, group)
      .write(kY, element, value_at(z, epilogue.activation, epilogue.slope_as<C>()));
}

template <class T, int kWidth, int kColumns>
class ResultTile : Tile<T, kWidth, kColumns, Fused> {
  using Base = Tile<T, kWidth, kColumns, Fused>;
  using Base::first_group_;
  using Base::plan_;
  using Base::problem_;
  using typename Base::C;
  using typename Base::Line;
  using typename Base::Unit;

 public:
  NORMKIT_DEVICE ResultTile(const Fused& problem, const TilePlan& plan,
                            const TileWorkspace& workspace)
      : Base(problem, plan, workspace) {}

  NORMKIT_DEVICE void run() {
    const bool is_given = problem_.rule.statistic == Statistic::given;
#pragma unroll 1
    for (Index tile = this->band(); tile < plan_.tiles; tile += plan_.bands) {
      this->open(tile, is_given ? plan_.inputs : 1);
      this->for_each_of_block(this->goes_by_element() ? 0 : this->cells(), [&](int cell) {
        const auto own = this->place_of_cell(cell);
        this->table()[cell] = parameters(own.group, own.element);
      });
      if (!is_given) this->summarize();
      this->for_each_of_block(this->groups_, [&](int group) { finish_group(group, is_given); });
      __syncthreads();
      if (problem_.has(kY)) apply();
      __syncthreads();
    }
  }

 private:
  /// A NaN sends all that it touches to the careful path.
  [[nodiscard]] NORMKIT_DEVICE WeightAndBias<C> parameters(int group, Index element) const {
    const Folded<C> own = this->fold(group, element);
    return {own.is_out_of_range ? std::numeric_limits<C>::quiet_NaN() : own.weight, own.bias};
  }

  NORMKIT_DEVICE void finish_group(int own, bool is_given) const {
    const Index group = first_group_ + own;
    const Summary<C> summary =
        is_given ? given_summary<C>(problem_, group) : this->template state<Summary<C>>(own);
    const bool reports = this->piece() == 0;
    Transform<C> transform;
    if (!this->has_plain_summaries() ||
        !finish_plainly(problem_, group, summary, reports, transform))
      transform = finish_extreme<C>(problem_, group, this->wide_summary(summary), reports);
    memcpy(&this->template state<Transform<C>>(own), &transform, sizeof transform);
    // The last piece is the shortest.
    if (problem_.running.operands[0].data != nullptr && this->piece() == plan_.pieces - 1)
      update_running(problem_, group, this->wide_summary(summary));
  }

  NORMKIT_DEVICE void apply() {
    std::array<Transform<C>, kColumns> transforms;
    std::array<WeightAndBias<C>, kColumns> affine{};
#pragma unroll
    for (int j = 0; j < kColumns; ++j) {
      const auto own = this->place(j);
      transforms[j] = this->template state<Transform<C>>(own.group);
      if (!this->goes_by_element()) affine[j] = this->table()[own.cell];
    }
    std::byte* const y = this->start_of(TilePlan::kOfResult, first_group_);
    const bool checks = problem_.rule.statistic != Statistic::moments || problem_.has(kYScale) ||
                        problem_.has(kYShift);
    // y may replace x, so a thread stores nothing more once a line needs the careful path.
    Line stop = -1;
    this->walk(
        plan_.inputs,
        [&](Line line, const Unit* packs) {
          if (stop >= 0) return;
          if (this->goes_by_element()) affine[0] = parameters(this->place(0).group, line);
          const Unit x = Unit::load(reinterpret_cast<const T*>(packs));
          typename Unit::Values z;
#pragma unroll
          for (int j = 0; j < kWidth; ++j) {
            const int column = kColumns == 1 ? 0 : j;
            z[j] = transform_value<true>(x[j], transforms[column], affine[column].weight,
                                         affine[column].bias);
          }
          if (plan_.streams_shift) {
            const Unit shift = Unit::load(reinterpret_cast<const T*>(packs + kTileBlock));
#pragma unroll
            for (int j = 0; j < kWidth; ++j) z[j] += shift[j];
          }
          if (checks) {
            bool is_suspect = false;
#pragma unroll
            for (int j = 0; j < kWidth; ++j)
              is_suspect |= !(fabs(z[j]) <= std::numeric_limits<C>::max()) &&
                            !isnan(transforms[kColumns == 1 ? 0 : j].gain);
            if (!problem_.rule.centres()) {
#pragma unroll
              for (int j = 0; j < kWidth; ++j) {
                const int column = kColumns == 1 ? 0 : j;
                is_suspect |= has_underflowed(x[j], transforms[column], affine[column].weight);
              }
            }
            if (is_suspect) [[unlikely]] {
              stop = line;
              return;
            }
          }
          activate_quickly(problem_.epilogue, z);
          store_results<T, kWidth>(
              {y + this->offset(TilePlan::kOfResult, line), problem_.operands[kY].dtype}, 0,
              z.data());
        },
        [] {});
    if (stop >= 0) [[unlikely]]
      store_rest(stop);
  }

  /// The lines that the last pass took from `stop` on. It went up through each batch.
  NORMKIT_DEVICE void store_rest(Line stop) const {
    const Line step = plan_.members.divisor;
    const Line batch_lines = Base::kBatch * step;
    const Line batch = stop - ((stop - this->first_) % batch_lines);
    const bool went_up = this->is_backwards_;
#pragma unroll 1
    for (Line line = went_up ? stop : this->first_;
         line < (went_up ? this->end_ : min(batch + batch_lines, this->end_)); line += step) {
#pragma unroll 1
      for (int j = 0; j < kWidth && (line < batch || line >= stop); ++j) {
        const auto own = this->place(j);
        store_carefully(problem_, first_group_ + own.group,
                        own.element + this->offset(TilePlan::kOfElements, line),
                        this->template state<Transform<C>>(own.group));
      }
    }
  }
};

template <class T, int kWidth, int kColumns>
__global__ void __launch_bounds__(kTileBlock, 2)
    normalize_tiles(const __grid_constant__ TilePlan plan,
                    const __grid_constant__ TileWorkspace workspace,
                    const __grid_constant__ Fused problem) {
  ResultTile<T, kWidth, kColumns>(problem, plan, workspace).run();
}

}  // namespace

bool launch_tiles(const Fused& problem, const TilePlan& plan, const TileWorkspace& workspace,
                  const Queue& queue) {
  return launch_tile_kernel(problem, plan, workspace, queue,
                            []<class T, int kWidth, int kColumns>(TileShape<T, kWidth, kColumns>) {
                              return normalize_tiles<T, kWidth, kColumns>;
                            });
}

}  // namespace normkit::cuda
