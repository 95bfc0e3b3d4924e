#include "ops/overlap.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>

#include "core/portable.hpp"

namespace normkit {
namespace {

/// Asks whether Σ stepᵢ · nᵢ can equal a target, for whole numbers 0 ≤ nᵢ ≤ limitᵢ.
class Equation {
 public:
  void add_term(Index step, Index limit) {
    if (step != 0 && limit != 0) terms_[count_++] = {.step = step, .limit = limit};
  }

  Overlap solve(Index target) {
    std::sort(terms_.begin(), terms_.begin() + count_,
              [](const Term& a, const Term& b) { return a.step < b.step; });
    // A term that fills all gaps between the multiples of a larger one absorbs it.
    int kept = 0;
    for (int i = 0; i < count_; ++i) {
      const Term term = terms_[i];
      Term* const last = kept > 0 ? &terms_[kept - 1] : nullptr;
      if (last != nullptr && term.step % last->step == 0 &&
          term.step / last->step <= last->limit + 1) {
        last->limit += term.step / last->step * term.limit;
      } else {
        terms_[kept++] = term;
      }
    }
    Index reach = 0;
    Index divisor = 0;
    for (int i = 0; i < kept; ++i) {
      terms_[i].reach_below = reach;
      terms_[i].common_divisor = divisor = std::gcd(divisor, terms_[i].step);
      reach += terms_[i].step * terms_[i].limit;
    }
    if (target < 0) return Overlap::no;
    if (reachable(kept - 1, target)) return Overlap::yes;
    return budget_ < 0 ? Overlap::undecided : Overlap::no;
  }

 private:
  struct Term {
    Index step = 0;
    Index limit = 0;
    Index reach_below = 0;     // The largest sum of the smaller terms.
    Index common_divisor = 0;  // Of this step and the smaller ones.
  };

  bool reachable(int top, Index target) {  // NOLINT(misc-no-recursion): one level for each term.
    if (top < 0) return target == 0;
    const Term& term = terms_[top];
    if (target % term.common_divisor != 0) return false;
    const Index fewest = ceil_div(std::max<Index>(target - term.reach_below, 0), term.step);
    for (Index n = std::min(term.limit, target / term.step); n >= fewest && --budget_ >= 0; --n) {
      if (reachable(top - 1, target - (n * term.step))) return true;
    }
    return false;
  }

  std::array<Term, (2 * kMaxRank) + 1> terms_;
  int count_ = 0;
  Index budget_ = Index{1} << 22;
};

Index step_of(const Footprint& tensor, int axis) {
  return (*tensor.shape)[axis] == 1 ? 0 : std::abs((*tensor.strides)[axis]);
}

// The usual case: each axis steps over everything that the axes with smaller steps reach.
bool axes_nest(const Footprint& tensor) {
  const Dims& shape = *tensor.shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const Index step = step_of(tensor, axis);
    Index reach = 0;
    for (int other = 0; other < shape.size(); ++other) {
      const Index other_step = step_of(tensor, other);
      if (other != axis && other_step <= step) reach += other_step * (shape[other] - 1);
    }
    if (step <= reach) return false;
  }
  return true;
}

}  // namespace

Overlap find_overlap(const Footprint& a, const Footprint& b) {
  if (a.end <= b.begin || b.end <= a.begin) return Overlap::no;
  // Walk up from a's first byte and down from b's last, and see whether the two can meet.
  Equation equation;
  for (const Footprint* tensor : {&a, &b}) {
    for (int axis = 0; axis < tensor->shape->size(); ++axis) {
      equation.add_term(step_of(*tensor, axis) * tensor->element_size, (*tensor->shape)[axis] - 1);
    }
  }
  equation.add_term(1, a.element_size + b.element_size - 2);
  return equation.solve(static_cast<Index>(b.end - 1 - a.begin));
}

Overlap find_self_overlap(const Footprint& tensor) {
  if (axes_nest(tensor)) return Overlap::no;
  // Two indices differ first on some axis, by at least 1 there and by any amount on later ones.
  const Dims& shape = *tensor.shape;
  for (int first = 0; first < shape.size(); ++first) {
    if (shape[first] == 1) continue;
    Equation equation;
    equation.add_term(step_of(tensor, first), shape[first] - 2);
    Index target = -step_of(tensor, first);
    for (int later = first + 1; later < shape.size(); ++later) {
      equation.add_term(step_of(tensor, later), 2 * (shape[later] - 1));
      target += step_of(tensor, later) * (shape[later] - 1);
    }
    if (const Overlap found = equation.solve(target); found != Overlap::no) return found;
  }
  return Overlap::no;
}

bool same_elements(const Footprint& a, const Footprint& b) {
  if (a.origin != b.origin || a.element_size != b.element_size || *a.shape != *b.shape)
    return false;
  for (int axis = 0; axis < a.shape->size(); ++axis) {
    if ((*a.shape)[axis] > 1 && (*a.strides)[axis] != (*b.strides)[axis]) return false;
  }
  return true;
}

}  // namespace normkit
