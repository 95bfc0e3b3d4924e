// The forward pass on tiles: sum, finish each group, and store.
#include "cuda/kernels/tile.cuh"

namespace normkit::cuda {
namespace {

/// `variance` is the batch's times its share, which may be in range although the batch's is not.
NORMKIT_DEVICE void update_running(const RunningStatistics& running, Index group, double mean,
                                   double variance) {
  const auto at = [&](int i) { return group * running.strides[i]; };
  const std::array old = {PendingNumber(running.operands[0], at(0)),
                          PendingNumber(running.operands[1], at(1))};
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const Operand& own = running.operands[i];
    // A share of 0 must forget an infinity too.
    const double kept = running.momentum == 1 ? 0 : (1 - running.momentum) * old[i].value(own, 0.0);
    write_float(own.data, own.dtype, at(i), kept + (i == 0 ? running.momentum * mean : variance));
  }
}

template <class C>
__device__ __noinline__ Transform<C> finish_extreme(const Fused& problem, Index group,
                                                    const Summary<double> summary, bool reports) {
  const Outcome<C> outcome = finish_carefully<C>(summary, problem.rule);
  if (!reports) return outcome.transform;
  problem.write_report(group, outcome.report);
  const RunningStatistics& running = problem.running;
  if (running.operands[0].data != nullptr) {
    const double variance = summary.variance < 0 ? 0 : summary.variance;
    update_running(running, group, outcome.report.mean,
                   unscale(variance * running.variance_share / summary.scale, summary.scale));
  }
  return outcome.transform;
}

template <class T, int kWidth, int kColumns>
class ResultTile : Tile<T, kWidth, kColumns, Fused> {
  using Base = Tile<T, kWidth, kColumns, Fused>;
  using Base::column_of;
  using Base::first_group_;
  using Base::plan_;
  using Base::problem_;
  using Base::ring_;
  using typename Base::C;
  using typename Base::Line;
  using typename Base::Ring;
  using typename Base::Unit;

 public:
  NORMKIT_DEVICE ResultTile(const Fused& problem, const TilePlan& plan,
                            const TileWorkspace& workspace)
      : Base(problem, plan, workspace) {}

  NORMKIT_DEVICE void run() {
    const bool is_given = this->is_given();
#pragma unroll 1
    for (Index tile = this->sums_.band(); tile < plan_.tiles; tile += plan_.bands) {
      this->open(
          tile, is_given ? plan_.inputs : 1, 0, is_given ? kVariance : -1,
          [&](int cell, const auto& pending) { this->affine_of(cell) = parameters(pending); },
          [&](int group, double mean, double variance) {
            settle(group, normkit::given_summary<C>(mean, variance),
                   {.pivot = mean, .variance = variance});
          });
      if (!is_given)
        this->summarize([&](int group, const Summary<C>& summary) {
          settle(group, summary, this->wide_summary(summary));
        });
      __syncthreads();
      if (reports()) this->for_each_of_block(this->groups_, [&](int group) { report(group); });
      if (kWidth > 1 && plan_.is_plain) {
        apply<(kWidth > 1)>();
      } else if (problem_.has(kY)) {
        apply<false>();
      }
      __syncthreads();
    }
  }

 private:
  /// The last piece is the shortest.
  [[nodiscard]] NORMKIT_DEVICE bool reports() const {
    return this->sums_.piece() == plan_.pieces.divisor - 1 &&
           (problem_.has_report() || problem_.running.operands[0].data != nullptr);
  }

  /// A NaN sends all that it touches to the careful path.
  [[nodiscard]] NORMKIT_DEVICE WeightAndBias<C> parameters(
      const typename Base::PendingParameters& pending) const {
    bool is_out_of_range = false;
    const WeightAndBias<C> own = this->fold(pending, is_out_of_range);
    return {is_out_of_range ? std::numeric_limits<C>::quiet_NaN() : own.weight, own.bias};
  }

  /// An extreme group is reported at once, and then has a NaN in place of its offset.
  NORMKIT_DEVICE void settle(int group, const Summary<C>& summary,
                             const Summary<double>& wide) const {
    Transform<C> transform;
    const bool is_plain = this->has_plain_summaries() &&
                          find_plain_transform(problem_.rule, summary, transform) &&
                          summary.variance >= 0 && isfinite(summary.offset);
    if (!is_plain) [[unlikely]]
      transform = finish_extreme<C>(problem_, first_group_ + group, wide, reports());
    this->set_transform(group, transform);
    this->finding_of(group) = {is_plain ? summary.offset : std::numeric_limits<C>::quiet_NaN(),
                               summary.variance};
  }

  NORMKIT_DEVICE void report(int group) const {
    const auto [offset, variance] = this->finding_of(group);
    if (isnan(offset)) return;
    const Transform<C> transform = this->transform_of(group);
    const Report own = {static_cast<double>(transform.pivot) + offset, variance, transform.gain};
    const auto place = this->place_of_group(first_group_ + group);
    for_each_output(own, problem_.rule, [&](int role, double value) {
      if (problem_.has(role))
        write_statistic(problem_.operands[role].data, problem_.operands[role].dtype,
                        this->offset(role, place), value);
    });
    const RunningStatistics& running = problem_.running;
    if (running.operands[0].data != nullptr)
      update_running(running, place.group, own.mean, own.variance * running.variance_share);
  }

  template <bool kIsPlain>
  NORMKIT_DEVICE void apply() {
    std::array<Transform<C>, kColumns> transforms;
    std::array<WeightAndBias<C>, kColumns> affine{};
#pragma unroll
    for (int j = 0; j < kColumns; ++j) {
      transforms[j] = this->transform_of(this->own_group(j));
      if (!ring_.goes_by_element()) affine[j] = this->affine_of(this->own_cell(j));
    }
    auto own = this->own_place(first_group_);
    std::byte* const y = this->start_of(TilePlan::kOfResult, own);
    const bool checks = problem_.rule.statistic != Statistic::moments || problem_.has(kYScale) ||
                        problem_.has(kYShift);
    // y may replace x, so a thread stores nothing more once a line needs the careful path.
    Line stop = -1;
    ring_.template walk<kIsPlain>(
        plan_.inputs,
        [&](Line line, unsigned place) {
          if (!kIsPlain && stop >= 0) return;
          if (ring_.goes_by_element()) {
            own.within = line;
            affine[0] = parameters(this->ask_parameters(own));
          }
          const Unit x = Ring::load(place, TilePlan::kOfX);
          typename Unit::Values z;
#pragma unroll
          for (int j = 0; j < kWidth; ++j)
            z[j] = transform_value<true>(x[j], transforms[column_of(j)],
                                         affine[column_of(j)].weight, affine[column_of(j)].bias);
          if constexpr (!kIsPlain) {
            if (plan_.streams_shift) {
              const Unit shift = Ring::load(place, TilePlan::kOfSecond);
#pragma unroll
              for (int j = 0; j < kWidth; ++j) z[j] += shift[j];
            }
            if (checks && is_suspect(x, z, transforms, affine)) [[unlikely]] {
              stop = line;
              return;
            }
          }
          activate_quickly<kIsPlain>(problem_.epilogue, z);
          store_results<T, kWidth>({y + ring_.offset(TilePlan::kOfResult, line),
                                    kIsPlain ? kDTypeOf<T> : problem_.operands[kY].dtype},
                                   0, z.data());
        },
        [](bool, bool) {});
    if (stop >= 0) [[unlikely]]
      store_rest(stop);
  }

  [[nodiscard]] NORMKIT_DEVICE bool is_suspect(
      const Unit& x, const typename Unit::Values& z,
      const std::array<Transform<C>, kColumns>& transforms,
      const std::array<WeightAndBias<C>, kColumns>& affine) const {
    bool are_finite = true;
#pragma unroll
    for (const C value : z) are_finite &= fabs(value) <= std::numeric_limits<C>::max();
    if (are_finite && problem_.rule.centres()) [[likely]]
      return false;
    bool found = false;
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      const Transform<C>& own = transforms[column_of(j)];
      found |=
          (!(fabs(z[j]) <= std::numeric_limits<C>::max()) && !isnan(own.gain)) ||
          (!problem_.rule.centres() && has_underflowed(x[j], own, affine[column_of(j)].weight));
    }
    return found;
  }

  /// The lines that the last pass took from `stop` on. It went up through each batch.
  NORMKIT_DEVICE void store_rest(Line stop) const {
    const Line step = plan_.members.divisor;
    const Line batch_lines = Ring::kBatch * step;
    const Line batch = stop - ((stop - ring_.first) % batch_lines);
    const bool went_up = ring_.is_backwards;
#pragma unroll 1
    for (Line line = went_up ? stop : ring_.first;
         line < (went_up ? ring_.end : min(batch + batch_lines, ring_.end)); line += step) {
#pragma unroll 1
      for (int j = 0; j < kWidth && (line < batch || line >= stop); ++j) {
        const auto own = this->own_place(first_group_, j);
        const Index element = own.within + (Index{own.cell} * plan_.cell_step) +
                              ring_.offset(TilePlan::kOfElements, line);
        store_carefully(problem_, own.group, element, this->transform_of(this->own_group(j)));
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
