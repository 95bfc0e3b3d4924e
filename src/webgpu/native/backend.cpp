#include "webgpu/planner/backend.hpp"

#include "core/fail.hpp"
#include "webgpu/native/devices.hpp"
#include "webgpu/native/executor.hpp"

namespace normkit {
namespace webgpu {
namespace {

Session session_without_encoder(std::string_view operation, Device device, const void* stream) {
  if (stream != nullptr) {
    fail(ErrorCode::invalid_value, operation, "stream is a command encoder, but must be null on ",
         device, ", where only submitted work can be waited for");
  }
  return session_on(operation, device);
}

class WebGpuBackend final : public PlanningBackend {
 public:
  void explain(Plan& plan, const Job& job) const override {
    // A device that a program has shared is open, but is not listed.
    const bool is_open = job.context->explanation->model.empty() && find_connection(job.device);
    if (!is_open && !explains_own_device(job)) return PlanningBackend::explain(plan, job);
    explain_for(connection_of(job.operation, job.device)->capabilities, plan, job);
  }

  void execute(Plan& plan, const Job& job) const override {
    if (plan.steps().empty() && job.context->required_scratch_bytes == nullptr) return;
    Session session = session_on(job.operation, job.device);
    std::unique_ptr<void, decltype(&forget)> temporaries(nullptr, forget);
    Executor executor(session);
    const Schedule schedule = schedule_steps(plan, job, executor.target(), [&](std::size_t bytes) {
      temporaries.reset(webgpu::allocate(session, bytes));
      return temporaries.get();
    });
    if (!schedule.dispatches.empty())
      executor.run(schedule, static_cast<WGPUCommandEncoder>(job.context->stream));
  }

  [[nodiscard]] BackendInfo describe() const override { return describe_devices(); }

  [[nodiscard]] void* allocate(std::size_t bytes, Device device) const override {
    Session session = session_on("Buffer", device);
    return webgpu::allocate(session, bytes);
  }

  void release(void* data, std::size_t /*bytes*/, Device /*device*/) const noexcept override {
    forget(data);
  }

  [[nodiscard]] std::optional<AddressRange> buffer_of(std::uintptr_t address) const override {
    return webgpu::buffer_of(address);
  }

  void copy(void* to, const void* from, std::size_t bytes, Device device,
            void* stream) const override {
    Session session = session_without_encoder("copy_bytes", device, stream);
    webgpu::copy(session, to, from, bytes);
  }

  void synchronize(Device device, void* stream) const override {
    session_without_encoder("synchronize", device, stream).wait();
  }
};

constexpr WebGpuBackend kWebGpuBackend;

}  // namespace
}  // namespace webgpu

const Backend& webgpu_backend() { return webgpu::kWebGpuBackend; }

}  // namespace normkit
