// The addresses that stand for WebGPU buffers, and copies to and from them.
#pragma once

#include "core/backend.hpp"
#include "webgpu/native/connection.hpp"

namespace normkit::webgpu {

/// A place in a buffer, which it keeps alive.
struct Position {
  std::shared_ptr<WGPUBufferImpl> buffer;
  Index offset;
  Index buffer_bytes;
  bool is_imported;
};

/// Gives a buffer of the session's device an address, until `forget`.
void* remember(const Session& session, Owned<WGPUBuffer> buffer, bool is_imported);
void forget(const void* address) noexcept;

void* allocate(Session& session, std::size_t bytes);

/// The whole words of the buffer that `address` belongs to, if there is one.
std::optional<AddressRange> buffer_of(std::uintptr_t address);

/// Refuses an address in no buffer of the session's device.
Position position_of(const Session& session, const void* address);

/// One end, or both, are on the session's device. All later work sees the copy.
void copy(Session& session, void* to, const void* from, std::size_t bytes);

}  // namespace normkit::webgpu
