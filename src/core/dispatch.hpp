// The last step of every operator: hand the problem to the back end of its device.
#pragma once

#include <new>

#include "core/backend.hpp"
#include "core/call.hpp"

namespace normkit {

template <class AnyProblem>
void dispatch(const Call& call, const AnyProblem& problem, bool has_work, const Context& context) {
  const Backend& backend = backend_for(call.operation(), call.device());
  if (context.parallel_for.run != nullptr && context.parallel_for.threads < 1) {
    call.refuse("parallel_for has ", context.parallel_for.threads,
                " threads, but needs at least 1");
  }
  call.admit_scratch(context.scratch, context.scratch_bytes);
  const Job job = {.operation = call.operation(), .device = call.device(), .context = &context};
  if (!has_work) {
    (void)job.answer_scratch_query(0);
    return;
  }
  try {
    backend.run(problem, job);
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::out_of_memory, call.operation(), "out of host memory");
  }
}

}  // namespace normkit
