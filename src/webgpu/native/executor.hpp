// Replays plans on a device.
#pragma once

#include <vector>

#include "webgpu/native/memory.hpp"

namespace normkit::webgpu {

class Executor {
 public:
  explicit Executor(Session& session);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor() = default;

  /// For planning; it numbers the buffers that `run` binds.
  [[nodiscard]] const Target& target() const { return target_; }

  /// Records into `encoder`, or submits at once if that is null. Whatever can fail comes first.
  void run(const Schedule& schedule, WGPUCommandEncoder encoder);

 private:
  Location locate(const void* address);
  const Pipeline& pipeline_of(const Program& program);
  void prepare_buffers(const Schedule& schedule);
  [[nodiscard]] WGPUBuffer buffer(int number) const;
  SharedBindGroup bind(const Dispatch& dispatch, const Pipeline& pipeline, Index number);

  Session& session_;
  Target target_;
  std::vector<std::shared_ptr<WGPUBufferImpl>> buffers_;
  /// Its owner may destroy it, which only making a bind group would report without aborting.
  bool has_imported_buffer_ = false;
  WGPUBuffer uniforms_ = nullptr;
  /// Each call has its own, since a caller's encoder may be submitted much later.
  Owned<WGPUBuffer> upload_;
};

/// Settles the device's optional `Capabilities` by trying them.
void probe(Session& session);

}  // namespace normkit::webgpu
