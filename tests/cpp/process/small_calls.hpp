#pragma once

#include <deque>

#include "support/repeatable_call.hpp"

namespace normkit::test {

/// A mixture of quick calls: with scratch memory and without, on new buffers, and failing ones.
class SmallCalls {
 public:
  explicit SmallCalls(const Backend& backend);

  /// Waits only at the end, and then checks the results.
  void make(Index count) const;

 private:
  Device device_;
  std::deque<RepeatableCall> calls_;
};

}  // namespace normkit::test
