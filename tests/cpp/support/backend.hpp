#pragma once

#include <functional>
#include <string>
#include <vector>

#include "normkit/tensor.hpp"
#include "support/call.hpp"

namespace normkit::test {

/// One way to run the operators. Every test of behaviour runs on each.
struct Backend {
  std::string name;
  Device device;
  /// The contract's, for types narrower than float64.
  double tolerance = 0;
  /// WebGPU has no float64.
  bool has_all_numbers = true;
  /// Makes this the back end of calls on `device`. Returns why it can't be used here, or nothing.
  std::function<std::string()> select;

  [[nodiscard]] bool has(DType dtype) const { return has_all_numbers || dtype != DType::float64; }
  /// `dtype` if it has that, and otherwise float32.
  [[nodiscard]] DType nearest(DType dtype) const { return has(dtype) ? dtype : DType::float32; }
  /// The same call with only such numbers as it has.
  [[nodiscard]] Call fit(Call call) const;
};

const std::vector<Backend>& all_backends();

}  // namespace normkit::test
