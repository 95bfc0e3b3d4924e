#pragma once

#include <gtest/gtest.h>

#include <map>
#include <string>

#include "support/call.hpp"
#include "support/stored_tensor.hpp"

namespace normkit::test {

/// A call whose tensors are in a device's memory.
class PlacedCall {
 public:
  PlacedCall(const Call& call, Device device);
  PlacedCall(Call&& call, Device device) = delete;

  [[nodiscard]] const Call& call() const { return call_; }

  void run(const Context& context = {}) const;
  [[nodiscard]] std::size_t required_scratch_bytes() const;

  /// Fails the test if the call changed an input, or wrote outside its outputs' elements.
  [[nodiscard]] Results results() const;
  [[nodiscard]] testing::AssertionResult is_untouched() const;

  /// What `run` passes to the library; a test of bad input spoils these.
  Views views;
  Options options;

 private:
  const Call& call_;
  std::map<std::string, StoredTensor> tensors_;
};

/// Places, runs and reads back.
Results execute(const Call& call, Device device, const Context& context = {});

}  // namespace normkit::test
