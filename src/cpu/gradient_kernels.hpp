// The boundary between the backward schedules and their kernels.
#pragma once

#include <array>

#include "core/coefficients.hpp"
#include "core/gradients.hpp"
#include "cpu/kernels.hpp"

namespace normkit::cpu {

/// Lines of neighbouring elements.
struct Lines {
  std::byte* data = nullptr;       ///< Null if absent.
  const Index* offsets = nullptr;  ///< Of each line, in bytes.

  template <class T>
  [[nodiscard]] T* at(Index line) const {
    return reinterpret_cast<T*>(data + offsets[line]);
  }
};

/// The members of `Coefficients`.
enum Coefficient : std::uint8_t { kScale, kPivot, kGain, kShift, kA, kB };

/// A group's Σg, Σg·d, Σd and Σd² (Σ|d| for the L1 norm). A parameter has the first two, of dy and
/// x̂.
enum Sum : std::uint8_t { kPlain, kWeighted, kOfX, kOfSquares };
inline constexpr int kGroupSums = 4;
inline constexpr int kParameterSums = 2;

/// `lines` × `width` elements. Groups change either from line to line or from column to column, and
/// so do parameters. What belongs to them is an array of the compute type, with one entry for each
/// line or for each column. A line's sums are written. A column's are added to, and have room for a
/// whole last vector.
struct GradientBlock {
  Index lines = 0;
  Index width = 0;
  bool columns_are_groups = false;
  bool columns_are_parameters = false;
  Lines x, dy, dsum, dx;
  /// As much of each as the block has of x is fetched meanwhile.
  std::array<Lines, 2> wanted;
  std::array<const void*, kCoefficients> coefficients{};
  const void* weight = nullptr;  ///< With its offset.
  const void* bias = nullptr;
  std::array<void*, kGroupSums> sums{};

  /// Otherwise the rest is at its default, and `sum` ignores gain and shift.
  bool is_general = false;
  const Epilogue* epilogue = nullptr;  ///< Set if there is an activation.
  bool has_wide_dy = false;            ///< In the compute type rather than x's.
  bool takes_signs = false;            ///< Of x, in place of x̂ in dx.
};

struct GradientKernels {
  /// The groups' sums, with d = (x · scale − pivot) · gain + shift.
  void (*sum)(const GradientBlock&);
  /// Writes dx, and takes the parameters' sums.
  void (*apply)(const GradientBlock&);
  /// Whether any element `is_tiny_term`.
  bool (*has_tiny_terms)(const GradientBlock&);
};

}  // namespace normkit::cpu
