#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <functional>

#include "support/backend.hpp"
#include "support/placed_call.hpp"

namespace normkit::test {

/// A placed call that overwrites no input, and the bits that it gave when nothing else was running.
class RepeatableCall {
 public:
  RepeatableCall(Call call, Device device);
  RepeatableCall(const RepeatableCall&) = delete;
  RepeatableCall& operator=(const RepeatableCall&) = delete;

  void run(const Context& context = {}) const { placed_.run(context); }
  [[nodiscard]] std::size_t required_scratch_bytes() const {
    return placed_.required_scratch_bytes();
  }

  /// Whether the outputs hold those bits. They are then spoiled, so that each run must write them.
  [[nodiscard]] testing::AssertionResult gave_its_bits() const;
  /// Runs it first.
  [[nodiscard]] testing::AssertionResult gives_its_bits(const Context& context = {}) const;

 private:
  Call call_;
  Results expected_;
  PlacedCall placed_;
};

/// Calls that are divided among threads and, on most back ends, take scratch memory. There are
/// `copies` of each, whose values differ.
std::deque<RepeatableCall> calls_with_scratch(const Backend& backend, int copies = 1);

/// Gives each call a thread. In each round they all start `turn` together.
void run_side_by_side(const std::deque<RepeatableCall>& calls, int rounds,
                      const std::function<void(const RepeatableCall&, Index number)>& turn);

}  // namespace normkit::test
