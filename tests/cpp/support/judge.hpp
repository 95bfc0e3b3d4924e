// The contract's accuracy and reproducibility, as assertions.
#pragma once

#include <gtest/gtest.h>

#include "support/backend.hpp"
#include "support/operator.hpp"

namespace normkit::test {

/// An entry of tolerances.json, which Python and JavaScript read too: ("forward", "cuda"),
/// ("gradient", "float64"), ("factor", "lrn").
double documented_tolerance(const std::string& section, const std::string& name);

/// What the contract allows in an output of one type.
class Allowance {
 public:
  /// `input` is the least precise type among those that the result is computed from.
  Allowance(const Backend& backend, DType input, DType output);

  /// The error as a share of what is allowed: at most 1 if `found` is right.
  [[nodiscard]] double share_used(double found, const Expected& expected) const;

 private:
  double tolerance_;
  DType dtype_;
  Format format_;
};

/// Compares every element of every result with the operator's oracle.
testing::AssertionResult is_accurate(const Call& call, const Results& results,
                                     const Backend& backend);

testing::AssertionResult has_same_bits(const Results& found, const Results& reference);

}  // namespace normkit::test
