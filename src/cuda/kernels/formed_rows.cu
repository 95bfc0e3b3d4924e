// Rows whose neighbours have one of the forms of row_forms.hpp.
#include "cuda/kernels/fused_row.cuh"

namespace normkit::cuda {

void launch_formed_rows(const Fused& problem, const UnitPlan& plan, const Queue& queue) {
  (plan.units == 1 ? launch_rows_as<float, 1, true, true>
                   : launch_rows_as<float, kMaxUnits, true, true>)(problem, plan, queue);
}

}  // namespace normkit::cuda
