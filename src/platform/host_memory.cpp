#include "platform/host_memory.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <limits>

#include "core/portable.hpp"

namespace normkit {
namespace {

constexpr std::size_t kAlignment = 64;
/// The C library recycles smaller blocks well enough.
constexpr std::size_t kMinMapped = std::size_t{128} << 10;
constexpr std::size_t kHugePage = std::size_t{2} << 20;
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

void unmap(const Block& block) {
  if (block.bytes != 0) munmap(block.data, block.bytes);
}

void* map(std::size_t bytes) {
  const std::size_t slack = bytes >= kHugePage ? kHugePage : 0;
  void* const mapping =
      mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  if (slack == 0) return mapping;
  const std::size_t head = (0 - reinterpret_cast<std::uintptr_t>(mapping)) % kHugePage;
  std::byte* const start = static_cast<std::byte*>(mapping) + head;
  unmap({mapping, head});
  unmap({start + bytes, slack - head});
#ifdef MADV_HUGEPAGE
  madvise(start, bytes, MADV_HUGEPAGE);
#endif
  return start;
}

/// Whether a block in the pool would count against what the rest of the program can allocate.
bool mappings_are_capped() {
  return std::ranges::any_of(std::array{RLIMIT_AS, RLIMIT_DATA}, [](auto resource) {
    rlimit limit{};
    return getrlimit(resource, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY;
  });
}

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
  if (bytes < kMinMapped)
    return std::aligned_alloc(kAlignment, round_up(std::max(bytes, kAlignment), kAlignment));
  if (bytes > std::numeric_limits<std::size_t>::max() / 2) return nullptr;
  const std::size_t size = block_size(bytes);
  if (void* const pooled = pool.take(size)) return pooled;
  if (void* const fresh = map(size)) return fresh;
  pool.empty();
  return map(size);
}

void release_host(void* data, std::size_t bytes) noexcept {
  if (bytes < kMinMapped) return std::free(data);  // NOLINT(*-no-malloc)
  const Block block = {data, block_size(bytes)};
  if (block.bytes > kPoolBytes) return unmap(block);
  if (mappings_are_capped()) {
    pool.empty();
    return unmap(block);
  }
  // The system takes these pages if it runs short, as under a container's cap.
  if (block.bytes >= kMinReclaimable) madvise(block.data, block.bytes, MADV_FREE);
  pool.give(block);
}

}  // namespace normkit
