// Host memory for results, without a page fault for every 4 KiB of them.
#pragma once

#include <cstddef>

namespace normkit {

/// Null if memory is exhausted.
void* allocate_host(std::size_t bytes) noexcept;
void release_host(void* data, std::size_t bytes) noexcept;

}  // namespace normkit
