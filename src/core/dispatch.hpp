// The last step of every operator: hand the problem to the back end of its device.
#pragma once

#include <algorithm>
#include <new>

#include "core/backend.hpp"
#include "core/call.hpp"

namespace normkit {

template <class AnyBackend, class AnyProblem>
void dispatch_to(const AnyBackend& backend, const Call& call, const AnyProblem& problem,
                 bool has_work, const Context& context) {
  if (context.parallel_for.run != nullptr && context.parallel_for.threads < 1) {
    call.refuse("parallel_for has ", context.parallel_for.threads,
                " threads, but needs at least 1");
  }
  call.admit_scratch(context.scratch, context.scratch_bytes);
  if (call.device().kind == DeviceKind::webgpu) call.require_within_buffers();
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

template <class AnyProblem>
void dispatch(const Call& call, const AnyProblem& problem, bool has_work, const Context& context) {
  dispatch_to(backend_for(call.operation(), call.device()), call, problem, has_work, context);
}

/// Runs two problems that have work, in turn. Neither starts unless both have their scratch memory.
template <class First, class Second>
void dispatch_both(const Call& call, const First& first, const Second& second,
                   const Context& context) {
  const auto required_by = [&](const auto& problem) {
    std::size_t bytes = 0;
    Context query = context;
    query.required_scratch_bytes = &bytes;
    dispatch(call, problem, true, query);
    return bytes;
  };
  const std::size_t required = std::max(required_by(first), required_by(second));
  if (context.required_scratch_bytes != nullptr) {
    *context.required_scratch_bytes = required;
    return;
  }
  require_scratch(call.operation(), context, required);
  const Context supplied = with_allocated_scratch(call.operation(), context, required);
  dispatch(call, first, true, supplied);
  dispatch(call, second, true, supplied);
}

}  // namespace normkit
