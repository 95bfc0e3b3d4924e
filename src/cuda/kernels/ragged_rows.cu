// The staged row kernel, for rows of any other length.
#include "cuda/kernels/staged_rows.cuh"

namespace normkit::cuda {
namespace {

template <class T>
using LoneReader = ElementReader<T, 1>;
template <class T>
using SmallTeamReader = ElementReader<T, kSmallTeam>;
template <class T>
using WarpReader = ElementReader<T, kWarp>;

}  // namespace

void launch_ragged_rows(const Problem& problem, const RowPlan& plan, const Split& split,
                        const Queue& queue) {
  const auto launcher = plan.team == 1            ? launch_with_reader<LoneReader>
                        : plan.team == kSmallTeam ? launch_with_reader<SmallTeamReader>
                                                  : launch_with_reader<WarpReader>;
  launcher(problem, plan, split, queue);
}

}  // namespace normkit::cuda
