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
    this->walk(
        plan_.inputs,
        [&](Line line, const Unit* packs) {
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
            unsigned suspects = 0;
#pragma unroll
            for (int j = 0; j < kWidth; ++j)
              suspects |= fabs(z[j]) <= std::numeric_limits<C>::max() ? 0 : 1U << j;
            if (!problem_.rule.centres()) {
#pragma unroll
              for (int j = 0; j < kWidth; ++j) {
                const int column = kColumns == 1 ? 0 : j;
                suspects |=
                    has_underflowed(x[j], transforms[column], affine[column].weight) ? 1U << j : 0;
              }
            }
            if (suspects != 0) [[unlikely]]
              mend(line, suspects, z);
          }
          activate_quickly(problem_.epilogue, z);
          store_results<T, kWidth>(
              {y + this->offset(TilePlan::kOfResult, line), problem_.operands[kY].dtype}, 0,
              z.data());
        },
        [] {});
  }

  NORMKIT_DEVICE void mend(Line line, unsigned suspects, typename Unit::Values& z) const {
#pragma unroll 1
    for (; suspects != 0; suspects &= suspects - 1) {
      const int column = __ffs(static_cast<int>(suspects)) - 1;
      const auto own = this->place(column);
      const auto transform = this->template state<Transform<C>>(own.group);
      if (isnan(transform.gain)) continue;
      const C value =
          preactivate_carefully(problem_, first_group_ + own.group,
                                own.element + this->offset(TilePlan::kOfElements, line), transform);
#pragma unroll
      for (int j = 0; j < kWidth; ++j) z[j] = j == column ? value : z[j];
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
  return launch_tile_kernel(problem, plan, workspace, queue, []<class T, int kWidth, int kColumns> {
    return normalize_tiles<T, kWidth, kColumns>;
  });
}

}  // namespace normkit::cuda
