// Memory straight from the operating system.
#pragma once

#include <cstddef>

namespace normkit {

inline constexpr std::size_t kHugePage = std::size_t{2} << 20;

/// Null if memory is exhausted.
void* map_pages(std::size_t bytes);
void unmap_pages(void* data, std::size_t bytes);

/// Lets the system take these pages if it runs short, until they are next written.
void offer_pages(void* data, std::size_t bytes);

/// Whether idle pages count against what the rest of the program can allocate.
bool mappings_are_capped();

}  // namespace normkit
