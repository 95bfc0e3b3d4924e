// Columns of a few elements, such as the channels of an RGB image: a thread keeps its own in
// registers, and shares nothing.
#include "cuda/kernels/column_access.cuh"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/statistic.cuh"

namespace normkit::cuda {
namespace {

template <class T, bool kIsPacked>
__global__ void __launch_bounds__(kMaxColumnBlock)
    normalize_short_columns(const __grid_constant__ Problem problem) {
  using C = Compute<T>;
  constexpr int kWidth = side_by_side(sizeof(T));
  const OwnColumns<T, kIsPacked> own(problem, blockIdx.x, static_cast<int>(blockDim.x));
  const Strand<T, kIsPacked> x(problem, kX, own, 0);
  const auto lines = static_cast<int>(problem.length);
  const C inverse_count = 1 / static_cast<C>(lines);
  const auto for_each_line = [&](const auto& visit) {
#pragma unroll
    for (int line = 0; line < kMaxShortColumn; ++line) {
      if (line >= lines) break;
      visit(line);
    }
  };

  await_earlier_kernels();
  if (!own.exists(0)) return;
  std::array<Pack<T, kWidth>, kMaxShortColumn> units{};
  for_each_line([&](int line) { units[line] = x.load(line); });

  std::array<Summary<C>, kWidth> summaries;
  with_statistic(problem.rule.statistic, [&](auto statistic) {
    bool again = true;
#pragma unroll 1
    for (int pass = 0; again; ++pass) {
      std::array<Sums<C>, kWidth> sums;
      for_each_line([&](int line) {
#pragma unroll
        for (int j = 0; j < kWidth; ++j)
          accumulate<statistic()>(sums[j], units[line][j], summaries[j].scale, summaries[j].pivot);
      });
      again = false;
#pragma unroll
      for (int j = 0; j < kWidth; ++j)
        again |= refine(summaries[j], sums[j], inverse_count, problem.rule, pass);
    }
  });

  std::array<Transform<C>, kWidth> transforms;
  bool all_plain = true;
#pragma unroll
  for (int j = 0; j < kWidth; ++j)
    all_plain &= finish_plainly(problem, own.group(j), summaries[j], own.exists(j), transforms[j]);
  if (!all_plain) [[unlikely]] {
#pragma unroll 1
    for (int j = 0; j < kWidth && own.exists(j); ++j) {
      const Transform<C> transform = finish(problem, own.group(j), summaries[0], true);
      if (problem.has(kY)) apply_column<T>(problem, own.group(j), transform, 0, 0, lines, 1);
#pragma unroll
      for (int k = 1; k < kWidth; ++k) summaries[k - 1] = summaries[k];
    }
    return;
  }
  if (!problem.has(kY)) return;

  const Strand<T, kIsPacked> y(problem, kY, own, 0);
  for_each_line([&](int line) {
    const C weight = parameter_at<T>(problem, kWeight, 0, line);
    const C bias = parameter_at<T>(problem, kBias, 0, line);
    std::array<C, kWidth> results;
#pragma unroll
    for (int j = 0; j < kWidth; ++j)
      results[j] = transform_value<true>(units[line][j], transforms[j], weight, bias);
    y.store(line, results);
  });
}

}  // namespace

void launch_short_columns(const Problem& problem, const ColumnPlan& plan, const Queue& queue) {
  with_float_type(problem.operands[kX].dtype, [&]<class T>(T) {
    launch(plan.is_packed ? normalize_short_columns<T, true> : normalize_short_columns<T, false>,
           {ceil_div<Index>(problem.groups, plan.block * side_by_side(sizeof(T))), plan.block},
           queue, problem);
  });
}

}  // namespace normkit::cuda
