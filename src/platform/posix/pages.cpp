#include "platform/pages.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cstdint>

namespace normkit {

void* map_pages(std::size_t bytes) {
  const std::size_t slack = bytes >= kHugePage ? kHugePage : 0;
  void* const mapping =
      mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  if (slack == 0) return mapping;
  const std::size_t head = (0 - reinterpret_cast<std::uintptr_t>(mapping)) % kHugePage;
  std::byte* const start = static_cast<std::byte*>(mapping) + head;
  unmap_pages(mapping, head);
  unmap_pages(start + bytes, slack - head);
#ifdef MADV_HUGEPAGE
  madvise(start, bytes, MADV_HUGEPAGE);
#endif
  return start;
}

void unmap_pages(void* data, std::size_t bytes) {
  if (bytes != 0) munmap(data, bytes);
}

void offer_pages(void* data, std::size_t bytes) { madvise(data, bytes, MADV_FREE); }

bool mappings_are_capped() {
  return std::ranges::any_of(std::array{RLIMIT_AS, RLIMIT_DATA}, [](auto resource) {
    rlimit limit{};
    return getrlimit(resource, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY;
  });
}

}  // namespace normkit
