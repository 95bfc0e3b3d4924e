// What the core asks of a back end, and the rules for scratch memory that all of them follow.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "core/problem.hpp"
#include "normkit/context.hpp"
#include "normkit/runtime.hpp"

namespace normkit {

/// Where and how a problem runs.
struct Job {
  std::string_view operation;
  Device device;
  const Context* context;

  /// If the caller asked only how much scratch memory is needed, answers and returns true.
  [[nodiscard]] bool answer_scratch_query(std::size_t bytes) const {
    if (context->required_scratch_bytes == nullptr) return false;
    *context->required_scratch_bytes = bytes == 0 ? 0 : bytes + kScratchAlignment - 1;
    return true;
  }

  /// `bytes` of the caller's scratch memory or from its allocator, aligned; null if it gave
  /// neither.
  [[nodiscard]] std::byte* supplied_scratch(std::size_t bytes) const;

  static constexpr std::size_t kScratchAlignment = 64;
};

/// Refuses scratch memory smaller than a query's answer, if the caller gave any.
void require_scratch(std::string_view operation, const Context& context, std::size_t required);

/// The context, with `bytes` from its allocator if it has one and no scratch memory.
Context with_allocated_scratch(std::string_view operation, Context context, std::size_t bytes);

/// Each WebGPU buffer has addresses for this many bytes.
inline constexpr std::uint64_t kMaxWebGpuBuffer = std::uint64_t{1} << 39U;

struct AddressRange {
  std::uintptr_t begin;
  std::uintptr_t end;
};

class Backend {
 public:
  virtual void run(const Problem& problem, const Job& job) const = 0;
  virtual void run(const LrnProblem& problem, const Job& job) const = 0;
  virtual void run(const MergeProblem& problem, const Job& job) const = 0;
  virtual void run(const BlendProblem& problem, const Job& job) const = 0;

  [[nodiscard]] virtual BackendInfo describe() const = 0;
  [[nodiscard]] virtual void* allocate(std::size_t bytes, Device device) const = 0;
  virtual void release(void* data, std::size_t bytes, Device device) const noexcept = 0;
  /// The buffer that an address belongs to, where that is known.
  [[nodiscard]] virtual std::optional<AddressRange> buffer_of(std::uintptr_t /*address*/) const {
    return std::nullopt;
  }
  /// One end is on `device`, and the other there or on the host.
  virtual void copy(void* to, const void* from, std::size_t bytes, Device device,
                    void* stream) const = 0;
  virtual void synchronize(Device device, void* stream) const = 0;

 protected:
  // Back ends are stateless constants, so that they outlive every caller.
  ~Backend() = default;
};

const Backend& cpu_backend();
const Backend& cuda_backend();
/// Null in a build without it.
const Backend* webgpu_backend();

inline constexpr const char* kBuiltWithoutWebGpu =
    "normkit was built without WebGPU; build it again with the headers of wgpu-native 27";

constexpr bool is_known(Device device) {
  return device == Device::cpu() ||
         ((device.kind == DeviceKind::cuda || device.kind == DeviceKind::webgpu) &&
          device.index >= 0);
}

/// Refuses a device whose back end is not in this build.
const Backend& backend_for(std::string_view operation, Device device);

}  // namespace normkit
