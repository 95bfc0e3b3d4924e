// The steps that need no tiles.
#include "cpu/schedules.hpp"

namespace normkit::cpu {

void run(const ElementwiseProblem& problem, const Workers& workers) {
  constexpr Index kElementsPerTask = 16384;
  const auto kernel = kernels().elementwise[problem.operands[ElementwiseProblem::kOut].dtype];
  const Index line = problem.kept()[0].size;
  workers.for_each(ceil_div(problem.groups, kElementsPerTask), [&](Index task, int /*worker*/) {
    const Index end = std::min(problem.groups, (task + 1) * kElementsPerTask);
    for (Index first = task * kElementsPerTask, count = 0; first < end; first += count) {
      count = std::min(line - (first % line), end - first);
      kernel(problem, first, count);
    }
  });
}

void run(const MergeProblem& problem, const Workers& workers) {
  workers.for_each_in_tasks(problem.groups, 256, [&](Index group) {
    const MergeProblem::Parts parts(problem, group);
    problem.write_merged(group, merge_parts(problem.length, MergeProblem::rule(), parts));
  });
}

}  // namespace normkit::cpu
