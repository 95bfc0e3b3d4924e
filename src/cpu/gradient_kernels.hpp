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
  Index ahead = 0;  ///< From these lines to those that are fetched meanwhile, in bytes.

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

/// Values that repeat round the same way at each step, so a sum takes only this many terms in a
/// row.
inline constexpr Index kMaxChain = 32;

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
  std::array<const void*, kCoefficients> coefficients{};
  const void* weight = nullptr;  ///< With its offset.
  const void* bias = nullptr;
  std::array<void*, kGroupSums> sums{};
  bool has_wide_dy = false;  ///< In the compute type rather than x's.
  bool takes_signs = false;  ///< Of x, in place of x̂ in dx.
  bool is_given = false;     ///< So x̂ can be of any size.
  /// Neither of those is set, and every scale is 1. For `sum` every gain is 1 and every shift 0,
  /// and for `apply` there is a dx and no dsum. Results have the same bits if this is left unset.
  bool is_lean = false;
};

/// The groups of a tile, once they have been summed in their frames.
struct GroupSums {
  Index count;
  std::array<double*, kGroupSums> totals;
  std::array<void*, kCoefficients> coefficients;
  double per_value;  ///< Makes a mean of Σd or Σg; 0 if nothing is centred.
  double per_term;   ///< Makes a mean of Σd² or Σg·d; 1 for a norm.
  double eps;        ///< If it is added to the variance.
  bool is_l1;
  /// A group is plain if its scale is 1, its divisor is at least this and not huge, its mean
  /// cancels at most that share of its mean square, and its b is finite.
  double least_divisor;
  double max_cancelled;
};

struct Finished {
  bool all_are_plain;
  bool has_tiny_b;
};

/// Some channels of some pixels that follow one another along the first kept axis.
struct LrnPatch {
  Index first_pixel;
  Index pixels;
  Index first_channel;
  Index channels;
  const void* constants;  ///< `LrnConstants` of the compute type.
  /// Each has room for the channels within two windows of the patch, and three vectors more.
  std::array<void*, 5> buffers;
};

struct GradientKernels {
  /// The groups' sums, with d = (x · scale − pivot) · gain + shift.
  void (*sum)(const GradientBlock&);
  /// Finds the gain, shift, a and b of each plain group, and gives any other a b of NaN.
  Finished (*finish)(const GroupSums&);
  /// Writes dy times the activation's slope to `activated`, in the compute type. Returns whether
  /// it has both a tiny dy, which may have lost digits, and a weight or an x̂ that could show that.
  bool (*activate)(const GradientBlock&, const Epilogue&, const Lines& activated);
  /// Writes dx, and takes the parameters' sums.
  void (*apply)(const GradientBlock&);
  /// Whether any element `is_tiny_term`.
  bool (*has_tiny_terms)(const GradientBlock&);
  /// Writes a patch of dx, or returns false if its values need more range than the compute type's.
  bool (*lrn)(const LrnGradients&, const LrnPatch&);
};

}  // namespace normkit::cpu
