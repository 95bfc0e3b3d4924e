// What the core asks of a back end, and the one way in which all of them carry out a plan.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>

#include "core/fail.hpp"
#include "core/plan.hpp"
#include "normkit/context.hpp"
#include "normkit/explain.hpp"
#include "normkit/runtime.hpp"

namespace normkit {

/// What a back end can do. The core refuses the rest by name.
struct Support {
  const char* name;
  bool has_float64 = true;
  bool has_gradients = true;
  bool has_neighbours = true;  ///< It takes `Fused` steps.
  /// Its `Fused` steps do. Otherwise that is left to elementwise steps.
  bool updates_running_statistics = false;
  /// It copies straight to and from any other back end that has such addresses.
  bool has_unified_addresses = true;
  /// If set, tensors lie in buffers of at most this size, which `Backend::buffer_of` knows.
  std::uint64_t max_buffer_bytes = 0;
  /// A bit for each `Option` that may differ from its default.
  std::uint32_t options = std::numeric_limits<std::uint32_t>::max();
};

/// Where and how a plan runs.
struct Job {
  std::string_view operation;
  Device device;
  const Context* context;

  /// `bytes` of the caller's scratch memory or from its allocator, aligned; null if it gave
  /// neither.
  [[nodiscard]] std::byte* supplied_scratch(std::size_t bytes) const;
};

struct AddressRange {
  std::uintptr_t begin;
  std::uintptr_t end;
};

/// A back end that this build leaves out still plans, and refuses all else as unavailable.
class Backend {
 public:
  [[nodiscard]] virtual const Support& support(Device device) const = 0;
  [[nodiscard]] virtual BackendInfo describe() const = 0;

  /// Whether it can quantize within this step, and y then have the bits that it has without.
  /// Otherwise y goes to memory, and a second step `only_quantizes`.
  [[nodiscard]] virtual bool quantizes_within(const Fused& /*problem*/) const { return true; }

  /// Whether it is quicker on this problem as a `Fused` step, although that has no neighbours.
  [[nodiscard]] virtual bool prefers_fused(const Problem& /*problem*/) const { return false; }

  /// Whether it is quicker to copy x into y, which lies in another order, and to go on in place.
  [[nodiscard]] virtual bool prefers_order_of_y(const Problem& /*problem*/) const { return false; }

  /// Fills in the context's explanation.
  virtual void explain(Plan& plan, const Job& job) const;
  virtual void execute(Plan& plan, const Job& job) const;

  [[nodiscard]] virtual void* allocate(std::size_t bytes, Device device) const;
  virtual void release(void* /*data*/, std::size_t /*bytes*/, Device /*device*/) const noexcept {}
  [[nodiscard]] virtual std::optional<AddressRange> buffer_of(std::uintptr_t /*address*/) const {
    return std::nullopt;
  }
  /// One end is on `device`, and the other there or on the host.
  virtual void copy(void* to, const void* from, std::size_t bytes, Device device,
                    void* stream) const;
  virtual void synchronize(Device device, void* stream) const;

 protected:
  // Back ends are stateless constants, so that they outlive every caller.
  ~Backend() = default;

  /// Whether an explanation is to be for the job's own device, rather than for a model.
  [[nodiscard]] bool explains_own_device(const Job& job) const;

 private:
  [[noreturn]] void refuse(std::string_view operation, Device device) const;
};

const Backend& cpu_backend();
const Backend& cuda_backend();
const Backend& webgpu_backend();

/// Null for a device of no known kind.
const Backend* find_backend(Device device);
const Backend& backend_for(std::string_view operation, Device device);

/// The one of `models` that the job's explanation names, or else the first, which it then names.
template <class Models>
const auto& choose_model(const Models& models, const Job& job) {
  std::string& wanted = job.context->explanation->model;
  if (wanted.empty()) wanted = models.front().name;
  std::string names;
  for (const auto& model : models) {
    if (model.name == wanted) return model;
    names += join(names.empty() ? "" : " or ", model.name);
  }
  fail(ErrorCode::invalid_value, job.operation, "model is '", wanted, "', but on ", job.device,
       " must be ", names);
}

// A back end gives the two functions below an engine, which has for each kind of step that it
// takes:
//
//     schedule = engine.prepare(step)          plain data, with its `workspace_bytes`
//     engine.describe(step, schedule, list)    appends its kernels to an explanation
//     engine.run(step, schedule, workspace)
//     engine.allocate(bytes)                   the workspace, from the job or else its own

/// Calls `visit(step, schedule)`.
template <class Engine, class Visit>
void with_schedule(const Step& step, Engine& engine, const Visit& visit) {
  std::visit(
      [&](const auto& own) {
        if constexpr (requires { engine.prepare(own); }) {
          visit(own, engine.prepare(own));
        } else {
          std::abort();  // Its `Support` has had the core refuse the call.
        }
      },
      step);
}

template <class Engine>
std::size_t workspace_bytes(Plan& plan, Engine& engine) {
  Index most = 0;
  for (const Step& step : plan.steps()) {
    with_schedule(step, engine, [&](const auto& /*own*/, const auto& schedule) {
      most = std::max(most, schedule.workspace_bytes);
    });
  }
  return plan.temporary_bytes() + static_cast<std::size_t>(most);
}

template <class Engine>
void explain_with(Engine& engine, Plan& plan, const Job& job) {
  Explanation& explanation = *job.context->explanation;
  explanation.kernels.clear();
  explanation.workspace_bytes = workspace_bytes(plan, engine);
  for (const Step& step : plan.steps()) {
    with_schedule(step, engine, [&](const auto& own, const auto& schedule) {
      engine.describe(own, schedule, explanation.kernels);
    });
  }
}

/// Runs the plan, or answers a query for its scratch memory.
template <class Engine>
void execute_with(Engine& engine, Plan& plan, const Job& job) {
  std::size_t* const query = job.context->required_scratch_bytes;
  const bool is_lone_step =
      query == nullptr && plan.steps().size() == 1 && plan.temporary_bytes() == 0;
  if (is_lone_step) {
    return with_schedule(plan.steps()[0], engine, [&](const auto& own, const auto& schedule) {
      const auto workspace = engine.allocate(static_cast<std::size_t>(schedule.workspace_bytes));
      engine.run(own, schedule, workspace.data());
    });
  }
  const std::size_t bytes = workspace_bytes(plan, engine);
  if (query != nullptr) {
    *query = bytes == 0 ? 0 : bytes + Plan::kAlignment - 1;
    return;
  }
  const auto workspace = engine.allocate(bytes);
  plan.place(workspace.data());
  for (const Step& step : plan.steps()) {
    with_schedule(step, engine, [&](const auto& own, const auto& schedule) {
      engine.run(own, schedule, workspace.data() + plan.temporary_bytes());
    });
  }
}

}  // namespace normkit
