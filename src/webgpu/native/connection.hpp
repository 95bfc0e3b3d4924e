// One WebGPU device, what normkit keeps on it, and a call's hold on it.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

#include "webgpu/native/api.hpp"
#include "webgpu/native/bind_groups.hpp"
#include "webgpu/native/driver_use.hpp"
#include "webgpu/planner/plan.hpp"

namespace normkit::webgpu {

struct Pipeline {
  Owned<WGPUBindGroupLayout> layout;
  Owned<WGPUComputePipeline> pipeline;
};

struct Connection {
  Connection() = default;
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  /// The device's callback sets it too, and may outlive the connection.
  std::atomic<bool>* is_lost = nullptr;
  Owned<WGPUDevice> device;
  Owned<WGPUQueue> queue;
  Capabilities capabilities;
  BindGroups bind_groups;

  std::mutex mutex;  ///< Guards the rest, and the device's stack of error scopes.
  std::map<Program, Pipeline> pipelines;
  /// By their contents, which never change, since a caller's encoder may be submitted much later.
  std::unordered_map<std::string, Owned<WGPUBuffer>> uniforms;
  /// The calls of a `Recording` share one pass, since beginning one costs more than a small call.
  std::map<WGPUCommandEncoder, Owned<WGPUComputePassEncoder>> open_passes;
  /// Calls can share it, since the device runs them one after another.
  Owned<WGPUBuffer> scratch;
  /// For small reads, which allocating one would slow.
  Owned<WGPUBuffer> staging;
  Owned<WGPUBuffer> spare_input;
  Owned<WGPUBuffer> spare_output;
  std::uint64_t submissions = 0;
  std::optional<WGPUSubmissionIndex> checkpoint;
};

[[noreturn]] void fail_as_lost(std::string_view operation);

/// Locks a connection and turns the device's errors into exceptions. wgpu-native aborts when it is
/// asked to submit or map an invalid object, so nothing gets that far unchecked.
class Session {
 public:
  Session(std::string_view operation, std::shared_ptr<Connection> connection);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  [[nodiscard]] std::string_view operation() const { return operation_; }
  [[nodiscard]] const std::shared_ptr<Connection>& shared() const { return connection_; }
  Connection* operator->() const { return connection_.get(); }
  [[nodiscard]] WGPUDevice device() const { return connection_->device.get(); }

  /// Throws if anything has failed since the last check.
  void check();

  /// Zeroed, and mapped if it has the usage MapWrite; refused beyond the device's limit.
  Owned<WGPUBuffer> create_buffer(Index bytes, WGPUBufferUsage usage);
  /// These two take whole words, and submit at once.
  void write(WGPUBuffer buffer, Index offset, const void* data, Index bytes);
  void copy(WGPUBuffer to, Index to_offset, WGPUBuffer from, Index from_offset, Index bytes);

  Owned<WGPUCommandEncoder> create_encoder();
  void submit(Owned<WGPUCommandEncoder> encoder);
  /// For all that has been submitted.
  void wait();

 private:
  struct Failure {
    WGPUErrorType type = WGPUErrorType_NoError;
    std::string message;
  };

  void push_scopes() const;
  [[nodiscard]] Failure pop_scopes() const;
  void require_alive() const;
  void call_or_lose_device(const std::function<void()>& call);

  std::string_view operation_;
  DriverUse use_{operation_};
  std::shared_ptr<Connection> connection_;
  std::scoped_lock<std::mutex> lock_;
};

}  // namespace normkit::webgpu
