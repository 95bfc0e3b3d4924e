// A CPU call's working memory: the caller's, or the stack's if it is small, or the heap's.
#pragma once

#include <array>
#include <memory>

#include "core/backend.hpp"

namespace normkit::cpu {

class Scratch {
 public:
  Scratch(const Job& job, std::size_t size)
      : data_(size == 0 ? nullptr : job.supplied_scratch(size)) {
    if (data_ != nullptr) return;
    if (size <= small_.size()) {
      data_ = small_.data();
      return;
    }
    std::size_t space = size + Plan::kAlignment;
    owned_.reset(new std::byte[space]);  // NOLINT(modernize-make-unique): that would zero it.
    void* start = owned_.get();
    data_ = static_cast<std::byte*>(std::align(Plan::kAlignment, size, start, space));
  }

  [[nodiscard]] std::byte* data() const { return data_; }

 private:
  alignas(Plan::kAlignment) std::array<std::byte, 8192> small_;
  std::unique_ptr<std::byte[]> owned_;  // NOLINT(*-avoid-c-arrays)
  std::byte* data_;
};

}  // namespace normkit::cpu
