// Lines of a few elements that follow one another are taken as whole vectors: as many lines as
// there are lanes fill as many vectors as a line has elements.
#pragma once

#include "cpu/kernels/elements.hpp"

NORMKIT_SIMD_BEGIN

/// Repeats each lane of a vector, which holds a value for each line, along its line.
template <class C>
class Stretcher {
 public:
  static constexpr Index kMaxWidth = 2 * kLanes<C>;

  HWY_NOINLINE void prepare(Index width) {
    const Tag<C> d;
    const auto inverse = splat(1 / static_cast<C>(width));
    for (Index i = 0; i < width * kLanes<C>; i += kLanes<C>) {
      const auto middle = hn::Add(hn::Iota(d, 0), splat(static_cast<C>(i) + C{0.5}));
      hn::StoreU(hn::ConvertTo(Integers(), hn::Mul(middle, inverse)), Integers(), &lines_[i]);
    }
  }

  /// Picks the lanes for the vector that starts `i` elements into the lines.
  NORMKIT_INLINE auto at(Index i) const {
    return hn::IndicesFromVec(Tag<C>(), hn::LoadU(Integers(), &lines_[i]));
  }

 private:
  using Integers = hn::RebindToSigned<Tag<C>>;

  alignas(kMaxVectorBytes) std::array<hn::TFromD<Integers>, kMaxWidth * kLanes<C>> lines_;
};

NORMKIT_SIMD_END
