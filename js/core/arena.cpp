#include "arena.hpp"

#include <algorithm>

#include "core/fail.hpp"

namespace normkit::js {

void* Arena::add(std::string_view operation, double bytes, bool is_expendable) {
  constexpr double kEnd = 0x1p32 - (2 * kAlignment);
  if (!(static_cast<double>(next_address_) + bytes <= kEnd)) {
    fail(ErrorCode::out_of_memory, operation, "a buffer of ", bytes,
         " bytes is needed, but those of a call must have under 4 GiB together");
  }
  const auto size = static_cast<std::size_t>(bytes);
  const std::uintptr_t address = next_address_;
  next_address_ += round_up<std::uintptr_t>(size + 1, kAlignment);
  entries_.push_back({address, static_cast<Index>(size), is_expendable});
  return reinterpret_cast<void*>(address);  // NOLINT(*-no-int-to-ptr)
}

Position Arena::locate(const void* data) const {
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return address >= entry.address && static_cast<Index>(address - entry.address) <= entry.bytes;
  });
  return {static_cast<int>(found - entries_.begin()), static_cast<Index>(address - found->address)};
}

}  // namespace normkit::js
