// The parts of normkit/webgpu.hpp that hand WebGPU's objects in and out.
#include "core/fail.hpp"
#include "normkit/webgpu.hpp"
#include "webgpu/native/devices.hpp"
#include "webgpu/native/memory.hpp"

namespace normkit::webgpu {

WGPUDevice device_handle(Device device) {
  return connection_of("device_handle", device)->device.get();
}

std::size_t pipeline_count(Device device) {
  return session_on("pipeline_count", device)->pipelines.size();
}

ImportedBuffer::ImportedBuffer(WGPUBuffer buffer, Device device) {
  const Session session = session_on("ImportedBuffer", device);
  if (buffer == nullptr || (api().BufferGetUsage(buffer) & WGPUBufferUsage_Storage) == 0) {
    fail(ErrorCode::invalid_value, session.operation(),
         buffer == nullptr ? "buffer is null" : "buffer has other usages",
         ", but must be a WGPUBuffer with the usage Storage");
  }
  api().BufferAddRef(buffer);
  data_ = remember(session, Owned<WGPUBuffer>(buffer), true);
}

ImportedBuffer::~ImportedBuffer() { forget(data_); }

BufferPosition locate(const void* data, Device device) {
  const Position position = position_of(session_on("locate", device), data);
  return {position.buffer.get(), static_cast<std::uint64_t>(position.offset)};
}

Recording::Recording(Device device) : device_(device) {
  Session session = session_on("Recording", device);
  Owned<WGPUCommandEncoder> encoder = session.create_encoder();
  Owned<WGPUComputePassEncoder> pass(api().CommandEncoderBeginComputePass(encoder.get(), nullptr));
  session.check();
  session->open_passes[encoder.get()] = std::move(pass);
  encoder_ = encoder.release();
}

Recording::~Recording() {
  if (encoder_ == nullptr) return;
  const DriverUse use;
  if (use.obstacle() != nullptr) return;
  if (const std::shared_ptr<Connection> connection = find_connection(device_)) {
    const std::scoped_lock lock(connection->mutex);
    connection->open_passes.erase(encoder_);
  }
  Release()(encoder_);
}

WGPUCommandEncoder Recording::stream() const {
  if (encoder_ == nullptr)
    fail(ErrorCode::invalid_value, "Recording", "it has been submitted, and can't be used again");
  return encoder_;
}

void Recording::submit() {
  Session session = session_on("Recording", device_);
  const auto pass = session->open_passes.extract(stream());
  Owned<WGPUCommandEncoder> encoder(std::exchange(encoder_, nullptr));
  if (pass.empty()) fail_as_lost(session.operation());
  api().ComputePassEncoderEnd(pass.mapped().get());
  session.submit(std::move(encoder));
}

}  // namespace normkit::webgpu
