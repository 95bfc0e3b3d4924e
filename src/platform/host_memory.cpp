#include "platform/host_memory.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <limits>
#include <new>

#include "core/portable.hpp"
#include "platform/pages.hpp"

namespace normkit {
namespace {

constexpr std::size_t kAlignment = 64;
/// The C library recycles smaller blocks well enough.
constexpr std::size_t kMinMapped = std::size_t{128} << 10;
constexpr std::size_t kPoolBytes = std::size_t{256} << 20;
constexpr int kPoolBlocks = 8;
/// For smaller blocks, telling the system would cost more than their memory is worth.
constexpr std::size_t kMinReclaimable = std::size_t{4} << 20;

struct Block {
  void* data = nullptr;
  std::size_t bytes = 0;
};

/// Sizes are rounded up by at most an eighth, so that similar requests share blocks.
std::size_t block_size(std::size_t bytes) {
  return round_up(bytes, std::clamp(std::bit_floor(bytes) / 8, kMinMapped / 2, kHugePage));
}

void unmap(const Block& block) { unmap_pages(block.data, block.bytes); }

/// The blocks freed most recently. A thread that finds it in use does without it, so nothing ever
/// blocks here, even in the child of a fork.
class Pool {
 public:
  void* take(std::size_t bytes) {
    void* found = nullptr;
    if (!try_lock()) return found;
    for (int i = count_ - 1; i >= 0 && found == nullptr; --i) {
      if (blocks_[i].bytes == bytes) found = remove(i).data;
    }
    unlock();
    return found;
  }

  void give(const Block& block) {
    if (!try_lock()) return unmap(block);
    while (count_ == kPoolBlocks || bytes_ + block.bytes > kPoolBytes) unmap(remove(0));
    blocks_[count_++] = block;
    bytes_ += block.bytes;
    unlock();
  }

  void empty() {
    if (!try_lock()) return;
    while (count_ > 0) unmap(remove(0));
    unlock();
  }

 private:
  bool try_lock() { return !busy_.exchange(true, std::memory_order_acquire); }
  void unlock() { busy_.store(false, std::memory_order_release); }

  Block remove(int i) {
    const Block block = blocks_[i];
    std::copy(blocks_.begin() + i + 1, blocks_.begin() + count_, blocks_.begin() + i);
    --count_;
    bytes_ -= block.bytes;
    return block;
  }

  std::atomic<bool> busy_ = false;
  std::array<Block, kPoolBlocks> blocks_{};
  int count_ = 0;
  std::size_t bytes_ = 0;
};

constinit Pool pool;

}  // namespace

void* allocate_host(std::size_t bytes) noexcept {
  if (bytes < kMinMapped) {
    return ::operator new(round_up(std::max(bytes, kAlignment), kAlignment),
                          std::align_val_t{kAlignment}, std::nothrow);
  }
  if (bytes > std::numeric_limits<std::size_t>::max() / 2) return nullptr;
  const std::size_t size = block_size(bytes);
  if (void* const pooled = pool.take(size)) return pooled;
  if (void* const fresh = map_pages(size)) return fresh;
  pool.empty();
  return map_pages(size);
}

void release_host(void* data, std::size_t bytes) noexcept {
  if (bytes < kMinMapped) return ::operator delete(data, std::align_val_t{kAlignment});
  const Block block = {data, block_size(bytes)};
  if (block.bytes > kPoolBytes) return unmap(block);
  if (mappings_are_capped()) {
    pool.empty();
    return unmap(block);
  }
  // The system takes these pages if it runs short, as under a container's cap.
  if (block.bytes >= kMinReclaimable) offer_pages(block.data, block.bytes);
  pool.give(block);
}

}  // namespace normkit
