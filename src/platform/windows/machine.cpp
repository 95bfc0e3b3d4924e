#include "platform/machine.hpp"

#include <windows.h>

#include <algorithm>
#include <array>
#include <bit>
#include <thread>
#include <vector>

#ifdef _MSC_VER
#pragma comment(lib, "advapi32")
#endif

namespace normkit {

int usable_cores() {
  DWORD_PTR own = 0;
  DWORD_PTR all = 0;
  // There is no mask once the process has threads in several groups of processors.
  if (GetProcessAffinityMask(GetCurrentProcess(), &own, &all) != 0 && own != 0)
    return std::popcount(own);
  return std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 1, kMaxThreads);
}

Index reported_cache_bytes() {
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> parts(
      bytes / sizeof(SYSTEM_LOGICAL_PROCESSOR_INFORMATION));
  if (GetLogicalProcessorInformation(parts.data(), &bytes) == 0) return 0;
  Index largest = 0;
  for (const auto& part : parts) {
    if (part.Relationship == RelationCache) largest = std::max<Index>(largest, part.Cache.Size);
  }
  return largest;
}

std::string processor_name() {
  std::array<char, 256> text{};
  DWORD bytes = sizeof text;
  if (RegGetValueA(HKEY_LOCAL_MACHINE, R"(HARDWARE\DESCRIPTION\System\CentralProcessor\0)",
                   "ProcessorNameString", RRF_RT_REG_SZ, nullptr, text.data(),
                   &bytes) != ERROR_SUCCESS)
    return "CPU";
  const std::string name = text.data();
  return name.substr(0, name.find_last_not_of(' ') + 1);
}

}  // namespace normkit
