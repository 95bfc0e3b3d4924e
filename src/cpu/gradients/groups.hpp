// The groups of one tile: how their sums become the coefficients of dx.
//
// One pass usually gives a group's statistics and its gradient's sums together, as
// Σg·x̂ = gain · Σg·d + shift · Σg. A group for which g·d might have left the range is summed again
// once its x̂ is known, and so is every group that has an activation.
#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <memory>
#include <optional>

#include "core/careful_gradients.hpp"
#include "core/underflow.hpp"
#include "cpu/arena.hpp"
#include "cpu/gradient_kernels.hpp"
#include "cpu/gradients/grid.hpp"

namespace normkit::cpu {

/// One array for each `Sum`, with an entry for each group of a tile or for each parameter.
using Totals = std::array<double*, kGroupSums>;

template <class C>
class Groups {
 public:
  Groups(const Gradients& problem, const Grid& grid, Arena& arena)
      : has_magnified_dy(arena.take<std::atomic<bool>>(1)),
        problem_(problem),
        grid_(grid),
        kernels_((*kernels().gradients)[problem.dtype()]),
        rule_(problem.rule),
        inverse_length_(1 / static_cast<double>(problem.length)),
        states_(arena.take<State>(grid.slots)) {
    for (C*& array : coefficients) array = arena.take<C>(grid.slots);
    for (double*& array : totals) array = arena.take<double>(grid.slots);
    rule_.max_cancelled_uncentred = max_cancelled();
    sums_ = {.count = 0,
             .totals = totals,
             .coefficients = {},
             .per_value = rule_.centres() ? inverse_length_ : 0,
             .per_term = rule_.averages() ? inverse_length_ : 1,
             .eps = rule_.averages() ? rule_.eps : 0,
             .is_l1 = rule_.statistic == Statistic::l1_norm,
             .least_divisor = std::max(kLeastPlainDivisor, rule_.averages() ? 0 : rule_.eps),
             .max_cancelled = rule_.max_cancelled_uncentred};
    std::ranges::copy(coefficients, sums_.coefficients.begin());
  }

  std::array<C*, kCoefficients> coefficients;
  Totals totals;
  bool has_scales = false;              ///< Other than 1.
  bool needs_sums = false;              ///< Of x̂, for `take_sums`.
  std::atomic<bool>* has_magnified_dy;  ///< As `GradientKernels::activate` tells any thread.

  /// Gives each group the frame in which d is x, or else the caller's statistics.
  void start(const Place& tile) {
    tile_ = tile;
    std::construct_at(has_magnified_dy, false);
    has_scales = false;
    std::fill_n(states_, tile.groups, State::plain);
    reset(kScale, kPivot);
    reset(kGain, kShift);
    if (rule_.statistic != Statistic::given) return;
    may_be_spoiled_ = true;
    needs_sums = problem_.has(kGSum) || problem_.has(kGxSum);
    for (Index slot = 0; slot < tile.groups; ++slot) {
      const Index group = grid_.group_in(tile, slot);
      const auto read = [&](int role) { return problem_.read(role, group); };
      set(slot, {given_transform<C>(rule_, {read(kMean), read(kVariance), 0}),
                 static_cast<C>(read(kGMean)), static_cast<C>(read(kGxMean))});
    }
  }

  /// Centres each frame on the `count` elements that have been summed.
  void guess_pivots(Index count) {
    for (Index slot = 0; slot < tile_.groups; ++slot) {
      const auto mean = static_cast<C>(totals[kOfX][slot] / static_cast<double>(count));
      coefficients[kPivot][slot] = std::isfinite(totals[kOfSquares][slot]) ? mean : 0;
    }
  }

  /// Makes the frames transforms, and finds a and b. If instead any frame has to move, it returns
  /// false, and the tile must be summed again.
  bool finish(int pass) {
    sums_.count = tile_.groups;
    const Finished finished = kernels_.finish(sums_);
    may_be_spoiled_ = finished.has_tiny_b;
    needs_sums = problem_.epilogue.has_activation();
    if (finished.all_are_plain) return true;

    bool has_moved = false;
    for (Index slot = 0; slot < tile_.groups; ++slot)
      has_moved |= std::isnan(coefficients[kB][slot]) && move_frame(slot, pass);
    if (has_moved) {
      reset(kGain, kShift);
      return false;
    }
    for (Index slot = 0; slot < tile_.groups; ++slot) {
      if (std::isnan(coefficients[kB][slot])) finish_carefully(slot);
    }
    needs_sums = true;
    return true;
  }

  /// From totals that were summed with d = x̂.
  void take_sums() {
    may_be_spoiled_ = true;
    for (Index slot = 0; slot < tile_.groups; ++slot) {
      const GradientSums<double> sums = {totals[kPlain][slot], totals[kWeighted][slot]};
      if (rule_.statistic == Statistic::given) {
        problem_.write(kGSum, grid_.group_in(tile_, slot), sums.plain);
        problem_.write(kGxSum, grid_.group_in(tile_, slot), sums.weighted);
      } else if (problem_.epilogue.has_activation() || states_[slot] != State::plain) {
        Coefficients<C> own = get(slot);
        own.b = states_[slot] == State::has_constant_divisor ? 0 : 1;
        finish_coefficients(rule_, sums, inverse_length_, own);
        set(slot, own);
      }
    }
  }

  /// Does again the groups that underflow has spoiled. `has_tiny_terms()` looks through the tile.
  template <class Look>
  void mend(const Look& has_tiny_terms) const {
    if (!may_be_spoiled_) return;
    std::optional<bool> found;
    const auto has_tiny_term = [&](Index group) {
      if (!found) found = has_tiny_terms();
      return *found && has_own_tiny_terms(group);
    };
    for (Index slot = 0; slot < tile_.groups; ++slot) {
      const Coefficients<C> own = get(slot);
      if (rule_.statistic != Statistic::given && !has_tiny_sums(own) && !*has_magnified_dy)
        continue;
      const Index group = grid_.group_in(tile_, slot);
      // Looking for a tiny term takes a pass, and so comes last.
      const bool is_spoiled_anyway = is_spoiled(problem_, group, own, false);
      const bool would_show = *has_magnified_dy || is_spoiled(problem_, group, own, true);
      if (!is_spoiled_anyway && !(would_show && has_tiny_term(group))) continue;
      Alone alone;
      CarefulGradients<C>(problem_, group).run(problem_.length, alone);
    }
  }

 private:
  enum class State : std::uint8_t { plain, extreme, has_constant_divisor };

  /// With a divisor above this, g·d loses digits only if g `is_tiny_term`.
  static constexpr double kLeastPlainDivisor = 0x1p-16;

  /// If the mean's square is the share c of the mean square, the variance has (1 + 2c) / (1 − c)
  /// times the error of the sums. That grows with their chains, and dx may have half its tolerance.
  [[nodiscard]] float max_cancelled() const {
    const Index chain = grid_.columns.has_groups ? problem_.length : (problem_.length / 4) + 4;
    const float gain = 80 / static_cast<float>(std::clamp<Index>(chain, 8, kMaxChain));
    return (gain - 1) / (gain + 2);
  }

  /// A factor and a term that change nothing.
  void reset(Coefficient factor, Coefficient term) {
    std::fill_n(coefficients[factor], tile_.groups, C{1});
    std::fill_n(coefficients[term], tile_.groups, C{0});
  }

  [[nodiscard]] Coefficients<C> get(Index slot) const {
    const auto at = [&](Coefficient number) { return coefficients[number][slot]; };
    return {{at(kScale), at(kPivot), at(kGain), at(kShift)}, at(kA), at(kB)};
  }

  void set(Index slot, const Coefficients<C>& own) {
    has_scales |= own.scale != 1;
    const std::array values = {own.scale, own.pivot, own.gain, own.shift, own.a, own.b};
    for (int number = 0; number < kCoefficients; ++number)
      coefficients[number][slot] = values[number];
  }

  bool move_frame(Index slot, int pass) {
    const auto mean = [&](Sum sum) { return static_cast<C>(totals[sum][slot] * inverse_length_); };
    Summary<C> frame = {coefficients[kScale][slot], coefficients[kPivot][slot]};
    const bool moves = normkit::refine(frame, {rule_.centres() ? mean(kOfX) : 0, mean(kOfSquares)},
                                       C{1}, rule_, pass);
    has_scales |= frame.scale != 1;
    coefficients[kScale][slot] = frame.scale;
    coefficients[kPivot][slot] = frame.pivot;
    return moves;
  }

  void finish_carefully(Index slot) {
    const double offset = totals[kOfX][slot] * sums_.per_value;
    const double variance = (totals[kOfSquares][slot] * sums_.per_term) - (offset * offset);
    const double scale = coefficients[kScale][slot];
    const double pivot = coefficients[kPivot][slot];
    // With the pivot at the mean, a constant group's x̂ is exactly 0.
    const double centre = static_cast<C>(pivot + offset);
    const Summary<double> summary = {scale, centre, (pivot - centre) + offset, variance};
    set(slot, {normkit::finish_carefully<C>(summary, rule_).transform, 0, 0});
    const double norm = sums_.is_l1 ? variance : std::sqrt(variance);
    states_[slot] = !rule_.averages() && is_below_eps<C>(norm, rule_.eps * scale)
                        ? State::has_constant_divisor
                        : State::extreme;
  }

  [[nodiscard]] bool has_own_tiny_terms(Index group) const {
    for (Index i = 0; i < problem_.length; ++i) {
      const double weight = problem_.read(kWeight, group, i, 1) + problem_.epilogue.offset;
      if (is_tiny_term(static_cast<C>(problem_.read(kDy, group, i)), static_cast<C>(weight)))
        return true;
    }
    return false;
  }

  const Gradients& problem_;
  const Grid& grid_;
  const GradientKernels& kernels_;
  Rule rule_;
  double inverse_length_;
  GroupSums sums_{};
  bool may_be_spoiled_ = false;
  State* states_;
  Place tile_{};
};

}  // namespace normkit::cpu
