#include "webgpu/native/connection.hpp"

#include <cstring>
#include <utility>

#include "core/fail.hpp"
#include "platform/abort_trap.hpp"

namespace normkit::webgpu {

/// At each checkpoint the host waits for the one before. Submissions that wait for the device take
/// host memory, which wgpu-native never gives back.
constexpr std::uint64_t kSubmissionsPerCheckpoint = 64;

// Releasing a device waits for it, which fails if it is lost.
Connection::~Connection() {
  if (!device || !*is_lost) return;
  (void)queue.release();   // NOLINT(bugprone-unused-return-value)
  (void)device.release();  // NOLINT(bugprone-unused-return-value)
}

void fail_as_lost(std::string_view operation) {
  fail(ErrorCode::device_failure, operation, "the WebGPU device is lost");
}

Session::Session(std::string_view operation, std::shared_ptr<Connection> connection)
    : operation_(operation), connection_(std::move(connection)), lock_(connection_->mutex) {
  require_alive();
  push_scopes();
}

Session::~Session() { (void)pop_scopes(); }

void Session::push_scopes() const {
  api().DevicePushErrorScope(device(), WGPUErrorFilter_Validation);
  api().DevicePushErrorScope(device(), WGPUErrorFilter_OutOfMemory);
}

// wgpu-native calls back before it returns. Exhausted memory comes first, as it makes objects
// invalid.
Session::Failure Session::pop_scopes() const {
  Failure first;
  WGPUPopErrorScopeCallbackInfo info{};
  info.mode = WGPUCallbackMode_AllowSpontaneous;
  info.userdata1 = &first;
  info.callback = [](WGPUPopErrorScopeStatus, WGPUErrorType type, WGPUStringView message, void* own,
                     void*) {
    auto& failure = *static_cast<Failure*>(own);
    if (failure.type == WGPUErrorType_NoError) failure = {type, to_text(message)};
  };
  api().DevicePopErrorScope(device(), info);
  api().DevicePopErrorScope(device(), info);
  return first;
}

void Session::require_alive() const {
  if (*connection_->is_lost) fail_as_lost(operation_);
}

void Session::call_or_lose_device(const std::function<void()>& call) {
  if (!survives(call)) *connection_->is_lost = true;
  check();
}

void Session::check() {
  const Failure failure = pop_scopes();
  push_scopes();
  require_alive();
  // wgpu-native gives this the type of a validation error.
  const bool lacks_memory = failure.message.find("Not enough memory") != std::string::npos;
  if (failure.type == WGPUErrorType_OutOfMemory || lacks_memory)
    fail(ErrorCode::out_of_memory, operation_, "out of memory on the WebGPU device");
  if (failure.type != WGPUErrorType_NoError)
    fail(ErrorCode::device_failure, operation_, "WebGPU reported: ", failure.message);
}

Owned<WGPUBuffer> Session::create_buffer(Index bytes, WGPUBufferUsage usage) {
  const Index limit = connection_->capabilities.max_buffer_bytes;
  if (bytes > limit) {
    fail(ErrorCode::out_of_memory, operation_, "a buffer of ", bytes,
         " bytes is needed, but the WebGPU device's maxBufferSize is ", limit);
  }
  WGPUBufferDescriptor descriptor{};
  descriptor.usage = usage;
  descriptor.size = bytes;
  descriptor.mappedAtCreation = (usage & WGPUBufferUsage_MapWrite) != 0 ? 1 : 0;
  Owned<WGPUBuffer> buffer(api().DeviceCreateBuffer(device(), &descriptor));
  check();
  return buffer;
}

// Not wgpuQueueWriteBuffer, which loses the device if it can't allocate its own staging buffer.
void Session::write(WGPUBuffer buffer, Index offset, const void* data, Index bytes) {
  const Owned<WGPUBuffer> staging =
      create_buffer(bytes, WGPUBufferUsage_MapWrite | WGPUBufferUsage_CopySrc);
  std::memcpy(api().BufferGetMappedRange(staging.get(), 0, bytes), data, bytes);
  api().BufferUnmap(staging.get());
  copy(buffer, offset, staging.get(), 0, bytes);
}

void Session::copy(WGPUBuffer to, Index to_offset, WGPUBuffer from, Index from_offset,
                   Index bytes) {
  Owned<WGPUCommandEncoder> encoder = create_encoder();
  api().CommandEncoderCopyBufferToBuffer(encoder.get(), from, from_offset, to, to_offset, bytes);
  submit(std::move(encoder));
}

Owned<WGPUCommandEncoder> Session::create_encoder() {
  Owned<WGPUCommandEncoder> encoder(api().DeviceCreateCommandEncoder(device(), nullptr));
  check();
  return encoder;
}

void Session::submit(Owned<WGPUCommandEncoder> encoder) {
  const Owned<WGPUCommandBuffer> commands(api().CommandEncoderFinish(encoder.get(), nullptr));
  check();
  const std::array<WGPUCommandBuffer, 1> list = {commands.get()};
  call_or_lose_device([&] {
    const WGPUSubmissionIndex index =
        api().QueueSubmitForIndex(connection_->queue.get(), list.size(), list.data());
    if (++connection_->submissions % kSubmissionsPerCheckpoint != 0) return;
    if (const auto earlier = std::exchange(connection_->checkpoint, index))
      api().DevicePoll(device(), 1, &*earlier);
  });
}

void Session::wait() {
  call_or_lose_device([&] { api().DevicePoll(device(), 1, nullptr); });
}

}  // namespace normkit::webgpu
