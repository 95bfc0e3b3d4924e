// The kinds of step that make up a backward pass of any layout.
#pragma once

#include <atomic>

#include "core/coefficients.hpp"
#include "core/problem.hpp"
#include "core/underflow.hpp"

namespace normkit {

/// What a group's elements have shown of underflow.
struct Marks {
  std::uint8_t has_constant_divisor;  ///< Which its b no longer tells, once that is known.
  std::uint8_t has_tiny_term;
  /// Of a tiny dy under a weight so large that the group's sums don't look tiny.
  std::uint8_t has_magnified_term;

  /// Any number of threads may do this at once.
  template <class C>
  NORMKIT_HD void note(C dy, C weight) {
    if (!is_tiny_term(dy, weight)) return;
    std::uint8_t& mark = std::abs(weight) > C{0x1p20} ? has_magnified_term : has_tiny_term;
#ifdef __CUDA_ARCH__
    mark = 1;
#else
    reinterpret_cast<std::atomic<std::uint8_t>&>(mark).store(1, std::memory_order_relaxed);
#endif
  }
};

/// Each of the `Coefficients` of all groups in turn, in x's compute type.
struct CoefficientTable {
  void* data = nullptr;
  Index groups = 0;
  Marks* marks = nullptr;  ///< For each group.

  template <class C>
  [[nodiscard]] NORMKIT_HD C* column(int number) const {
    return static_cast<C*>(data) + (number * groups);
  }

  template <class C>
  [[nodiscard]] NORMKIT_HD Coefficients<C> read(Index group) const {
    const auto at = [&](int number) { return column<C>(number)[group]; };
    return {{at(0), at(1), at(2), at(3)}, at(4), at(5)};
  }

  template <class C>
  NORMKIT_HD void write(Index group, const Coefficients<C>& own) const {
    const std::array values = {own.scale, own.pivot, own.gain, own.shift, own.a, own.b};
    for (int number = 0; number < kCoefficients; ++number)
      column<C>(number)[group] = values[number];
  }
};

/// `GradientSums` of float32 or float64, for each piece of each cell.
struct SumTable {
  void* data = nullptr;
  Index cells = 0;
  Index pieces = 0;
  bool is_narrow = false;

  [[nodiscard]] NORMKIT_HD GradientSums<double> read(Index piece, Index cell) const {
    const Index at = (piece * cells) + cell;
    if (!is_narrow) return static_cast<const GradientSums<double>*>(data)[at];
    const GradientSums<float> sums = static_cast<const GradientSums<float>*>(data)[at];
    return {sums.plain, sums.weighted};
  }

  [[nodiscard]] NORMKIT_HD GradientSums<double>& wide(Index piece, Index cell) const {
    return static_cast<GradientSums<double>*>(data)[(piece * cells) + cell];
  }
};

/// Visits every element. With dx it writes that. Otherwise it sums dy and dy · x̂, times the weight
/// if it `weighs`, over pieces of each cell; the layout's groups are the cells. Through an
/// activation, dy is first multiplied by its slope.
struct Sweep : Layout<8> {
  /// The last two have only strides, which count the entries of the tables.
  enum : std::uint8_t { x, dy, dx, dsum, weight, bias, group, cell };

  CoefficientTable coefficients;
  SumTable sums;
  Index piece_length = 0;
  Epilogue epilogue;
  bool weighs = false;
  bool takes_signs = false;  ///< Of x, in place of x̂ in dx.
  bool sets_marks = false;
};

/// Adds up the sums that belong to each of the layout's groups, and does the rest for that group.
struct Finish : Layout<12> {
  enum : std::uint8_t {
    cell,
    group,
    weight,
    dweight,
    dbias,
    mean,
    variance,
    rstd,
    g_sum,
    gx_sum,
    g_mean,
    gx_mean
  };
  enum class Kind : std::uint8_t {
    start,       ///< Has no sums, and makes coefficients of the statistics.
    recentre,    ///< Takes the mean of x̂ out of it.
    groups,      ///< Completes the coefficients.
    parameters,  ///< Its groups are the elements of dweight and dbias.
  };

  Kind kind = Kind::start;
  Rule rule;
  double weight_offset = 0;
  double group_length = 0;
  bool is_float64 = false;
  CoefficientTable coefficients;
  SumTable sums;

  [[nodiscard]] NORMKIT_HD Index parts() const { return length * sums.pieces; }

  /// The sum of every `step`th part from `first`.
  [[nodiscard]] NORMKIT_HD GradientSums<double> sum(Index own, Index first, Index step) const {
    CompensatedSum<double> plain;
    CompensatedSum<double> weighted;
    const Index first_cell = kept().offset(cell, own);
    for (Index part = first; part < parts(); part += step) {
      const Index piece = length == 1 ? part : quick_divide(part, length);
      const Index within = part - (piece * length);
      const GradientSums<double> term =
          sums.read(piece, first_cell + reduced().offset(cell, within));
      const double factor = has(weight) ? read(weight, own, within) + weight_offset : 1;
      plain.add(term.plain * factor);
      weighted.add(term.weighted * factor);
    }
    return {plain.total, weighted.total};
  }

  NORMKIT_HD void complete(Index own, const GradientSums<double>& total) const {
    if (kind == Kind::parameters) {
      store(dbias, own, total.plain);
      store(dweight, own, total.weighted);
    } else if (kind == Kind::groups && rule.statistic == Statistic::given) {
      store(g_sum, own, total.plain);
      store(gx_sum, own, total.weighted);
    } else if (is_float64) {
      update<double>(own, total);
    } else {
      update<float>(own, total);
    }
  }

 private:
  NORMKIT_HD void store(int operand, Index own, double value) const {
    if (has(operand))
      write_float(operands[operand].data, operands[operand].dtype, kept().offset(operand, own),
                  value);
  }

  template <class C>
  NORMKIT_HD void update(Index own, const GradientSums<double>& total) const {
    const Index entry = kept().offset(group, own);
    Coefficients<C> numbers =
        kind == Kind::start
            ? start_coefficients<C>(rule, {read(mean, own), read(variance, own), read(rstd, own)},
                                    group_length)
            : coefficients.read<C>(entry);
    if (kind == Kind::start) coefficients.marks[entry] = {numbers.b == 0, 0, 0};
    if (kind == Kind::recentre) numbers.shift -= static_cast<C>(total.weighted / group_length);
    if (kind == Kind::groups) finish_coefficients(rule, total, 1 / group_length, numbers);
    if (rule.statistic == Statistic::given) {
      numbers.a = static_cast<C>(read(g_mean, own));
      numbers.b = static_cast<C>(read(gx_mean, own));
    }
    coefficients.write(entry, numbers);
  }
};

/// For plain rows, whose kernel has left Σdy and Σdy·x̂ of each column in `sums`.
Finish finish_columns(const Gradients& problem, const SumTable& sums);

/// The last step: does again the groups that underflow has spoiled.
struct Mend {
  Gradients problem;
  CoefficientTable coefficients;

  template <class C, class Team>
  NORMKIT_HD void redo(Index group, Team team) const {
    mend_group(problem, group, problem.length, coefficients.read<C>(group),
               coefficients.marks[group].has_constant_divisor != 0, team);
  }

  template <class C>
  [[nodiscard]] NORMKIT_HD bool is_spoiled(Index group) const {
    const Marks marks = coefficients.marks[group];
    return marks.has_magnified_term != 0 ||
           normkit::is_spoiled(problem, group, coefficients.read<C>(group),
                               marks.has_tiny_term != 0);
  }
};

}  // namespace normkit
