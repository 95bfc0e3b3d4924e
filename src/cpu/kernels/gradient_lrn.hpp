// LRN's gradient, as core/lrn_gradients.hpp states it, for a patch. Buffers hold the patch's pixels
// of one channel after another, so each phase is one loop, whichever way the tensors lie:
//
//     widen x and dy;  sum x² over windows;  find dy · p and the terms;  sum those;  write dx.
#pragma once

#include "cpu/gradient_kernels.hpp"
#include "cpu/kernels/elements.hpp"
#include "cpu/kernels/powers.hpp"

NORMKIT_SIMD_BEGIN

/// sums[i] = values[i] + values[i + step] + … for `taps` terms, and uses the values up. Sums of 8,
/// of 64 and so on are made in turn: unlike a running sum, they never hold a term of another
/// window.
template <class C>
HWY_NOINLINE void sum_windows(C* values, Index count, Index taps, Index step, C* sums) {
  constexpr Index kRadix = 8;
  const auto add_taps = [&](Vector<C> sum, const C* tap, Index number) NORMKIT_INLINE_LAMBDA {
    for (; number > 0; --number, tap += step) sum = hn::Add(sum, load(tap));
    return sum;
  };
  for (bool is_first = true;; is_first = false) {
    const Index odd = taps < 2 * kRadix ? taps : taps % kRadix;
    for (Index i = 0; i < count; i += kLanes<C>)
      store(add_taps(is_first ? splat<C>(0) : load(sums + i), values + i, odd), sums + i);
    if (odd == taps) return;
    values += odd * step;
    taps /= kRadix;
    for (Index i = 0; i < count + ((taps - 1) * kRadix * step); i += kLanes<C>)
      store(add_taps(splat<C>(0), values + i, kRadix), values + i);
    step *= kRadix;
  }
}

template <class T>
class LrnPatchKernel {
  using C = Compute<T>;
  using V = Vector<C>;
  static constexpr Index kStep = kLanes<C>;

 public:
  static bool run(const LrnGradients& problem, const LrnPatch& patch) {
    const LrnPatchKernel kernel(problem, patch);
    const auto buffer = [&](int number) { return static_cast<C*>(patch.buffers[number]); };
    C* const x = buffer(0);
    C* const direct = buffer(1);
    C* const squares = buffer(2);
    C* const terms = buffer(3);
    C* const sums = buffer(4);
    const Index step = patch.pixels;
    const Index taps = problem.below + problem.above + 1;
    // Each buffer starts at the lowest channel that it could need, which may be below 0.
    const Index lowest_centre = patch.first_channel - problem.above;
    const Index end = patch.first_channel + patch.channels;
    const Index first_centre = std::max<Index>(lowest_centre, 0);
    const Index centres = std::min(end + problem.below, problem.length) - first_centre;

    const Index around = (centres + taps - 1) * step;
    kernel.widen_padded(LrnGradients::x, first_centre - problem.below, centres + taps - 1, x);
    kernel.widen_padded(LrnGradients::dy, first_centre, centres, direct);
    auto vanished = first_lanes<C>(0);
    for (Index i = 0; i < around + kStep; i += kStep) {
      const V square = hn::Mul(load(x + i), load(x + i));
      vanished = hn::Or(vanished,
                        hn::AndNot(hn::Eq(load(x + i), splat<C>(0)), hn::Eq(square, splat<C>(0))));
      store(square, squares + i);
    }
    // With no bias a window of zeros has a y of 0, and is common after a ReLU.
    const bool skips_zeros =
        problem.formula.bias == 0 && problem.formula.beta != 0 && hn::AllFalse(Tag<C>(), vanished);
    sum_windows(squares, centres * step, taps, step, sums);

    C* const first_term = terms + ((first_centre - lowest_centre) * step);
    const C* const x_of_centres = x + (problem.below * step);
    std::fill(terms, first_term, C{0});
    if (!kernel.find_terms(x_of_centres, sums, centres * step, skips_zeros, direct, first_term))
      return false;
    std::fill(first_term + (centres * step), terms + ((patch.channels + taps - 1) * step) + kStep,
              C{0});
    const Index count = patch.channels * step;
    sum_windows(terms, count, taps, step, sums);

    const Index skipped = (patch.first_channel - first_centre) * step;
    auto overflowed = first_lanes<C>(0);
    for_each_vector<C>(0, count, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
      const V dx = hn::NegMulAdd(load(x_of_centres + skipped + i, extent), load(sums + i, extent),
                                 load(direct + skipped + i, extent));
      overflowed = hn::Or(overflowed, hn::Not(hn::IsFinite(dx)));
      store(dx, sums + i);
    });
    if (!hn::AllFalse(Tag<C>(), overflowed)) return false;
    kernel.write(sums);
    return true;
  }

 private:
  NORMKIT_INLINE LrnPatchKernel(const LrnGradients& problem, const LrnPatch& patch)
      : problem_(problem), patch_(patch) {}

  /// Calls `visit(in_tensor, stride, in_buffer, length)` for the runs of some channels.
  template <class Visit>
  NORMKIT_INLINE void for_each_run(int role, Index first, Index channels, C* buffer,
                                   const Visit& visit) const {
    const Index channel_stride = problem_.reduced()[0].stride[role];
    T* const start = static_cast<T*>(problem_.operands[role].data) +
                     problem_.kept().offset(role, patch_.first_pixel) + (first * channel_stride);
    const Index pixels = patch_.pixels;
    const Index stride = pixels == 1 ? channel_stride : problem_.kept()[0].stride[role];
    const Index length = pixels == 1 ? channels : pixels;
    for (Index run = 0; run < (pixels == 1 ? 1 : channels); ++run)
      visit(start + (run * channel_stride), stride, buffer + (run * pixels), length);
  }

  /// Channels that don't exist are zeros, and so are two vectors after the last.
  HWY_NOINLINE void widen_padded(int role, Index first, Index channels, C* buffer) const {
    const Index begin = std::max<Index>(first, 0);
    const Index end = std::min(first + channels, problem_.length);
    const Index step = patch_.pixels;
    std::fill_n(buffer, (begin - first) * step, C{0});
    for_each_run(role, begin, end - begin, buffer + ((begin - first) * step),
                 [&](const T* from, Index stride, C* to, Index length) NORMKIT_INLINE_LAMBDA {
                   if (stride != 1) {
                     for (Index i = 0; i < length; ++i) to[i] = widen(from[i * stride]);
                     return;
                   }
                   for_each_vector<C>(0, length, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
                     prefetch(from + i, length * Index{sizeof(T)});
                     store(load(from + i, extent), to + i);
                   });
                 });
    std::fill(buffer + ((end - first) * step), buffer + (channels * step) + (2 * kStep), C{0});
  }

  NORMKIT_INLINE void write(C* results) const {
    for_each_run(LrnGradients::dx, patch_.first_channel, patch_.channels, results,
                 [&](T* to, Index stride, const C* from, Index length) NORMKIT_INLINE_LAMBDA {
                   if (stride != 1) {
                     for (Index i = 0; i < length; ++i) to[i * stride] = narrow_number<T>(from[i]);
                     return;
                   }
                   for_each_vector<C>(0, length, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
                     prefetch(to + i, length * Index{sizeof(T)});
                     store(load(from + i), to + i, extent);
                   });
                 });
  }

  /// Makes dy · p of `direct`. Returns false if an s is out of range, or a term has underflowed.
  HWY_NOINLINE bool find_terms(const C* x, const C* squares, Index count, bool skips_zeros,
                               C* direct, C* terms) const {
    const auto constants = *static_cast<const LrnConstants<C>*>(patch_.constants);
    const V slope = splat(-2 * constants.exponent * constants.factor);
    const V zero = splat<C>(0);
    auto lost = first_lanes<C>(0);
    for (Index i = 0; i < count; i += kStep) {
      const auto is_blank =
          hn::And(hn::Eq(load(squares + i), zero), first_lanes<C>(skips_zeros ? kStep : 0));
      const V s = hn::IfThenElse(
          is_blank, splat<C>(1),
          hn::MulAdd(load(squares + i), splat(constants.factor), splat(constants.bias)));
      using enum LrnPower;
      const V power = constants.power == three_quarters ? lrn_power<three_quarters>(s, constants)
                      : constants.power == half         ? lrn_power<half>(s, constants)
                                                        : lrn_power<other>(s, constants);
      const V dy = load(direct + i);
      const V own = hn::Mul(dy, hn::IfThenZeroElse(is_blank, power));
      const V share = hn::Mul(load(x + i), hn::Div(slope, s));
      const V term = hn::Mul(own, share);
      const V least = hn::Min(hn::Min(hn::Abs(own), hn::Abs(share)), hn::Abs(term));
      const auto is_zero =
          hn::Or(hn::Eq(slope, zero), hn::Or(hn::Eq(dy, zero), hn::Eq(load(x + i), zero)));
      const auto plain = hn::And(is_in_range(s, constants),
                                 hn::Or(is_zero, hn::Ge(least, splat(Range<C>::kTinySquare))));
      lost = hn::Or(lost, hn::AndNot(plain, first_lanes<C>(count - i)));
      store(own, direct + i);
      store(term, terms + i);
    }
    return hn::AllFalse(Tag<C>(), lost);
  }

  const LrnGradients& problem_;
  const LrnPatch& patch_;
};

NORMKIT_SIMD_END
