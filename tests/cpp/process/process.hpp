// What Linux tells of this process, and children to run things in.
#pragma once

#include <gtest/gtest.h>
#include <sys/types.h>

#include <functional>

#include "support/indexing.hpp"

namespace normkit::test {

Index thread_count();
Index resident_bytes();

/// A fork that runs `body`. It is killed if it takes over a minute, or outlives this object.
class Child {
 public:
  explicit Child(const std::function<void()>& body);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  /// Waits for it. It fails if an assertion in `body` did.
  [[nodiscard]] testing::AssertionResult succeeds();

 private:
  pid_t id_;
};

}  // namespace normkit::test
