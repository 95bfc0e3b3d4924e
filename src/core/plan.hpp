// A call as plain data: its steps in order, and the one workspace that they share. All of it is
// known before anything is written.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "core/gradients.hpp"
#include "core/problem.hpp"

namespace normkit {

using Step = std::variant<Problem, Fused, ElementwiseProblem, LrnProblem, MergeProblem, Gradients,
                          LrnGradients>;

/// The workspace holds the temporaries, which pass from step to step, and after them whatever a
/// back end needs within one step.
class Plan {
 public:
  static constexpr std::size_t kAlignment = 64;

  bool is_only_explained = false;  ///< So its tensors may have no memory.

  /// Until `place`, temporaries have addresses beyond the end of the call's tensors, which is read
  /// when the first is asked for.
  explicit Plan(const std::uintptr_t* end_of_tensors) : end_of_tensors_(end_of_tensors) {}

  /// The reference lasts until the next step is added.
  template <class Kind>
  Kind& add() {
    if (count_++ == 0) return first_.emplace<Kind>();
    if (many_.empty()) many_.push_back(first_);
    return std::get<Kind>(many_.emplace_back(std::in_place_type<Kind>));
  }

  template <class Kind>
  void add(const Kind& step) {
    add<Kind>() = step;
  }

  /// Removes the last step.
  template <class Kind>
  Kind take_back() {
    const Kind step = std::get<Kind>(steps().back());
    if (!many_.empty()) many_.pop_back();
    --count_;
    return step;
  }

  [[nodiscard]] std::span<Step> steps() {
    return many_.empty() ? std::span(&first_, count_) : std::span(many_);
  }

  /// Throws std::bad_alloc if it would leave the address space.
  void* temporary(std::uint64_t bytes);
  [[nodiscard]] std::size_t temporary_bytes() const { return temporary_bytes_; }

  /// Moves the temporaries to the start of the workspace.
  void place(std::byte* workspace);

 private:
  const std::uintptr_t* end_of_tensors_;
  std::uintptr_t origin_ = 0;
  std::size_t temporary_bytes_ = 0;
  std::size_t count_ = 0;
  Step first_;  ///< Most calls are one step, and allocate nothing.
  std::vector<Step> many_;
};

}  // namespace normkit
