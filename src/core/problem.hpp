// What a back end is given: a valid, non-empty call with no trace of the operator's spelling.
#pragma once

#include <cstdint>

#include "core/element.hpp"
#include "core/layout.hpp"
#include "core/lrn_math.hpp"
#include "core/statistics.hpp"

namespace normkit {

/// The operands of a `Problem`. The statistics vary along the kept axes only; mean and variance are
/// inputs under `Statistic::given`, and outputs otherwise.
enum : std::uint8_t { kX, kY, kWeight, kBias, kMean, kVariance, kRstd, kOperandCount };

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
struct Problem : Layout<kOperandCount> {
  Rule rule;

  NORMKIT_HD void write_report(Index group, const Report& report) const {
    for_each_output(report, rule, [&](int operand, double value) { write(operand, group, value); });
  }
};

/// Operands kX and kY; the one reduced axis is the channels.
struct LrnProblem : Layout<2> {
  LrnFormula formula;
  Index below;  ///< How many channels the window reaches down, at most length − 1.
  Index above;
  LrnConstants<float> narrow_constants;  ///< Only those of x's compute type are set.
  LrnConstants<double> wide_constants;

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

  /// Does all the work for one group.
  NORMKIT_HD void merge_group(Index group) const {
    const auto at = [&](int operand) { return kept().offset(operand, group); };
    const std::array<Index, 3> first = {at(kMeans), at(kVariances), at(kCounts)};
    const auto read = [&](int operand, Index part) {
      return read_number(operands[operand].data, operands[operand].dtype,
                         first[operand] + (part * reduced()[0].stride[operand]));
    };
    const Rule rule{.statistic = Statistic::moments, .resolves_tiny = true};
    const Summary<double> whole = merge_parts(length, rule, [&](Index part) {
      // Counts on a device could not be checked.
      const double count = read(kCounts, part);
      return Partial{{.pivot = read(kMeans, part), .spread = read(kVariances, part)},
                     count < 0 ? std::numeric_limits<double>::quiet_NaN() : count};
    });
    write(kMergedMean, group, mean_of(whole));
    write(kMergedVariance, group, variance_of(whole));
  }
};

}  // namespace normkit
