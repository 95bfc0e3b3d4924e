#include "webgpu/planner/backend.hpp"

#include <algorithm>
#include <iterator>
#include <span>

namespace normkit::webgpu {
namespace {

template <class Kind>
concept Plannable = requires(const Kind& step, const Target& target) { plan(step, target); };

/// The engine that joins the steps' dispatches. A step is planned when it is run, since only then
/// do its temporaries lie in a buffer.
struct Collector {
  struct Deferred {
    Index workspace_bytes = 0;
  };

  const Job& job;
  const Target& target;
  const Allocate& new_buffer;
  Schedule all = {};

  static Deferred prepare(const Plannable auto& /*step*/) { return {}; }

  [[nodiscard]] std::span<std::byte> allocate(std::size_t bytes) const {
    std::byte* const supplied = job.supplied_scratch(bytes);
    if (bytes == 0 || supplied != nullptr) return {supplied, bytes};
    return {static_cast<std::byte*>(new_buffer(bytes)), bytes};
  }

  void run(const Plannable auto& step, Deferred /*schedule*/, std::byte* /*workspace*/) {
    Schedule own = plan(step, target);
    std::ranges::move(own.dispatches, std::back_inserter(all.dispatches));
    all.workspace_bytes = std::max(all.workspace_bytes, own.workspace_bytes);
    // Only merge_moments has one, and is a single step.
    if (!own.upload.empty()) all.upload = std::move(own.upload);
  }
};

struct Explainer {
  const Target& target;

  [[nodiscard]] Schedule prepare(const Plannable auto& step) const { return plan(step, target); }

  /// A kernel is listed once, however many boxes its tensors are cut into.
  static void describe(const auto& /*step*/, const Schedule& schedule,
                       std::vector<Explanation::Kernel>& list) {
    const std::vector<Dispatch>& all = schedule.dispatches;
    for (const Dispatch& dispatch : all) {
      const Label& label = dispatch.label;
      if (&*std::ranges::find(all, label, &Dispatch::label) != &dispatch) continue;
      const auto count = std::ranges::count(all, label, &Dispatch::label);
      list.push_back({std::string(label.kernel),
                      join(label.phase, ", ", dispatch.uniforms.workgroups, " workgroups",
                           count == 1 ? "" : join(" in the first of ", count, " dispatches")),
                      label.passes, label.is_slow});
    }
  }
};

struct Model {
  std::string_view name;
  Capabilities capabilities;
};

constexpr std::array kModels = {Model{"default", {}}, Model{"desktop",
                                                            {.max_binding_bytes = Index{1} << 31,
                                                             .max_buffer_bytes = Index{1} << 32,
                                                             .max_workgroup = 1024,
                                                             .max_storage_buffers = 16,
                                                             .has_subgroups = true,
                                                             .packs_to_nearest_even = true,
                                                             .unpacks_subnormals = true}}};

}  // namespace

BackendInfo PlanningBackend::describe() const {
  return {"webgpu",
          {},
          "normkit was built without WebGPU; build it again with the headers of wgpu-native 27"};
}

void PlanningBackend::explain(Plan& plan, const Job& job) const {
  explain_for(choose_model(kModels, job).capabilities, plan, job);
}

void PlanningBackend::explain_for(const Capabilities& capabilities, Plan& plan,
                                  const Job& job) const {
  std::vector<std::uintptr_t> buffers;
  const auto locate = [&](const void* data) -> Location {
    const auto address = reinterpret_cast<std::uintptr_t>(data);
    const std::optional<AddressRange> real = buffer_of(address);
    // Any other tensor lies in the middle of a buffer of its own, as aligned as its address is.
    const std::uintptr_t key = real ? real->begin : address;
    const auto number = static_cast<int>(std::ranges::find(buffers, key) - buffers.begin());
    if (number == std::ssize(buffers)) buffers.push_back(key);
    if (real)
      return {number, static_cast<Index>(address - key), static_cast<Index>(real->end - key)};
    constexpr auto kMiddle = static_cast<Index>(kMaxBufferBytes);
    const auto alignment = static_cast<std::uintptr_t>(capabilities.binding_alignment);
    return {number, kMiddle + static_cast<Index>(address % alignment), 3 * kMiddle};
  };
  const Target target = {job.operation, capabilities, locate, true};
  Explainer explainer = {target};
  explain_with(explainer, plan, job);
}

Schedule schedule_steps(Plan& plan, const Job& job, const Target& target,
                        const Allocate& allocate) {
  Collector collector = {job, target, allocate};
  execute_with(collector, plan, job);
  return std::move(collector.all);
}

}  // namespace normkit::webgpu
