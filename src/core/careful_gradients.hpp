// The gradients of one group, as core/careful.hpp gives its results. Nothing is in place in a
// backward pass, so a group can be done again here after a kernel has written it.
#pragma once

#include "core/careful.hpp"
#include "core/gradients.hpp"

namespace normkit {

/// ds = (g − a − x̂ · b) · rstd + dsum.
template <class C>
struct WideCoefficients {
  WideFrame<C> frame;
  Wider<C> a = 0;
  Wider<C> b = 0;
};

/// The slope of an operand's activation at one element, by which all that is summed for that
/// element's gradient is multiplied.
template <class C>
NORMKIT_HD C slope_of_operand(const Gradients& problem, int gradient, Index group, Index element) {
  if (gradient < kDxScale) return 1;
  const int operand = gradient - kDxScale + kXScale;
  const Epilogue& form = problem.neighbours.form(operand);
  if (!form.has_activation()) return 1;
  return slope_at(static_cast<C>(problem.read(operand, group, element) + form.offset),
                  form.activation, form.slope_as<C>());
}

template <class C>
class CarefulGradients : CarefulGroup<C, Gradients> {
  using Group = CarefulGroup<C, Gradients>;
  using Number = Wider<C>;
  using Group::frame;
  using Group::group_;
  using Group::problem_;

 public:
  using Group::Group;

  NORMKIT_HD CarefulGradients(const Gradients& problem, Index group,
                              const WideCoefficients<C>& known)
      : Group(problem, group), a_(known.a), b_(known.b) {
    if (!this->is_given()) frame = known.frame;
  }

  [[nodiscard]] NORMKIT_HD WideCoefficients<C> coefficients() const { return {frame, a_, b_}; }

  /// Writes each output that `is_whole`, but no operand's beyond `last_role`, and the group's Σg
  /// and Σg·x̂ if they are outputs.
  template <class Team>
  NORMKIT_HD void run(Index length, Team& team, int last_role = kDyShift) {
    this->measure(length, team);
    CompensatedSum<Number> g_sum;
    CompensatedSum<Number> gx_sum;
    NORMKIT_NO_UNROLL
    for (Index i = team.lane; i < length; i += team.size) {
      const Terms own = terms(i);
      g_sum.add(own.g);
      gx_sum.add(own.g * own.normalized);
    }
    const Number plain = team.sum(g_sum.total);
    const Number weighted = team.sum(gx_sum.total);
    if (length == 0 && problem_.length != 0) return;
    if (team.lane == 0) {
      problem_.write(kGSum, group_, static_cast<double>(plain));
      problem_.write(kGxSum, group_, static_cast<double>(weighted));
    }
    const Rule& rule = problem_.rule;
    const double count = rule.averages() ? static_cast<double>(problem_.length) : 1;
    a_ = this->is_given() ? this->read(kGMean, 0) : rule.centres() ? plain / count : 0;
    b_ = this->is_given()             ? this->read(kGxMean, 0)
         : frame.has_constant_divisor ? 0
                                      : weighted / count;

    NORMKIT_NO_UNROLL
    for (const int role : {kDx, kDresidual, kDxScale, kDyScale, kDyShift}) {
      if (!problem_.is_whole(role) || (role > last_role && role != kDresidual)) continue;
      NORMKIT_NO_UNROLL
      for (Index i = team.lane; i < length; i += team.size)
        this->write(
            role, i,
            static_cast<double>(term(role, i) * slope_of_operand<C>(problem_, role, group_, i)));
    }
  }

  /// What an element gives to an output, but for `slope_of_operand`.
  [[nodiscard]] NORMKIT_HD_RARE Number term(int role, Index element) const {
    const Terms own = terms(element);
    if (role == kDyShift) return own.dz;
    if (role == kDyScale) return own.dz * this->affine(element, own.normalized);
    if (role == kDbias) return own.dn;
    if (role == kDweight) return own.dn * own.normalized;

    Number direction = own.normalized;
    if (const double x = this->read(kX, element); problem_.rule.statistic == Statistic::l1_norm)
      direction = x == 0 ? 0 : std::copysign(1.0, x);
    // Without a gx_mean, an x̂ that has overflowed stays out of dx.
    const Number rest =
        this->is_given() && !problem_.has(kGxMean) ? own.g - a_ : own.g - a_ - (direction * b_);
    const Number ds = (rest * frame.rstd) + this->read(kDsum, element);
    if (role == kDx) return ds * this->operand(kXScale, element);
    if (role == kDresidual) return ds;
    return ds * this->read(problem_.neighbours.scales_x ? kX : kAddend, element);
  }

  /// Turned back through the rotation.
  [[nodiscard]] NORMKIT_HD_RARE Number dy(Index element) const {
    return this->rotated(element, -1, [&](Index i) { return Number(this->read(kDy, i)); });
  }

  /// Whether any element has a dy that its factors don't make 0. Zero weights are common.
  template <class Team>
  NORMKIT_HD bool has_terms(Index length, Team& team) const {
    float found = 0;
    NORMKIT_NO_UNROLL
    for (Index i = team.lane; i < length && found == 0; i += team.size) {
      if (this->weight(i) != 0 && this->operand(kYScale, i) != 0 && !(dy(i) == 0)) found = 1;
    }
    return team.sum(found) != 0;
  }

 private:
  /// dz is the gradient of what goes into the activation, and dn that of x̂ · weight + bias.
  struct Terms {
    Number normalized;
    Number dz;
    Number dn;
    Number g;
  };

  [[nodiscard]] NORMKIT_HD_RARE Terms terms(Index element) const {
    const Epilogue& epilogue = problem_.epilogue;
    const Number normalized = this->normalized(element);
    Number dz = dy(element);
    if (epilogue.has_activation()) {
      const double z = this->modulated(element, this->affine(element, normalized));
      dz = dz * slope_at(static_cast<C>(z), epilogue.activation, epilogue.slope_as<C>());
    }
    const Number dn = dz * this->operand(kYScale, element);
    return {normalized, dz, dn, dn * this->weight(element)};
  }

  Number a_ = 0;
  Number b_ = 0;
};

}  // namespace normkit
