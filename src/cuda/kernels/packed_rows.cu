// The staged row kernel, for rows of whole packs.
#include "cuda/kernels/staged_rows.cuh"

namespace normkit::cuda {

void launch_packed_rows(const Problem& problem, const RowPlan& plan, const Split& split,
                        const Queue& queue) {
  launch_with_reader<PackReader>(problem, plan, split, queue);
}

}  // namespace normkit::cuda
