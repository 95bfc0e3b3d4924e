// Rows whose neighbours have no form of their own.
#include "cuda/kernels/fused_row.cuh"

namespace normkit::cuda {

void launch_fused_rows(const Fused& problem, const UnitPlan& plan, const Queue& queue) {
  (plan.form >= 0                      ? launch_formed_rows
   : problem.dtype() == DType::float64 ? launch_rows_as<double, 1, false>
   : plan.is_quick ? launch_rows_as<float, kMaxUnits, true>
                   : launch_rows_as<float, kMaxUnits, false>)(problem, plan, queue);
}

}  // namespace normkit::cuda
