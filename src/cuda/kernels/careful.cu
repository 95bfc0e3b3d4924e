// Whole calls on the careful path, for the few layouts that no other kernel takes. A warp has a
// group, or a block if that is long.
#include "cuda/kernels/neighbours.cuh"

namespace normkit::cuda {
namespace {

constexpr int kBlock = 256;

int team_for(Index length) { return length > 16 * kWarp ? kBlock : kWarp; }

template <class Visit>
NORMKIT_DEVICE void with_own_group(int threads, Index groups, const Visit& visit) {
  Team team(threads);
  const Index group = (static_cast<Index>(blockIdx.x) * (kBlock / threads)) + team.index();
  await_earlier_kernels();
  if (group < groups) visit(group, team);
}

template <class C>
__global__ void __launch_bounds__(kBlock)
    normalize_carefully(const int threads, const __grid_constant__ Fused problem) {
  with_own_group(threads, problem.groups, [&](Index group, Team& team) {
    CarefulResults<C>(problem, group).run(problem.length, team);
  });
}

template <class C>
__global__ void __launch_bounds__(kBlock)
    careful_gradients(const int threads, void* const coefficients,
                      const __grid_constant__ Gradients problem) {
  with_own_group(threads, problem.groups, [&](Index group, Team& team) {
    auto* const own = coefficients != nullptr && team.lane == 0
                          ? static_cast<WideCoefficients<C>*>(coefficients) + group
                          : nullptr;
    differentiate_carefully<C>(problem, group, problem.length, threads, false, own);
  });
}

}  // namespace

void launch_carefully(const Fused& problem, const Queue& queue) {
  const int team = team_for(problem.length);
  launch(
      problem.dtype() == DType::float64 ? normalize_carefully<double> : normalize_carefully<float>,
      {ceil_div<Index>(problem.groups, kBlock / team), kBlock}, queue, team, problem);
}

void launch_carefully(const Gradients& problem, void* coefficients, const Queue& queue) {
  const int team = team_for(problem.length);
  launch(problem.dtype() == DType::float64 ? careful_gradients<double> : careful_gradients<float>,
         {ceil_div<Index>(problem.groups, kBlock / team), kBlock}, queue, team, coefficients,
         problem);
}

}  // namespace normkit::cuda
