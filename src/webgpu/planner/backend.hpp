// The part of the back end that needs no device.
#pragma once

#include "core/backend.hpp"
#include "webgpu/planner/plan.hpp"

namespace normkit::webgpu {

inline constexpr Support kSupport = {.name = "WebGPU",
                                     .has_float64 = false,
                                     .has_gradients = false,
                                     .has_unified_addresses = false,
                                     .max_buffer_bytes = kMaxBufferBytes};

/// All that a build without WebGPU has of the back end.
class PlanningBackend : public Backend {
 public:
  [[nodiscard]] const Support& support(Device /*device*/) const override { return kSupport; }
  [[nodiscard]] BackendInfo describe() const override;
  void explain(Plan& plan, const Job& job) const override;

 protected:
  ~PlanningBackend() = default;

  void explain_for(const Capabilities& capabilities, Plan& plan, const Job& job) const;
};

/// Gives a buffer of so many bytes, which lasts until the schedule has run.
using Allocate = std::function<void*(std::size_t bytes)>;

/// The dispatches of all of a plan's steps, or none after a query for scratch memory. That is only
/// for the temporaries, since a device keeps what a step needs within itself.
Schedule schedule_steps(Plan& plan, const Job& job, const Target& target, const Allocate& allocate);

}  // namespace normkit::webgpu
