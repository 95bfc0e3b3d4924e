// What a call would do, without doing it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "normkit/context.hpp"
#include "normkit/export.h"

namespace normkit {

struct Explanation {
  struct Kernel {
    std::string name;     ///< "packed_rows"
    std::string details;  ///< Its phase and its shape, for people to read.
    int passes = 0;       ///< How many times it goes through memory as large as x.
    /// It takes elements one at a time, at a small fraction of a copy's speed.
    bool is_slow = false;
  };

  /// The kind of GPU that the plan is for: "h100", "h200", "a100" or "t4" on CUDA, and "default"
  /// (the limits that every device has) or "desktop" on WebGPU. Left empty, it is the tensors' own
  /// device if that is present, and otherwise becomes the first of those.
  std::string model;
  std::vector<Kernel> kernels = {};  ///< In the order in which they run.
  std::size_t workspace_bytes = 0;

  [[nodiscard]] int passes() const {
    int total = 0;
    for (const Kernel& kernel : kernels) total += kernel.passes;
    return total;
  }
};

/// Explains `call(context)`, which must pass that context to one operator or ONNX node. Tensors
/// need no memory: see `placeholder`.
template <class Call>
Explanation explain(const Call& call, std::string_view model = {}, Context context = {}) {
  Explanation explanation = {.model = std::string(model)};
  context.explanation = &explanation;
  call(context);
  return explanation;
}

/// An aligned address for a tensor that is only explained. Different numbers share no memory.
inline void* placeholder(int number) {
  constexpr int kSpacing = sizeof(void*) == 8 ? 40 : 27;
  // NOLINTNEXTLINE(*-no-int-to-ptr)
  return reinterpret_cast<void*>(static_cast<std::uintptr_t>(number + 1) << kSpacing);
}

/// A line for each kernel, and one with the totals.
NORMKIT_API std::string to_string(const Explanation& explanation);

}  // namespace normkit
