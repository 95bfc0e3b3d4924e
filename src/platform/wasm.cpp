// What the CPU back end needs of an operating system, for one thread of WebAssembly.
#include <algorithm>
#include <cstdlib>

#include "cpu/kernels.hpp"
#include "normkit/runtime.hpp"
#include "platform/host_memory.hpp"
#include "platform/machine.hpp"
#include "platform/thread_pool.hpp"

namespace normkit {

int get_num_threads() { return 1; }

void* allocate_host(std::size_t bytes) noexcept {
  constexpr std::size_t kAlignment = 64;
  if (bytes > SIZE_MAX - (2 * kAlignment)) return nullptr;
  return std::aligned_alloc(kAlignment, round_up(bytes + 1, kAlignment));
}

void release_host(void* data, std::size_t /*bytes*/) noexcept {
  std::free(data);  // NOLINT(*-no-malloc)
}

Index reported_cache_bytes() { return 0; }

std::string processor_name() { return "WebAssembly"; }

const cpu::Kernels& cpu::kernels() {
  static constexpr Kernels kOnly = {baseline::kRows, baseline::kColumns, baseline::kElementwise,
                                    baseline::kLrn,  baseline::kBlocks,  nullptr};
  return kOnly;
}

void run_with_helpers(int /*count*/, ParallelFor::Task task, void* argument) { task(argument, 0); }

}  // namespace normkit
