// The two passes of a norm's gradient over a block: one sums each group, and the other writes dx
// and sums each parameter. A vector is neighbouring columns of one line.
#include "cpu/gradient_kernels.hpp"
#include "cpu/kernels/gradient_finish.hpp"
#include "cpu/kernels/gradient_lrn.hpp"
#include "cpu/kernels/gradient_of_y.hpp"
#include "cpu/kernels/row_sums.hpp"

NORMKIT_SIMD_BEGIN

template <class C, int kCount>
struct Running {
  Vector<C> of[kCount];  // NOLINT(*-avoid-c-arrays): std::array would drop the alignment.

  NORMKIT_INLINE Running() {
#pragma GCC unroll 4
    for (int sum = 0; sum < kCount; ++sum) of[sum] = splat<C>(0);
  }
};

template <class T, bool kGroupsByColumn, bool kParametersByColumn, bool kIsLean>
class Line {
  using C = Compute<T>;
  using V = Vector<C>;

 public:
  NORMKIT_INLINE Line(const GradientBlock& block, Index line)
      : x_(block.x.at<T>(line)),
        dy_(block.dy.at<std::byte>(line)),
        dsum_(!kIsLean && block.dsum.data != nullptr ? block.dsum.at<T>(line) : nullptr),
        dx_(block.dx.data != nullptr ? block.dx.at<T>(line) : nullptr),
        ahead_{block.x.ahead, block.dy.ahead, block.dsum.ahead, block.dx.ahead},
        scale_(block.coefficients[kScale], line),
        pivot_(block.coefficients[kPivot], line),
        gain_(block.coefficients[kGain], line),
        shift_(block.coefficients[kShift], line),
        a_(block.coefficients[kA], line),
        b_(block.coefficients[kB], line),
        weight_(block.weight, line),
        has_wide_dy_(!kIsLean && block.has_wide_dy),
        takes_signs_(!kIsLean && block.takes_signs) {}

  template <int kCount>
  NORMKIT_INLINE void fetch(Index i) const {
    const Index byte = i * Index{sizeof(T)};
    prefetch(x_, ahead_[0] + byte);
    prefetch(dy_, ahead_[1] + (has_wide_dy_ ? i * Index{sizeof(C)} : byte));
    if constexpr (kCount == kGroupSums) return;
    if (dsum_ != nullptr) prefetch(dsum_, ahead_[2] + byte);
    if (kIsLean || dx_ != nullptr) prefetch(dx_, ahead_[3] + byte);
  }

  /// The first pass.
  template <class Extent>
  NORMKIT_INLINE void visit(Index i, Extent extent, Running<C, kGroupSums>& sums) const {
    const auto [x, d, dy, g] = terms_at<!kIsLean>(i, extent);
    sums.of[kPlain] = hn::Add(sums.of[kPlain], g);
    sums.of[kWeighted] = hn::MulAdd(g, d, sums.of[kWeighted]);
    sums.of[kOfX] = hn::Add(sums.of[kOfX], d);
    sums.of[kOfSquares] = takes_signs_ ? hn::Add(sums.of[kOfSquares], hn::Abs(d))
                                       : hn::MulAdd(d, d, sums.of[kOfSquares]);
  }

  /// The second pass.
  template <class Extent>
  NORMKIT_INLINE void visit(Index i, Extent extent, Running<C, kParameterSums>& sums) const {
    const auto [x, normalized, dy, g] = terms_at<true>(i, extent);
    sums.of[kPlain] = hn::Add(sums.of[kPlain], dy);
    sums.of[kWeighted] = hn::MulAdd(dy, normalized, sums.of[kWeighted]);
    if (!kIsLean && dx_ == nullptr) return;
    V direction = normalized;
    if (takes_signs_)
      direction = hn::IfThenZeroElse(hn::Eq(x, splat<C>(0)), hn::CopySign(splat<C>(1), x));
    const V rest = hn::NegMulAdd(direction, b_(i, extent), hn::Sub(g, a_(i, extent)));
    V dx = hn::Mul(rest, gain_(i, extent));
    if constexpr (!kIsLean) dx = hn::Mul(dx, scale_(i, extent));
    store(dsum_ != nullptr ? hn::Add(dx, load(dsum_ + i, extent)) : dx, dx_ + i, extent);
  }

  /// Calls `visit(i, extent)` for each vector from `begin` to `end`, and fetches ahead.
  template <int kCount, class Visit>
  NORMKIT_INLINE void for_each(Index begin, Index end, const Visit& visit) const {
    constexpr Index kStep = kLanes<C>;
    for (; kIsLean && begin + (2 * kStep) <= end; begin += 2 * kStep) {
      fetch<kCount>(begin);
      if constexpr (kStep * sizeof(T) >= kCacheLine) fetch<kCount>(begin + kStep);
      visit(begin, Whole());
      visit(begin + kStep, Whole());
    }
    for_each_vector<C>(begin, end, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
      fetch<kCount>(i);
      visit(i, extent);
    });
  }

 private:
  /// All are 0 beyond the end of the line.
  struct Terms {
    V x;
    V d;
    V dy;
    V g;
  };

  template <bool kNormalizes, class Extent>
  NORMKIT_INLINE Terms terms_at(Index i, Extent extent) const {
    const V x = load(x_ + i, extent);
    V d = kIsLean ? hn::Sub(x, pivot_(i, extent))
                  : hn::MulSub(x, scale_(i, extent), pivot_(i, extent));
    if constexpr (kNormalizes) d = hn::MulAdd(d, gain_(i, extent), shift_(i, extent));
    if constexpr (std::is_same_v<Extent, Part>)
      d = hn::IfThenElseZero(first_lanes<C>(extent.count), d);
    const V dy = load_dy<T>(dy_, has_wide_dy_, i, extent);
    return {x, d, dy, hn::Mul(dy, weight_(i, extent))};
  }

  const T* x_;
  const std::byte* dy_;
  const T* dsum_;
  T* dx_;
  std::array<Index, 4> ahead_;
  Entries<C, kGroupsByColumn> scale_, pivot_, gain_, shift_, a_, b_;
  Entries<C, kParametersByColumn> weight_;
  bool has_wide_dy_;
  bool takes_signs_;
};

template <class C, int kCount, class AnyLine>
HWY_NOINLINE void sum_each_column(const GradientBlock& block) {
  const Index width = block.width;
  const std::array<void*, kGroupSums> totals = block.sums;
  for (Index number = 0; number < block.lines; ++number) {
    const AnyLine line(block, number);
    line.template for_each<kCount>(0, width, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
      Running<C, kCount> sums;
#pragma GCC unroll 4
      for (int sum = 0; sum < kCount; ++sum) sums.of[sum] = load(static_cast<C*>(totals[sum]) + i);
      line.visit(i, extent, sums);
#pragma GCC unroll 4
      for (int sum = 0; sum < kCount; ++sum) store(sums.of[sum], static_cast<C*>(totals[sum]) + i);
    });
  }
}

template <class C, int kCount, class AnyLine>
HWY_NOINLINE void sum_each_line(const GradientBlock& block) {
  constexpr Index kStep = kLanes<C>;
  constexpr Index kChain = kMaxChain * kStep;
  const Index width = block.width;
  for (Index first = 0; first < block.lines; first += kStep) {
    const Index count = std::min(kStep, block.lines - first);
    Vector<C> totals[kCount][kStep + 1];  // NOLINT(*-avoid-c-arrays): for the alignment.
    for (Index number = 0; number < count; ++number) {
      const AnyLine line(block, first + number);
      Running<C, kCount> total;
      Running<C, kCount> excess;
      for (Index begin = 0; begin < width; begin += kChain) {
        Running<C, kCount> sums;
        line.template for_each<kCount>(begin, std::min(width, begin + kChain),
                                       [&](Index i, auto extent)
                                           NORMKIT_INLINE_LAMBDA { line.visit(i, extent, sums); });
#pragma GCC unroll 4
        for (int sum = 0; sum < kCount; ++sum) {
          if (begin == 0) {
            total.of[sum] = sums.of[sum];
          } else {
            add_compensated(sums.of[sum], total.of[sum], excess.of[sum]);
          }
        }
      }
#pragma GCC unroll 4
      for (int sum = 0; sum < kCount; ++sum) totals[sum][number] = total.of[sum];
    }
    for (int sum = 0; sum < kCount; ++sum)
      store(sum_each_vector<C>(totals[sum], count), static_cast<C*>(block.sums[sum]) + first);
  }
}

/// kCount tells the pass. kKnown are the first of `Line`'s choices, and the others follow the
/// block.
template <class T, int kCount, bool... kKnown>
void pass_over(const GradientBlock& block) {
  if constexpr (sizeof...(kKnown) < 3) {
    const std::array choices = {block.columns_are_groups, block.columns_are_parameters,
                                block.is_lean};
    choices[sizeof...(kKnown)] ? pass_over<T, kCount, kKnown..., true>(block)
                               : pass_over<T, kCount, kKnown..., false>(block);
  } else if constexpr (std::array{kKnown...}[kCount == kGroupSums ? 0 : 1]) {
    sum_each_column<Compute<T>, kCount, Line<T, kKnown...>>(block);
  } else {
    sum_each_line<Compute<T>, kCount, Line<T, kKnown...>>(block);
  }
}

template <class T>
constexpr GradientKernels kGradientsOf = {
    pass_over<T, kGroupSums>,     finish<Compute<T>>, activate<T>,
    pass_over<T, kParameterSums>, has_tiny_terms<T>,  LrnPatchKernel<T>::run};

NORMKIT_SIMD_END

NORMKIT_DEFINE_KERNELS(GradientKernels, kGradients, kGradientsOf);
