// Merges the parts of each group: the library's own pieces, or the caller's in merge_moments.
#include <bit>

#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/team.cuh"

namespace normkit::cuda {
namespace {

constexpr int kBlock = 128;

/// The team depends on the number of parts alone, since it shapes the sums.
struct Teams {
  int size;
  int per_block;

  explicit Teams(Index parts)
      : size(static_cast<int>(std::bit_ceil(
            static_cast<unsigned>(std::min<Index>(ceil_div<Index>(parts, 2), kMaxBlock))))),
        per_block(size > kWarp ? 1 : kBlock / size) {}

  [[nodiscard]] Geometry geometry(Index groups) const {
    return {ceil_div<Index>(groups, per_block), size * per_block};
  }

  /// Calls `finish(group, summary)` on one thread of each team.
  template <class PartsOf, class Finish>
  NORMKIT_DEVICE void merge(Index groups, Index parts, const Rule& rule, const PartsOf& parts_of,
                            const Finish& finish) const {
    const Team team(size);
    const Index group = (static_cast<Index>(blockIdx.x) * per_block) + team.index();
    await_earlier_kernels();
    // Spare teams stay for the shuffles, and repeat the last group.
    const Summary<double> whole = merge_parts(parts, rule, parts_of(min(group, groups - 1)), team);
    if (group < groups && team.lane == 0) finish(group, whole);
  }
};

template <class C>
__global__ void __launch_bounds__(kMaxBlock)
    merge_pieces(const Teams teams, const Index pieces, const Split split,
                 const __grid_constant__ Problem problem) {
  teams.merge(
      quick_divide(problem.groups, problem.bundle), pieces, problem.rule,
      [&](Index group) {
        return [parts = split.partials + (group * pieces)](Index i) { return parts[i]; };
      },
      [&](Index group, const Summary<double>& whole) {
        const Outcome<C> outcome = finish_carefully<C>(whole, problem.rule);
        static_cast<Transform<C>*>(split.transforms)[group] = outcome.transform;
        problem.write_report(group * problem.bundle, outcome.report);
      });
}

__global__ void __launch_bounds__(kMaxBlock)
    merge_moments(const Teams teams, const __grid_constant__ MergeProblem problem) {
  teams.merge(
      problem.groups, problem.length, MergeProblem::rule(),
      [&](Index group) { return MergeProblem::Parts(problem, group); },
      [&](Index group, const Summary<double>& whole) { problem.write_merged(group, whole); });
}

/// As many as fit in a kernel's arguments.
using Counts = std::array<double, 480>;

__global__ void store_counts(double* to, const __grid_constant__ Counts counts) {
  await_earlier_kernels();
  to[threadIdx.x] = counts[threadIdx.x];
}

}  // namespace

void launch_merge(const Problem& problem, Index pieces, const Split& split, const Queue& queue) {
  const Teams teams(pieces);
  launch(problem.operands[kX].dtype == DType::float64 ? merge_pieces<double> : merge_pieces<float>,
         teams.geometry(problem.groups / problem.bundle), queue, teams, pieces, split, problem);
}

void launch_merge(const MergeProblem& problem, const Queue& queue) {
  // With many groups, one thread for each reads memory in order.
  const Teams teams(problem.groups >= 4096 ? 1 : problem.length);
  launch(merge_moments, teams.geometry(problem.groups), queue, teams, problem);
}

void launch_upload_counts(const MergeProblem& problem, double* to, const Queue& queue) {
  const Operand& from = problem.operands[MergeProblem::kCounts];
  const Index stride = problem.reduced()[0].stride[MergeProblem::kCounts];
  Counts counts{};
  for (Index first = 0; first < problem.length; first += std::ssize(counts)) {
    const Index count = std::min<Index>(std::ssize(counts), problem.length - first);
    for (Index i = 0; i < count; ++i)
      counts[i] = read_number(from.data, from.dtype, (first + i) * stride);
    launch(store_counts, {1, static_cast<int>(count)}, queue, to + first, counts);
  }
}

}  // namespace normkit::cuda
