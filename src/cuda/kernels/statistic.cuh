// One thread's share of a group's sums, and the step from a summary to a transform.
#pragma once

#include "cuda/kernels/roots.cuh"
#include "cuda/kernels/team.cuh"

namespace normkit::cuda {

/// Calls `function` with the statistic as a compile-time constant.
template <class Function>
NORMKIT_DEVICE auto with_statistic(Statistic statistic, const Function& function) {
  if (statistic == Statistic::moments)
    return function(std::integral_constant<Statistic, Statistic::moments>());
  if (statistic == Statistic::l2_norm)
    return function(std::integral_constant<Statistic, Statistic::l2_norm>());
  return function(std::integral_constant<Statistic, Statistic::l1_norm>());
}

template <Statistic kStatistic, class C>
NORMKIT_DEVICE C in_frame(C x, const Summary<C>& frame) {
  return kStatistic == Statistic::moments ? fma(x, frame.scale, -frame.pivot) : x * frame.scale;
}

template <Statistic kStatistic, class C>
NORMKIT_DEVICE void add_term(Sums<C>& sums, C d) {
  if constexpr (kStatistic == Statistic::moments) sums.sum += d;
  sums.sum_of_squares = kStatistic == Statistic::l1_norm ? sums.sum_of_squares + fabs(d)
                                                         : fma(d, d, sums.sum_of_squares);
}

template <Statistic kStatistic, class C>
NORMKIT_DEVICE void accumulate(Sums<C>& sums, C x, C scale, C pivot) {
  add_term<kStatistic>(sums, in_frame<kStatistic, C>(x, {scale, pivot}));
}

template <Statistic kStatistic, class T, int kWidth, class C>
NORMKIT_DEVICE Sums<C> sum_pack(const Pack<T, kWidth>& pack, const Summary<C>& frame) {
  Sums<C> sums;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) accumulate<kStatistic>(sums, pack[i], frame.scale, frame.pivot);
  return sums;
}

/// Takes any number of short sums.
template <Statistic kStatistic, class C>
class LongSums {
 public:
  NORMKIT_DEVICE void add(const Sums<C>& sums) {
    if constexpr (kStatistic == Statistic::moments) sum_.add(sums.sum);
    squares_.add(sums.sum_of_squares);
  }

  [[nodiscard]] NORMKIT_DEVICE Sums<C> total() const { return {sum_.total, squares_.total}; }

 private:
  CompensatedSum<C> sum_;
  CompensatedSum<C> squares_;
};

/// A team's sums; a norm has only one to exchange.
template <Statistic kStatistic, class C>
NORMKIT_DEVICE Sums<C> sum_across(Team& team, const Sums<C>& sums) {
  if constexpr (kStatistic == Statistic::moments) {
    return team.sum(sums);
  } else {
    return {0, team.sum(sums.sum_of_squares)};
  }
}

template <class C, class Norm>
NORMKIT_DEVICE Summary<C> given_summary(const Norm& problem, Index group) {
  if (problem.operands[kMean].dtype != DType::float64) {
    return {1, read_given<C>(problem, kMean, group), 0, read_given<C>(problem, kVariance, group)};
  }
  return normkit::given_summary<C>(read_given<double>(problem, kMean, group),
                                   read_given<double>(problem, kVariance, group));
}

/// Sets the transform of a group and returns true, unless it needs `finish_rare`.
template <class C>
NORMKIT_DEVICE bool find_plain_transform(const Rule& rule, const Summary<C>& summary,
                                         Transform<C>& transform) {
  const C floor = rule.floor_as<C>();
  const C base = rule.averages()            ? summary.variance + floor
                 : summary.variance < floor ? floor
                                            : summary.variance;
  if (base >= Range<C>::kTinySquare && base <= Range<C>::kHugeSquare && summary.scale == 1)
      [[likely]] {
    C gain = inverse_sqrt(base);
    if (rule.statistic == Statistic::l1_norm || rule.divisor == Divisor::eps_beside_root)
      gain = 1 / (rule.averages() ? quick_sqrt(base) + static_cast<C>(rule.eps) : base);
    transform = {1, summary.pivot, gain, -(summary.offset * gain)};
    return true;
  }
  // A group of zeros is common, and any finite gain serves it.
  transform = {1, 0, 1, C{-0.0}};
  return base == 0 && !rule.averages();
}

/// The same, and one of the group's threads `reports` the statistics that the caller asked for.
template <class C, class Norm>
NORMKIT_DEVICE bool finish_plainly(const Norm& problem, Index group, const Summary<C>& summary,
                                   bool reports, Transform<C>& transform) {
  if (!find_plain_transform(problem.rule, summary, transform)) return false;
  if (reports && problem.has_report())
    problem.write_report(group, {static_cast<double>(summary.pivot) + summary.offset,
                                 summary.variance, transform.gain});
  return true;
}

template <class C, class Norm>
NORMKIT_DEVICE Transform<C> finish_rare(const Norm& problem, Index group, const Summary<C>& summary,
                                        bool reports) {
  const Summary<double> wide =
      problem.rule.statistic == Statistic::given
          ? Summary<double>{.pivot = read_given<double>(problem, kMean, group),
                            .variance = read_given<double>(problem, kVariance, group)}
          : widen(summary, problem.rule);
  const Outcome<C> outcome = finish_carefully<C>(wide, problem.rule);
  if (reports) problem.write_report(group, outcome.report);
  return outcome.transform;
}

template <class C, class Norm>
NORMKIT_DEVICE Transform<C> finish(const Norm& problem, Index group, const Summary<C>& summary,
                                   bool reports) {
  Transform<C> transform;
  return finish_plainly(problem, group, summary, reports, transform)
             ? transform
             : finish_rare(problem, group, summary, reports);
}

}  // namespace normkit::cuda
