// What a back end is given: a valid, non-empty call with no trace of the operator's spelling.
#pragma once

#include <cstdint>

#include "core/element.hpp"
#include "core/epilogue.hpp"
#include "core/layout.hpp"
#include "core/lrn_math.hpp"
#include "core/statistics.hpp"

namespace normkit {

/// The roles that a `Problem` has. Mean and variance are inputs under `Statistic::given`, and
/// outputs otherwise.
inline constexpr int kForwardRoles = kRstd + 1;

/// The widest `Problem::bundle`.
inline constexpr Index kMaxBundle = 64;

/// Calls `write(operand, value)` for each statistic that can be an output under `rule`.
template <class Write>
NORMKIT_HD void for_each_output(const Report& report, const Rule& rule, const Write& write) {
  if (rule.statistic != Statistic::given) {
    write(kMean, report.mean);
    write(kVariance, report.variance);
  }
  write(kRstd, report.rstd);
}

/// Reduce each group to a statistic, then transform its elements.
struct Problem : Layout<kForwardRoles> {
  Rule rule;
  Epilogue epilogue;
  /// This many neighbouring columns pool their sums, as the channels of a channels-last group do.
  /// The layout's groups are then the columns, and those of a bundle share their statistics.
  int bundle = 1;

  Problem() {}  // NOLINT(modernize-use-equals-default): `Problem()` must not clear the unused axes.

  [[nodiscard]] NORMKIT_HD bool changes_type() const {
    return has(kY) && operands[kY].dtype != operands[kX].dtype;
  }

  [[nodiscard]] bool has_columns() const { return bundle > 1 || groups_are_interleaved(); }

  [[nodiscard]] NORMKIT_HD bool has_report() const {
    return has(kRstd) || (rule.statistic != Statistic::given && (has(kMean) || has(kVariance)));
  }

  NORMKIT_HD void write_report(Index group, const Report& report) const {
    for_each_output(report, rule, [&](int operand, double value) { write(operand, group, value); });
  }
};

/// out = a + b, each times its factor, element by element; every axis is kept, and b may be absent.
struct ElementwiseProblem : Layout<3> {
  enum Role : std::uint8_t { kOut, kA, kB };

  std::array<double, 2> factors = {1, 1};

  [[nodiscard]] NORMKIT_HD double value(Index a_offset, Index b_offset) const {
    const auto term = [&](int operand, Index at) {
      return factors[operand - kA] *
             read_float<double>(operands[operand].data, operands[operand].dtype, at);
    };
    return has(kB) ? term(kA, a_offset) + term(kB, b_offset) : term(kA, a_offset);
  }
};

/// From one of a layout's tensors to another.
template <int kOperands>
ElementwiseProblem copy_of(const Layout<kOperands>& layout, int from, int to) {
  ElementwiseProblem copy;
  copy.operands = {layout.operands[to], layout.operands[from], Operand()};
  AxisTable<3> table({}, 0);
  for (int i = 0; i < layout.kept_rank + layout.reduced_rank; ++i) {
    const Axis<kOperands>& own = layout.axes[i];
    if (own.size != 1) table.axes[table.rank++] = {own.size, {own.stride[to], own.stride[from]}};
  }
  copy.arrange(table);
  return copy;
}

/// The first step of a problem with a residual, for when it can't be fused.
ElementwiseProblem addition_of(const Problem& problem);

struct LrnWindow {
  LrnFormula formula;
  Index below;  ///< How many channels the window reaches down, at most length − 1.
  Index above;
};

/// Operands kX and kY; the one reduced axis is the channels.
struct LrnProblem : Layout<2>, LrnWindow {
  LrnConstants<float> narrow_constants{};  ///< Only those of x's compute type are set.
  LrnConstants<double> wide_constants{};

  template <class C>
  [[nodiscard]] NORMKIT_HD const LrnConstants<C>& constants() const {
    if constexpr (sizeof(C) == sizeof(float)) {
      return narrow_constants;
    } else {
      return wide_constants;
    }
  }
  [[nodiscard]] NORMKIT_HD Index taps() const { return below + above + 1; }
};

/// The one reduced axis is the parts, of which there may be none.
struct MergeProblem : Layout<5> {
  enum : std::uint8_t { kMeans, kVariances, kCounts, kMergedMean, kMergedVariance };

  /// The counts are in host memory, one for each part, whatever device the rest is on.
  bool counts_on_host = false;

  /// The parts of one group.
  class Parts {
   public:
    NORMKIT_HD Parts(const MergeProblem& problem, Index group) : problem_(problem) {
      for (int operand = kMeans; operand <= kCounts; ++operand) {
        first_[operand] = problem.kept().offset(operand, group);
      }
    }

    NORMKIT_HD Partial operator()(Index part) const {
      // Counts on a device could not be checked.
      const double count = read(kCounts, part);
      return {{.pivot = read(kMeans, part), .variance = read(kVariances, part)},
              count < 0 ? std::numeric_limits<double>::quiet_NaN() : count};
    }

   private:
    [[nodiscard]] NORMKIT_HD double read(int operand, Index part) const {
      const Operand& from = problem_.operands[operand];
      return read_number(from.data, from.dtype,
                         first_[operand] + (part * problem_.reduced()[0].stride[operand]));
    }

    const MergeProblem& problem_;
    std::array<Index, 3> first_;
  };

  NORMKIT_HD static Rule rule() { return {.statistic = Statistic::moments, .resolves_tiny = true}; }

  NORMKIT_HD void write_merged(Index group, const Summary<double>& whole) const {
    write(kMergedMean, group, mean_of(whole));
    write(kMergedVariance, group, variance_of(whole));
  }
};

}  // namespace normkit
