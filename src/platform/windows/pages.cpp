#include "platform/pages.hpp"

#include <windows.h>

namespace normkit {

// Huge pages take a privilege that programs seldom have.
void* map_pages(std::size_t bytes) {
  return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void unmap_pages(void* data, std::size_t /*bytes*/) { VirtualFree(data, 0, MEM_RELEASE); }

void offer_pages(void* data, std::size_t bytes) {
  VirtualAlloc(data, bytes, MEM_RESET, PAGE_READWRITE);
}

bool mappings_are_capped() {
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION job{};
  constexpr DWORD kCaps = JOB_OBJECT_LIMIT_PROCESS_MEMORY | JOB_OBJECT_LIMIT_JOB_MEMORY;
  return QueryInformationJobObject(nullptr, JobObjectExtendedLimitInformation, &job, sizeof job,
                                   nullptr) != 0 &&
         (job.BasicLimitInformation.LimitFlags & kCaps) != 0;
}

}  // namespace normkit
