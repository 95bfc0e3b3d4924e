// A call on the CPU, checked and lowered once, that can run on other memory any number of times.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "arena.hpp"
#include "core/backend.hpp"

namespace normkit::js {

class Recording {
 public:
  /// The plan's tensors lie in `arena`, to which its temporaries are added.
  Recording(Plan& plan, const Job& job, Arena& arena);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording() = default;

  /// Where TypeScript writes the address of each of the arena's buffers, before a run.
  [[nodiscard]] const std::uintptr_t* addresses() const { return addresses_.data(); }

  void run();

 private:
  struct Relocation {
    Operand* operand;
    Position position;
  };

  void check_counts();

  std::string operation_;
  Plan plan_{nullptr};
  std::vector<Relocation> relocations_;
  std::vector<std::uintptr_t> addresses_;
  /// Of `merge_moments`, if they were a list rather than a tensor.
  std::vector<double> counts_;
};

}  // namespace normkit::js
