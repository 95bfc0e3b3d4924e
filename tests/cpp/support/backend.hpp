#pragma once

#include <functional>
#include <string>
#include <vector>

#include "normkit/tensor.hpp"

namespace normkit::test {

/// One way to run the operators. Every test of behaviour runs on each.
struct Backend {
  std::string name;
  Device device;
  /// The contract's, for types narrower than float64.
  double tolerance = 1e-6;
  /// Makes this the back end of calls on `device`. Returns why it can't be used here, or nothing.
  std::function<std::string()> select;
};

const std::vector<Backend>& all_backends();

}  // namespace normkit::test
