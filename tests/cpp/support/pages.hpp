// Host memory by the page.
#pragma once

#include <cstddef>
#include <memory>

namespace normkit::test {

std::size_t page_bytes();

/// Any access to them faults.
std::shared_ptr<std::byte> reserve_pages(std::size_t bytes);

/// Allows access to some reserved pages. Only those that are touched take memory.
void open_pages(std::byte* first, std::size_t bytes);

}  // namespace normkit::test
