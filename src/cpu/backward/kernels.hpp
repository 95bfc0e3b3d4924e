// The boundary between the backward schedules and their kernels, which each take one line.
#pragma once

#include <array>

#include "backward/coefficients.hpp"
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
  const void* dsum = nullptr;
  void* dx = nullptr;
  Values weight;  ///< With its offset.
  Values bias;
  /// Each points to one number, or to one for each element.
  std::array<const void*, backward::kCoefficients> coefficients{};
  bool coefficients_vary = false;
  bool has_silu = false;
  bool weighs = true;
  bool takes_signs = false;
  /// As many bytes as the line has are fetched from here meanwhile.
  const void* wanted = nullptr;
  /// And maybe half as many from here.
  const void* also_wanted = nullptr;
  /// Running sums of the compute type, one for each element, with room for a whole last vector.
  void* first_sums = nullptr;
  void* second_sums = nullptr;
};

struct BackwardKernels {
  /// Σg and Σg·x̂.
  Sums<double> (*sum)(const Line&);
  /// Adds g and g·x̂ to the running sums.
  void (*accumulate)(const Line&);
  /// Writes dx, and adds dy and dy·x̂ to the running sums if there are any.
  void (*apply)(const Line&);
  /// Whether any element `is_tiny_term`.
  bool (*has_tiny_terms)(const Line&);
};

/// As `KernelTable`.
using BackwardKernelTable = std::array<BackwardKernels, 4>;

// NOLINTBEGIN(bugprone-dynamic-static-initializers): each is constant-initialized.
extern const BackwardKernelTable kAvx512KernelsBackward;
extern const BackwardKernelTable kAvx2KernelsBackward;
extern const BackwardKernelTable kNeonKernelsBackward;
extern const BackwardKernelTable kBaselineKernelsBackward;
// NOLINTEND(bugprone-dynamic-static-initializers)

const BackwardKernels& backward_kernels_for(DType dtype);

/// Running sums take this many terms before they go into float64 ones.
inline constexpr Index kMaxRunningTerms = 32;

/// Adds running sums to `totals`, and clears them.
template <class C>
void settle(C* first, C* second, Index count, Sums<double>* totals) {
  for (Index i = 0; i < count; ++i) {
    totals[i].first += first[i];
    totals[i].second += second[i];
    first[i] = second[i] = 0;
  }
}

}  // namespace normkit::cpu
