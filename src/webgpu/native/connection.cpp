#include "webgpu/native/connection.hpp"

#include "core/fail.hpp"

namespace normkit::webgpu {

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
  if (connection_->is_lost != nullptr && *connection_->is_lost)
    fail(ErrorCode::device_failure, operation_, "the WebGPU device is lost");
}

void Session::check() {
  const Failure failure = pop_scopes();
  push_scopes();
  require_alive();
  if (failure.type == WGPUErrorType_OutOfMemory)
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
  Owned<WGPUBuffer> buffer(api().DeviceCreateBuffer(device(), &descriptor));
  check();
  return buffer;
}

void Session::write(WGPUBuffer buffer, Index offset, const void* data, Index bytes) {
  api().QueueWriteBuffer(connection_->queue.get(), buffer, offset, data, bytes);
  check();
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
  api().QueueSubmit(connection_->queue.get(), list.size(), list.data());
  check();
}

void Session::wait() {
  api().DevicePoll(device(), 1, nullptr);
  check();
}

}  // namespace normkit::webgpu
