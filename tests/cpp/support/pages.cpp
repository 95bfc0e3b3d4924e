#include "support/pages.hpp"

#ifdef _WIN32
#include <windows.h>
#else
#include <sys/mman.h>
#include <unistd.h>
#endif

#include <new>

namespace normkit::test {

#ifdef _WIN32

std::size_t page_bytes() {
  SYSTEM_INFO info{};
  GetSystemInfo(&info);
  return info.dwPageSize;
}

std::shared_ptr<std::byte> reserve_pages(std::size_t bytes) {
  void* const pages = VirtualAlloc(nullptr, bytes, MEM_RESERVE, PAGE_NOACCESS);
  if (pages == nullptr) throw std::bad_alloc();
  return {static_cast<std::byte*>(pages), [](void* own) { VirtualFree(own, 0, MEM_RELEASE); }};
}

void open_pages(std::byte* first, std::size_t bytes) {
  if (VirtualAlloc(first, bytes, MEM_COMMIT, PAGE_READWRITE) == nullptr) throw std::bad_alloc();
}

#else

std::size_t page_bytes() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

std::shared_ptr<std::byte> reserve_pages(std::size_t bytes) {
  void* const pages =
      mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  return {static_cast<std::byte*>(pages), [bytes](void* own) { munmap(own, bytes); }};
}

void open_pages(std::byte* first, std::size_t bytes) {
  if (mprotect(first, bytes, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
}

#endif

}  // namespace normkit::test
