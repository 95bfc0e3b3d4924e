// The groups of one tile: how their sums become the coefficients of dx.
//
// One pass usually gives a group's statistics and its gradient's sums together, as
// Σg·x̂ = gain · Σg·d + shift · Σg. A group for which g·d might have left the range is summed again
// once its x̂ is known, and so is every group that has an activation.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/underflow.hpp"
#include "cpu/gradient_kernels.hpp"
#include "cpu/gradients/arena.hpp"
#include "cpu/gradients/grid.hpp"

namespace normkit::cpu {

/// One array for each `Sum`, with an entry for each group of a tile or for each parameter.
using Totals = std::array<double*, kGroupSums>;

template <class C>
class Groups {
 public:
  Groups(const Gradients& problem, const Grid& grid, Arena& arena)
      : problem_(problem),
        grid_(grid),
        rule_(problem.rule),
        length_(static_cast<double>(problem.length)),
        inverse_length_(1 / length_),
        states_(arena.take<State>(grid.slots)) {
    for (C*& array : coefficients) array = arena.take<C>(grid.slots);
    for (double*& array : totals) array = arena.take<double>(grid.slots);
    rule_.max_cancelled_uncentred = kMaxCancelledHere;
  }

  std::array<C*, kCoefficients> coefficients;
  Totals totals;

  /// Gives each group the frame in which d is x, or else the caller's statistics.
  void start(const Place& tile) {
    tile_ = tile;
    for (int number = 0; number < kCoefficients; ++number)
      std::fill_n(coefficients[number], tile.groups, C(number == kScale || number == kGain));
    if (rule_.statistic != Statistic::given) return;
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

  /// `normkit::refine` for each group. Returns whether any must be summed again.
  bool refine(int pass) {
    const double per_term = rule_.averages() ? inverse_length_ : 1;
    const double per_value = rule_.centres() ? inverse_length_ : 0;
    const double floor = rule_.averages() ? rule_.floor : 0;
    const bool is_l1 = rule_.statistic == Statistic::l1_norm;
    const double least = std::max(is_l1 ? 1 / kMaxGain : 1 / (kMaxGain * kMaxGain),
                                  rule_.averages() ? 0 : rule_.floor);
    bool again = false;
    for (Index slot = 0; slot < tile_.groups; ++slot) {
      const double mean = totals[kOfX][slot] * per_value;
      const double mean_square = totals[kOfSquares][slot] * per_term;
      const bool is_plain = mean * mean <= kMaxCancelledHere * mean_square &&
                            mean_square + floor >= 2 * least && mean_square + floor < 0x1p60 &&
                            coefficients[kScale][slot] == 1;
      states_[slot] = {.is_plain = is_plain};
      if (!is_plain) again |= move_frame(slot, pass);
    }
    return again;
  }

  /// Makes the frames transforms, and finds a and b. Returns whether any group needs `take_sums`.
  bool finish() {
    const bool has_activation = problem_.epilogue.has_activation();
    const double per_term = rule_.averages() ? inverse_length_ : 1;
    const double per_value = rule_.centres() ? inverse_length_ : 0;
    const double floor = rule_.averages() ? rule_.floor : 0;
    const bool is_l1 = rule_.statistic == Statistic::l1_norm;
    bool needs_sums = false;
    for (Index slot = 0; slot < tile_.groups; ++slot) {
      State& state = states_[slot];
      const double offset = totals[kOfX][slot] * per_value;
      const double variance = (totals[kOfSquares][slot] * per_term) - (offset * offset);
      if (state.is_plain) {
        const double gain = 1 / (is_l1 ? variance : std::sqrt(variance + floor));
        const double g_sum = totals[kPlain][slot];
        const auto b = static_cast<C>((totals[kWeighted][slot] - (offset * g_sum)) * gain * per_term);
        coefficients[kGain][slot] = static_cast<C>(gain);
        coefficients[kShift][slot] = static_cast<C>(-offset * gain);
        coefficients[kA][slot] = static_cast<C>(g_sum * per_value);
        coefficients[kB][slot] = b;
        state.has_sums = !has_activation && std::isfinite(b);
      } else {
        finish_carefully(slot, offset, variance);
      }
      needs_sums |= !state.has_sums;
    }
    return needs_sums;
  }

  /// From totals that were summed with d = x̂.
  void take_sums() {
    for (Index slot = 0; slot < tile_.groups; ++slot) {
      const GradientSums<double> sums = {totals[kPlain][slot], totals[kWeighted][slot]};
      if (rule_.statistic == Statistic::given) {
        problem_.write(kGSum, grid_.group_in(tile_, slot), sums.plain);
        problem_.write(kGxSum, grid_.group_in(tile_, slot), sums.weighted);
      } else if (!states_[slot].has_sums) {
        Coefficients<C> own = get(slot);
        own.b = states_[slot].has_constant_divisor ? 0 : 1;
        finish_coefficients(rule_, sums, inverse_length_, own);
        set(slot, own);
      }
    }
  }

  /// Does again the groups that underflow has spoiled. `has_tiny_terms()` looks through the tile.
  template <class Look>
  void mend(const Look& has_tiny_terms) const {
    const bool is_given = rule_.statistic == Statistic::given;
    std::optional<bool> found;
    for (Index slot = 0; slot < tile_.groups; ++slot) {
      if (!is_given && std::abs(coefficients[kB][slot]) >= Range<C>::kTinySquare) continue;
      const Index group = grid_.group_in(tile_, slot);
      const Coefficients<C> own = get(slot);
      if (!is_spoiled(problem_, group, own, true)) continue;
      if (!is_spoiled(problem_, group, own, false)) {
        if (!found) found = has_tiny_terms();
        if (!*found || !has_own_tiny_terms(group)) continue;
      }
      mend_group(problem_, group, problem_.length, own,
                 !is_given && states_[slot].has_constant_divisor, Alone());
    }
  }

 private:
  struct State {
    bool is_plain = false;  ///< Its statistics need no care, and underflow in g·d costs little.
    bool has_sums = false;
    bool has_constant_divisor = false;
  };

  /// The gradients' tolerance has room for twice the cancellation that y's has.
  static constexpr float kMaxCancelledHere = 2 * kMaxCancelled;
  /// Up to this, g·d loses digits only if g `is_tiny_term`.
  static constexpr double kMaxGain = 0x1p16;

  [[nodiscard]] Coefficients<C> get(Index slot) const {
    const auto at = [&](Coefficient number) { return coefficients[number][slot]; };
    return {{at(kScale), at(kPivot), at(kGain), at(kShift)}, at(kA), at(kB)};
  }

  void set(Index slot, const Coefficients<C>& own) {
    const std::array values = {own.scale, own.pivot, own.gain, own.shift, own.a, own.b};
    for (int number = 0; number < kCoefficients; ++number)
      coefficients[number][slot] = values[number];
  }

  bool move_frame(Index slot, int pass) {
    const auto mean = [&](Sum sum) { return static_cast<C>(totals[sum][slot] * inverse_length_); };
    Summary<C> frame = {coefficients[kScale][slot], coefficients[kPivot][slot]};
    const bool moves = normkit::refine(frame, {rule_.centres() ? mean(kOfX) : 0, mean(kOfSquares)},
                                       C{1}, rule_, pass);
    coefficients[kScale][slot] = frame.scale;
    coefficients[kPivot][slot] = frame.pivot;
    return moves;
  }

  void finish_carefully(Index slot, double offset, double variance) {
    const double scale = coefficients[kScale][slot];
    const double pivot = coefficients[kPivot][slot];
    // With the pivot at the mean, a constant group's x̂ is exactly 0.
    const double centre = static_cast<C>(pivot + offset);
    const Summary<double> summary = {scale, centre, (pivot - centre) + offset, variance};
    set(slot, {normkit::finish_carefully<C>(summary, rule_).transform, 0, 0});
    if (rule_.averages()) return;
    const double norm = rule_.statistic == Statistic::l1_norm ? variance : std::sqrt(variance);
    states_[slot].has_constant_divisor = is_below_eps<C>(norm, rule_.eps * scale);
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
  Rule rule_;
  double length_;
  double inverse_length_;
  State* states_;
  Place tile_{};
};

}  // namespace normkit::cpu
