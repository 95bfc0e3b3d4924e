// Rows whose neighbours have one of the forms of row_forms.hpp.
#include "cuda/kernels/fused_row.cuh"

namespace normkit::cuda {

void launch_formed_rows(const Fused& problem, const UnitPlan& plan, const Queue& queue) {
  constexpr int kAll = 2 * forms::kOfResults.size();
  constexpr int kLight = 2 * forms::kLight;
  (plan.units == 1 ? launch_rows_as<float, 1, true, 0, kAll>
   : is_light(plan.form)
       ? launch_rows_as<float, kMaxUnits, true, 0, kLight>
       : launch_rows_as<float, kMaxUnits, true, kLight, kAll>)(problem, plan, queue);
}

}  // namespace normkit::cuda
