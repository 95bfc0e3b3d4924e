// A norm with its neighbours:
//
//     s = x · x_scale + residual
//     y = rope(activation((x̂ · weight + bias) · scale + shift)),    values = quantize(y)
//
// With a residual, kX is the sum and kAddend is x.
#pragma once

#include "core/problem.hpp"

namespace normkit {

inline constexpr int kFusedRoles = kGivenScale + 1;

/// What the neighbours' tensors don't tell. Rotating and quantizing have one reduced axis, along
/// which kCos and kSin are numbered by pair and kScales by block.
struct Neighbours {
  /// The offset and the activation of kXScale, kYScale and kYShift.
  std::array<Epilogue, 3> forms;
  /// kXScale multiplies kX itself, and that product is never rounded to a narrower type.
  bool scales_x = false;

  bool is_interleaved = false;
  Index pairs = 0;      ///< Of a row, that are rotated. Empty tables are left out, but have pairs.
  Index positions = 0;  ///< The rows of the tables that kPositions indexes.
  std::array<Index, 2> position_stride{};  ///< Of kCos and kSin.

  Index block = 0;  ///< The elements that share a scale; at most a row.
  double min_amax = 0;
  /// y is rounded to this before it is quantized, whether or not there is a kY.
  DType y_dtype = DType::float32;

  [[nodiscard]] NORMKIT_HD const Epilogue& form(int operand) const {
    return forms[operand - kXScale];
  }
};

/// A batch's statistics move these by `momentum`.
struct RunningStatistics {
  std::array<Operand, 2> operands;  ///< The mean and the variance.
  std::array<Index, 2> strides{};
  double momentum = 0;
  double variance_share = 0;  ///< The momentum times N / (N − 1).
};

template <int kOperands>
struct NormWithNeighbours : Layout<kOperands> {
  Rule rule;
  Epilogue epilogue;
  Neighbours neighbours;

  /// That of kX, from which the compute type follows.
  [[nodiscard]] NORMKIT_HD DType dtype() const { return this->operands[kX].dtype; }
};

/// A valid forward call that has elements. Weight, bias and operands may have 16 bits beside a
/// float32 sum.
struct Fused : NormWithNeighbours<kFusedRoles> {
  RunningStatistics running;
  /// kX is a y already.
  bool only_quantizes = false;

  Fused() {}  // NOLINT(modernize-use-equals-default): as for Problem.

  [[nodiscard]] NORMKIT_HD bool has_report() const {
    return has(kRstd) || (rule.statistic != Statistic::given && (has(kMean) || has(kVariance)));
  }

  NORMKIT_HD void write_report(Index group, const Report& report) const {
    for_each_output(report, rule, [&](int operand, double value) { write(operand, group, value); });
  }

  /// Whether a `Problem` can give y.
  [[nodiscard]] bool has_plain_y() const {
    return !has(kXScale) && !has(kYScale) && !has(kYShift) && neighbours.pairs == 0 &&
           (!has(kAddend) || operands[kAddend].dtype == dtype());
  }
};

/// A group's row of the rotation's tables: 0 without positions, and −1 if it has none there.
template <class Norm>
NORMKIT_HD Index position_of(const Norm& problem, Index group) {
  const auto [data, dtype] = problem.operands[kPositions];
  if (data == nullptr) return 0;
  const Index at = problem.kept().offset(kPositions, group);
  const Index position = dtype == DType::int32 ? static_cast<const std::int32_t*>(data)[at]
                                               : static_cast<const std::int64_t*>(data)[at];
  return position >= 0 && position < problem.neighbours.positions ? position : -1;
}

/// Whether underflow or overflow on the way to z = n · scale + shift, where n = x̂ · weight + bias,
/// may have cost it digits.
template <class C>
NORMKIT_HD bool needs_care(bool centres, C s, C normalized, C weight, C n, C scale, C z) {
  constexpr C kLeast = std::numeric_limits<C>::min();
  if (!(std::abs(z) <= std::numeric_limits<C>::max())) return true;
  if (!centres && s == 0) return false;
  return (std::abs(n) < kLeast && std::abs(scale) > kMaxHarmlessWeight && weight != 0) ||
         (!centres && std::abs(normalized) < kLeast &&
          std::abs(weight * scale) > kMaxHarmlessWeight);
}

/// Under `Neighbours::scales_x`: whether products that were rounded to C can't give a group's x̂.
template <class C>
NORMKIT_HD bool needs_exact_products(const Summary<C>& summary, const Rule& rule) {
  const C mean = summary.pivot + summary.offset;
  const C spread = summary.variance + rule.floor_as<C>();
  return summary.scale != 1 || !(mean * mean <= 16 * spread);
}

/// The problem without its neighbours, and without bundles.
Problem plain_problem(const Fused& fused);

}  // namespace normkit
