#include "webgpu/native/memory.hpp"

#include <cstring>
#include <unordered_map>
#include <vector>

#include "core/fail.hpp"

namespace normkit::webgpu {
namespace {

// An address is a mark that no host address has, then a buffer's number, then an offset. Buffers
// start a quarter into their range, so that an address just before one still tells which it is.
constexpr std::uintptr_t kMark = std::uintptr_t{1} << 62U;
constexpr unsigned kOffsetBits = 40;
constexpr std::uintptr_t kNumbers = kMark >> kOffsetBits;
constexpr std::uintptr_t kStart = std::uintptr_t{1} << (kOffsetBits - 2);

/// Copies go through a staging buffer, this much at a time.
constexpr Index kChunkBytes = Index{64} << 20;
constexpr Index kSmallBytes = Index{4} << 20;

struct Entry {
  std::shared_ptr<Connection> connection;
  std::shared_ptr<WGPUBufferImpl> buffer;
  Index bytes;
  bool is_imported;
};

/// Never destroyed, as buffers may be freed while the process exits.
struct Registry {
  std::mutex mutex;
  std::unordered_map<std::uintptr_t, Entry> entries;
  std::uintptr_t next = 0;  ///< Numbers go round, so that a stale address is refused.
};

Registry& registry() {
  static auto* const instance = new Registry();
  return *instance;
}

std::uintptr_t number_of(std::uintptr_t address) { return (address - kMark) >> kOffsetBits; }

std::uintptr_t number_of(const void* address) {
  return number_of(reinterpret_cast<std::uintptr_t>(address));
}

std::uintptr_t start_of(std::uintptr_t number) { return kMark + (number << kOffsetBits) + kStart; }

bool is_buffer_address(const void* address) { return number_of(address) < kNumbers; }

Position range_of(const Session& session, const void* address, std::size_t bytes) {
  Position position = position_of(session, address);
  const Index words = position.buffer_bytes / kWordBytes * kWordBytes;
  if (position.offset < 0 || position.offset > words ||
      bytes > static_cast<std::size_t>(words - position.offset)) {
    fail(ErrorCode::invalid_value, session.operation(), bytes, " bytes from byte ", position.offset,
         " are to be copied, but the buffer has ", words);
  }
  return position;
}

void read(Session& session, WGPUBuffer buffer, Index offset, std::byte* to, Index bytes) {
  for (Index done = 0; done < bytes; done += kChunkBytes) {
    const Index count = std::min(kChunkBytes, bytes - done);
    const Index skipped = (offset + done) % kWordBytes;
    const Index words = round_up(skipped + count, kWordBytes);
    // It is put back only after it has been unmapped.
    const bool is_small = words <= kSmallBytes;
    Owned<WGPUBuffer> staging = is_small ? std::move(session->staging) : nullptr;
    if (!staging)
      staging = session.create_buffer(std::max(words, kSmallBytes),
                                      WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst);
    session.copy(staging.get(), 0, buffer, offset + done - skipped, words);

    // The callback may come after an error has left this function.
    using Flag = std::shared_ptr<std::atomic<bool>>;
    const Flag is_mapped = std::make_shared<std::atomic<bool>>(false);
    WGPUBufferMapCallbackInfo info{};
    info.mode = WGPUCallbackMode_AllowProcessEvents;
    info.userdata1 = new Flag(is_mapped);
    info.callback = [](WGPUMapAsyncStatus status, WGPUStringView, void* erased, void*) {
      const std::unique_ptr<Flag> flag(static_cast<Flag*>(erased));
      **flag = status == WGPUMapAsyncStatus_Success;
    };
    api().BufferMapAsync(staging.get(), WGPUMapMode_Read, 0, words, info);
    session.check();
    while (is_mapped.use_count() > 1) session.wait();
    if (!*is_mapped)
      fail(ErrorCode::device_failure, session.operation(), "a WebGPU buffer could not be read");
    const void* const mapped = api().BufferGetConstMappedRange(staging.get(), 0, words);
    std::memcpy(to + done, static_cast<const std::byte*>(mapped) + skipped, count);
    api().BufferUnmap(staging.get());
    if (is_small) session->staging = std::move(staging);
  }
}

/// WebGPU writes whole words, so a ragged end is first read.
void write(Session& session, WGPUBuffer buffer, Index offset, const std::byte* from, Index bytes) {
  for (Index done = 0; done < bytes;) {
    const Index at = offset + done;
    const Index skipped = at % kWordBytes;
    Index count = std::min(kChunkBytes, (bytes - done) / kWordBytes * kWordBytes);
    if (skipped == 0 && count > 0) {
      session.write(buffer, at, from + done, count);
    } else {
      count = std::min(kWordBytes - skipped, bytes - done);
      std::array<std::byte, kWordBytes> word{};
      read(session, buffer, at - skipped, word.data(), kWordBytes);
      std::memcpy(&word.at(skipped), from + done, count);
      session.write(buffer, at - skipped, word.data(), kWordBytes);
    }
    // Only the staging buffer's memory is worth waiting for.
    if (count > kSmallBytes) session.wait();
    done += count;
  }
}

}  // namespace

void* remember(const Session& session, Owned<WGPUBuffer> buffer, bool is_imported) {
  Registry& own = registry();
  const std::scoped_lock lock(own.mutex);
  if (own.entries.size() == kNumbers)
    fail(ErrorCode::out_of_memory, session.operation(), "there are too many WebGPU buffers");
  while (own.entries.contains(own.next)) own.next = (own.next + 1) % kNumbers;
  const std::uintptr_t number = std::exchange(own.next, (own.next + 1) % kNumbers);
  const auto bytes = static_cast<Index>(api().BufferGetSize(buffer.get()));
  own.entries[number] = {session.shared(), std::move(buffer), bytes, is_imported};
  return reinterpret_cast<void*>(start_of(number));  // NOLINT(*-no-int-to-ptr)
}

void forget(const void* address) noexcept {
  const DriverUse use;
  // A static `Buffer` may outlive the driver.
  if (!driver_gate.is_open()) return;
  Registry& own = registry();
  const std::scoped_lock lock(own.mutex);
  if (const auto entry = own.entries.extract(number_of(address)))
    entry.mapped().connection->bind_groups.let_go_of(entry.mapped().buffer.get());
}

void* allocate(Session& session, std::size_t bytes) {
  const auto bounded = static_cast<Index>(
      std::clamp<std::size_t>(bytes, 1, std::numeric_limits<Index>::max() - kQuadBytes));
  const WGPUBufferUsage usage =
      WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc | WGPUBufferUsage_CopyDst;
  return remember(session, session.create_buffer(round_up(bounded, kQuadBytes), usage), false);
}

std::optional<AddressRange> buffer_of(std::uintptr_t address) {
  // The call is about to be refused, and the lock may be held for ever.
  if (DriverUse().obstacle() != nullptr) return std::nullopt;
  Registry& own = registry();
  const std::scoped_lock lock(own.mutex);
  const auto found = own.entries.find(number_of(address));
  if (found == own.entries.end()) return std::nullopt;
  const std::uintptr_t begin = start_of(found->first);
  return AddressRange{
      begin, begin + static_cast<std::uintptr_t>(found->second.bytes / kWordBytes * kWordBytes)};
}

Position position_of(const Session& session, const void* address) {
  Registry& own = registry();
  const std::scoped_lock lock(own.mutex);
  const auto found = own.entries.find(number_of(address));
  if (found != own.entries.end() && *found->second.connection->is_lost)
    fail_as_lost(session.operation());
  if (found == own.entries.end() || found->second.connection != session.shared()) {
    fail(ErrorCode::invalid_value, session.operation(),
         "an address lies in no buffer of this WebGPU device, but must come from its Buffer or "
         "ImportedBuffer");
  }
  const auto offset =
      static_cast<Index>(reinterpret_cast<std::uintptr_t>(address) - start_of(found->first));
  return {found->second.buffer, offset, found->second.bytes, found->second.is_imported};
}

void copy(Session& session, void* to, const void* from, std::size_t bytes) {
  const auto count = static_cast<Index>(bytes);
  if (!is_buffer_address(from)) {
    const Position target = range_of(session, to, bytes);
    return write(session, target.buffer.get(), target.offset, static_cast<const std::byte*>(from),
                 count);
  }
  const Position source = range_of(session, from, bytes);
  if (!is_buffer_address(to))
    return read(session, source.buffer.get(), source.offset, static_cast<std::byte*>(to), count);

  const Position target = range_of(session, to, bytes);
  if (source.buffer == target.buffer || (source.offset | target.offset | count) % kWordBytes != 0) {
    std::vector<std::byte> bytes_on_host(bytes);
    read(session, source.buffer.get(), source.offset, bytes_on_host.data(), count);
    return write(session, target.buffer.get(), target.offset, bytes_on_host.data(), count);
  }
  session.copy(target.buffer.get(), target.offset, source.buffer.get(), source.offset, count);
  session.wait();
}

}  // namespace normkit::webgpu
