// Hands out the arrays of a workspace. With no workspace it only counts their bytes.
#pragma once

#include <cstddef>

#include "cpu/kernels.hpp"

namespace normkit::cpu {

class Arena {
 public:
  explicit Arena(std::byte* start) : start_(start) {}

  /// Whole cache lines leave room for a last vector, and an odd number of them keeps equal arrays
  /// in different cache sets.
  template <class Element>
  Element* take(Index count) {
    std::byte* const array = start_ == nullptr ? nullptr : start_ + used_;
    used_ += round_up(count * Index{sizeof(Element)}, kCacheLine) | kCacheLine;
    return reinterpret_cast<Element*>(array);
  }

  [[nodiscard]] Index used() const { return used_; }

 private:
  std::byte* start_;
  Index used_ = 0;
};

}  // namespace normkit::cpu
