// A backward pass of any layout, as a list of steps: x's statistics from the forward kernels, the
// sums of each group and of each parameter, and then dx.
#pragma once

#include <variant>
#include <vector>

#include "backward/problem.hpp"
#include "backward/steps.hpp"

namespace normkit::backward {

using Step = std::variant<Problem, Sweep, Finish, Mend>;

/// How many elements of a cell a back end sums as one piece. It must follow from the layout alone.
using PieceLength = Index (*)(const Sweep& sweep);

struct Stages {
  std::vector<Step> steps;
  Index table_bytes = 0;
};

/// The steps, of which there is at least one, share tables in `scratch`. Planning touches none.
Stages plan_stages(const Gradients& problem, PieceLength piece_length, std::byte* scratch);

/// For plain rows, whose kernel has left Σdy and Σdy·x̂ of each column in `sums`.
Finish finish_columns(const Gradients& problem, const SumTable& sums);

/// `allocate(bytes)` gives the back end's scratch memory, and `run(step)` takes a `Sweep`, a
/// `Finish` or a `Mend`.
template <class Allocate, class Run>
void run_in_stages(const Gradients& problem, const Job& job, PieceLength piece_length,
                   const Allocate& allocate, const Run& run) {
  const normkit::Backend& forward = backend_for(job.operation, job.device);
  Context context = *job.context;
  const Job forward_job = {job.operation, job.device, &context};
  // Any address serves a query, as long as operands that are there don't look left out.
  alignas(Job::kScratchAlignment) static std::byte stand_in;
  const Stages sized = plan_stages(problem, piece_length, &stand_in);
  std::size_t forward_bytes = 0;
  context.required_scratch_bytes = &forward_bytes;
  if (const auto* const measuring = std::get_if<Problem>(sized.steps.data()))
    forward.run(*measuring, forward_job);
  const Index bytes = sized.table_bytes + static_cast<Index>(forward_bytes);
  if (job.answer_scratch_query(static_cast<std::size_t>(bytes))) return;

  const auto scratch = allocate(bytes);
  context.required_scratch_bytes = nullptr;
  context.scratch = scratch.data() + sized.table_bytes;
  context.scratch_bytes = forward_bytes;
  for (const Step& step : plan_stages(problem, piece_length, scratch.data()).steps) {
    if (const auto* const measuring = std::get_if<Problem>(&step))
      forward.run(*measuring, forward_job);
    if (const auto* const sweep = std::get_if<Sweep>(&step)) run(*sweep);
    if (const auto* const finish = std::get_if<Finish>(&step)) run(*finish);
    if (const auto* const mend = std::get_if<Mend>(&step)) run(*mend);
  }
}

}  // namespace normkit::backward
