// The arithmetic that oracles have in common.
#pragma once

#include <cmath>
#include <span>
#include <vector>

#include "support/operator.hpp"

namespace normkit::test {

/// Σ term(i) over [first, last), summed pairwise so that the error stays near one rounding.
template <class Term>
Real sum(Index first, Index last, const Term& term) {  // NOLINT(misc-no-recursion)
  if (last - first > 16) {
    const Index middle = first + (last - first) / 2;
    return sum(first, middle, term) + sum(middle, last, term);
  }
  Real total = 0;
  for (Index i = first; i < last; ++i) total += term(i);
  return total;
}

/// The values of one group of an array.
struct Group {
  Index number = 0;
  Index start = 0;
  std::span<const Index> members;
  std::vector<double> values;
  bool has_nan = false;
  bool has_infinity = false;

  [[nodiscard]] Index size() const { return std::ssize(values); }
  /// Member i's row-major index in the whole array.
  [[nodiscard]] Index index(Index i) const { return start + members[i]; }

  [[nodiscard]] bool is_finite() const { return !has_nan && !has_infinity; }
  /// What a group that is not finite gives for a statistic, and for member i.
  [[nodiscard]] Expected spoiled() const { return has_infinity ? kUnspecified : kNotANumber; }
  [[nodiscard]] Expected spoiled(Index i) const {
    return isnan(values[i]) ? kNotANumber : spoiled();
  }
};

void for_each_group(const Array& array, const Dims& axes,
                    const std::function<void(const Group&)>& visit);

/// The mean is kept in two parts: one `Real` can't hold the centre of a float64 row near 1e15.
struct Moments {
  Real centre = kNan;
  Real correction = 0;
  Real variance = kNan;

  [[nodiscard]] Real deviation(double x) const { return x - centre - correction; }
  [[nodiscard]] Expected expected_mean() const {
    return {.value = centre + correction, .scale = abs(centre + correction) + sqrt(variance)};
  }
};

/// NaN for a group that is empty or not finite.
Moments moments_of(const Group& group);

/// A variance or an rstd.
inline Expected expected_spread(Real value) { return {.value = value, .scale = 2 * value}; }

/// A call's weight or bias, which may be absent.
class Parameter {
 public:
  Parameter(const Call& call, const std::string& name);

  [[nodiscard]] double at(const Group& group, Index i, double otherwise) const;

 private:
  const Array* values_ = nullptr;
  Groups::Offsets offsets_;
};

/// A call's weight and bias, either of which may be absent.
class Affine {
 public:
  explicit Affine(const Call& call);

  /// deviation · rstd · weight + bias for member i, with 0/0 taken as 0.
  [[nodiscard]] Expected apply(Real deviation, Real rstd, const Group& group, Index i) const;

 private:
  Parameter weight_;
  Parameter bias_;
};

}  // namespace normkit::test
