#include "core/backend.hpp"

#include "core/fail.hpp"
#include "webgpu/native/devices.hpp"
#include "webgpu/native/executor.hpp"

namespace normkit {
namespace webgpu {
namespace {

/// The device keeps its own scratch memory, so a call needs none of the caller's.
template <class AnyProblem>
void plan_and_run(const AnyProblem& problem, const Job& job) {
  Session session = session_on(job.operation, job.device);
  if (job.answer_scratch_query(0)) return;
  Executor executor(session);
  executor.run(plan(problem, executor.target()),
               static_cast<WGPUCommandEncoder>(job.context->stream));
}

Session session_without_encoder(std::string_view operation, Device device, const void* stream) {
  if (stream != nullptr) {
    fail(ErrorCode::invalid_value, operation, "stream is a command encoder, but must be null on ",
         device, ", where only submitted work can be waited for");
  }
  return session_on(operation, device);
}

class WebGpuBackend final : public Backend {
 public:
  void run(const Problem& problem, const Job& job) const override { plan_and_run(problem, job); }
  void run(const LrnProblem& problem, const Job& job) const override { plan_and_run(problem, job); }
  void run(const MergeProblem& problem, const Job& job) const override {
    plan_and_run(problem, job);
  }
  void run(const ElementwiseProblem& problem, const Job& job) const override {
    plan_and_run(problem, job);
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

const Backend* webgpu_backend() { return &webgpu::kWebGpuBackend; }

}  // namespace normkit
