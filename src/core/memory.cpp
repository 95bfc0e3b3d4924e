#include "normkit/memory.hpp"

#include "core/backend.hpp"
#include "core/fail.hpp"

namespace normkit {

Buffer::Buffer(std::size_t bytes, Device device)
    : data_(backend_for("Buffer", device).allocate(bytes, device)),
      bytes_(bytes),
      device_(device) {}

Buffer::~Buffer() {  // NOLINT(bugprone-exception-escape): the back end that allocated it exists.
  if (data_ != nullptr) backend_for("Buffer", device_).release(data_, bytes_, device_);
}

void copy_bytes(void* to, Device to_device, const void* from, Device from_device, std::size_t bytes,
                void* stream) {
  const Backend& target = backend_for("copy_bytes", to_device);
  const Backend& source = backend_for("copy_bytes", from_device);
  if (bytes == 0) return;
  if (to == nullptr || from == nullptr) {
    fail(ErrorCode::invalid_value, "copy_bytes", to == nullptr ? "to" : "from",
         " is null, but must point to ", bytes, " bytes");
  }
  const bool leaves_unified = source.support(from_device).has_unified_addresses;
  const bool enters_unified = target.support(to_device).has_unified_addresses;
  if (!(leaves_unified && enters_unified) && to_device != from_device &&
      to_device != Device::cpu() && from_device != Device::cpu()) {
    const Buffer on_host(bytes);
    source.copy(on_host.data(), from, bytes, from_device, leaves_unified ? stream : nullptr);
    target.copy(to, on_host.data(), bytes, to_device, enters_unified ? stream : nullptr);
  } else if (from_device == Device::cpu()) {
    target.copy(to, from, bytes, to_device, stream);
  } else {
    source.copy(to, from, bytes, from_device, stream);
  }
}

void synchronize(Device device, void* stream) {
  backend_for("synchronize", device).synchronize(device, stream);
}

}  // namespace normkit
