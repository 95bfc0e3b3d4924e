// The boundary between the backward schedules and their kernels, which each take one line.
#pragma once

#include <array>

#include "core/coefficients.hpp"
#include "cpu/kernels.hpp"

namespace normkit::cpu {

/// Values of the compute type along a line: element i is at `i & mask`. With a mask of 0 one value
/// fills a whole vector.
struct Values {
  const void* data = nullptr;
  Index mask = 0;
};

/// `length` neighbouring elements of x's type.
struct Line {
  Index length = 0;
  const void* x = nullptr;
  const void* dy = nullptr;
  const void* wide_dy = nullptr;  ///< In the compute type, in place of a dy of another type.
  const void* dsum = nullptr;
  void* dx = nullptr;
  Values weight;  ///< With its offset.
  Values bias;
  /// Each points to one number, or to one for each element.
  std::array<const void*, kCoefficients> coefficients{};
  bool coefficients_vary = false;
  const Epilogue* epilogue = nullptr;  ///< Set if there is an activation.
  bool weighs = true;
  bool takes_signs = false;
  /// As many bytes as the line has are fetched from here meanwhile.
  const void* wanted = nullptr;
  /// And maybe half as many from here.
  const void* also_wanted = nullptr;
  /// Running sums of the compute type, one for each element, with room for a whole last vector.
  void* plain_sums = nullptr;
  void* weighted_sums = nullptr;
};

struct GradientKernels {
  /// Σg and Σg·x̂.
  GradientSums<double> (*sum)(const Line&);
  /// Adds g and g·x̂ to the running sums.
  void (*accumulate)(const Line&);
  /// Writes dx, and adds dy and dy·x̂ to the running sums if there are any.
  void (*apply)(const Line&);
  /// Whether any element `is_tiny_term`.
  bool (*has_tiny_terms)(const Line&);
};

/// Running sums take this many terms before they go into float64 ones.
inline constexpr Index kMaxRunningTerms = 32;

/// Adds running sums to `totals`, and clears them.
template <class C>
void settle(C* first, C* second, Index count, GradientSums<double>* totals) {
  for (Index i = 0; i < count; ++i) {
    totals[i].plain += first[i];
    totals[i].weighted += second[i];
    first[i] = second[i] = 0;
  }
}

}  // namespace normkit::cpu
