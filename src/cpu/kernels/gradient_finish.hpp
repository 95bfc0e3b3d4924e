// The coefficients of plain groups, one group in each lane.
#pragma once

#include "cpu/gradient_kernels.hpp"
#include "cpu/kernels/elements.hpp"

NORMKIT_SIMD_BEGIN

template <class C>
Finished finish(const GroupSums& groups) {
  const Tag<double> d;
  const hn::Rebind<C, Tag<double>> dc;
  const auto write = [&](Coefficient number, Index i, Vector<double> value) NORMKIT_INLINE_LAMBDA {
    C* const to = static_cast<C*>(groups.coefficients[number]) + i;
    if constexpr (std::is_same_v<C, double>) {
      hn::StoreU(value, dc, to);
    } else {
      hn::StoreU(hn::DemoteTo(dc, value), dc, to);
    }
  };
  const auto per_value = splat(groups.per_value);
  const auto per_term = splat(groups.per_term);
  const auto one = splat(1.0);
  auto doubtful = hn::Lt(one, one);
  auto tiny = doubtful;
  for_each_vector<double>(0, groups.count, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
    const auto total = [&](Sum sum)
                           NORMKIT_INLINE_LAMBDA { return load(groups.totals[sum] + i, extent); };
    const auto offset = hn::Mul(total(kOfX), per_value);
    const auto mean_square = hn::Mul(total(kOfSquares), per_term);
    const auto cancelled = hn::Mul(offset, offset);
    const auto divisor =
        groups.is_l1 ? mean_square
                     : hn::Sqrt(hn::Add(hn::Sub(mean_square, cancelled), splat(groups.eps)));
    const auto gain = hn::Div(one, divisor);
    const auto b =
        hn::Mul(hn::NegMulAdd(offset, total(kPlain), total(kWeighted)), hn::Mul(gain, per_term));
    const auto scale =
        load_as<double>(static_cast<const C*>(groups.coefficients[kScale]) + i, Whole());
    auto plain =
        hn::And(hn::Ge(divisor, splat(groups.least_divisor)), hn::Lt(divisor, splat(0x1p40)));
    plain = hn::And(plain, hn::Le(cancelled, hn::Mul(mean_square, splat(groups.max_cancelled))));
    plain = hn::And(plain, hn::Le(hn::Abs(b), splat<double>(std::numeric_limits<C>::max())));
    // Squares that have underflowed don't tell how much the mean cancels.
    plain = hn::And(plain, hn::Or(hn::Eq(offset, splat(0.0)),
                                  hn::Gt(mean_square, splat(Range<double>::kTinySquare))));
    plain = hn::And(plain, hn::Eq(scale, one));
    const auto live = first_lanes<double>(groups.count - i);
    doubtful = hn::Or(doubtful, hn::AndNot(plain, live));
    tiny = hn::Or(tiny, hn::And(hn::Lt(hn::Abs(b), splat<double>(Range<C>::kTinySquare)), live));
    write(kGain, i, gain);
    write(kShift, i, hn::Neg(hn::Mul(offset, gain)));
    write(kA, i, hn::Mul(total(kPlain), per_value));
    write(kB, i, hn::IfThenElse(plain, b, hn::NaN(d)));
  });
  return {hn::AllFalse(d, doubtful), !hn::AllFalse(d, tiny)};
}

NORMKIT_SIMD_END
