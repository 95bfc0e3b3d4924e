// The kernels that only look at dy, or take it back through an activation.
#pragma once

#include "cpu/gradient_kernels.hpp"
#include "cpu/kernels/forms.hpp"
#include "cpu/kernels/vector_math.hpp"

NORMKIT_SIMD_BEGIN

template <class T, class Extent>
NORMKIT_INLINE auto load_dy(const std::byte* line, bool is_wide, Index i, Extent extent) {
  return sizeof(T) == 2 && is_wide ? load(reinterpret_cast<const Compute<T>*>(line) + i, extent)
                                   : load(reinterpret_cast<const T*>(line) + i, extent);
}

/// What belongs to the groups or the parameters, as one line sees it.
template <class C, bool kByColumn>
class Entries {
 public:
  NORMKIT_INLINE Entries(const void* array, Index line) : array_(static_cast<const C*>(array)) {
    if constexpr (!kByColumn) own_ = splat(array_[line]);
  }

  template <class Extent>
  NORMKIT_INLINE Vector<C> operator()(Index i, Extent extent) const {
    if constexpr (kByColumn) return load(array_ + i, extent);
    return own_;
  }

 private:
  const C* array_;
  Vector<C> own_;
};

template <class C>
NORMKIT_INLINE auto is_tiny(Vector<C> magnitude) {
  return hn::Lt(magnitude, splat(Range<C>::kTinySquare));
}

/// In place, in a loop by itself, where the next vectors can start before this one's is done.
template <class C>
HWY_NOINLINE void take_slopes(const Epilogue& epilogue, C* values, Index count) {
  const auto negative_slope = splat(epilogue.slope_as<C>());
  with_activation(epilogue.activation, [&](auto chosen) NORMKIT_INLINE_LAMBDA {
    for (Index i = 0; i < count; i += kLanes<C>) {
      store(VectorActivations<C>::template slope<chosen()>(load(values + i), negative_slope),
            values + i);
    }
  });
}

template <class T>
bool activate(const GradientBlock& given, const Epilogue& epilogue, const Lines& activated) {
  using C = Compute<T>;
  constexpr Index kChunk = 512;
  constexpr C kMagnifyingWeight = 0x1p20;
  const GradientBlock block = given;  // A copy, which no store can be taken to change.
  alignas(kMaxVectorBytes) std::array<C, kChunk> slopes;
  const Index weights = block.columns_are_parameters ? block.width : block.lines;
  const bool magnifies =
      block.is_given ||
      !(largest_magnitude<C>(static_cast<const C*>(block.weight), weights) <= kMagnifyingWeight);
  auto found = first_lanes<C>(0);
  // Short lines share a chunk, since a few slopes would take as long as each one's chain of steps.
  const Index pitch = std::min(round_up(block.width, kLanes<C>), kChunk);
  const Index together = kChunk / pitch;
  for (Index first = 0; first < block.lines; first += together) {
    const Index last = std::min(block.lines, first + together);
    for (Index begin = 0; begin < block.width; begin += kChunk) {
      const Index end = std::min(block.width, begin + kChunk);
      for (Index line = first; line < last; ++line) {
        C* const own = slopes.data() + ((line - first) * pitch);
        const auto find = [&](auto groups_by_column,
                              auto parameters_by_column) NORMKIT_INLINE_LAMBDA {
          using OfGroups = Entries<C, groups_by_column()>;
          using OfParameters = Entries<C, parameters_by_column()>;
          const OfGroups scale(block.coefficients[kScale], line);
          const OfGroups pivot(block.coefficients[kPivot], line);
          const OfGroups gain(block.coefficients[kGain], line);
          const OfGroups shift(block.coefficients[kShift], line);
          const OfParameters weight(block.weight, line);
          const OfParameters bias(block.bias, line);
          const T* const x = block.x.at<T>(line);
          for_each_vector<C>(begin, end, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
            prefetch(x + i, block.x.ahead);
            const auto d = hn::MulSub(load(x + i, extent), scale(i, extent), pivot(i, extent));
            store(hn::MulAdd(hn::MulAdd(d, gain(i, extent), shift(i, extent)), weight(i, extent),
                             bias(i, extent)),
                  own + (i - begin));
          });
        };
        const auto find_with = [&](auto groups_by_column) NORMKIT_INLINE_LAMBDA {
          block.columns_are_parameters ? find(groups_by_column, std::true_type())
                                       : find(groups_by_column, std::false_type());
        };
        block.columns_are_groups ? find_with(std::true_type()) : find_with(std::false_type());
      }
      take_slopes(epilogue, slopes.data(), ((last - first - 1) * pitch) + end - begin);
      for (Index line = first; line < last; ++line) {
        const C* const own = slopes.data() + ((line - first) * pitch);
        const std::byte* const dy = block.dy.at<std::byte>(line);
        C* const to = activated.at<C>(line);
        for_each_vector<C>(begin, end, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
          prefetch(to + i, activated.ahead);
          prefetch(dy, block.dy.ahead + (i * Index(block.has_wide_dy ? sizeof(C) : sizeof(T))));
          const auto term = load_dy<T>(dy, block.has_wide_dy, i, extent);
          if (magnifies)
            found = hn::Or(found, hn::AndNot(hn::Eq(term, splat<C>(0)), is_tiny<C>(hn::Abs(term))));
          store(hn::Mul(term, load(own + (i - begin))), to + i, extent);
        });
      }
    }
  }
  return !hn::AllFalse(Tag<C>(), found);
}

template <class T>
bool has_tiny_terms(const GradientBlock& block) {
  using C = Compute<T>;
  auto found = first_lanes<C>(0);
  for (Index line = 0; line < block.lines; ++line) {
    for_each_vector<C>(0, block.width, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
      const auto dy =
          hn::Abs(load_dy<T>(block.dy.at<std::byte>(line), block.has_wide_dy, i, extent));
      const auto weight =
          hn::Abs(block.columns_are_parameters ? Entries<C, true>(block.weight, line)(i, extent)
                                               : Entries<C, false>(block.weight, line)(i, extent));
      found = hn::Or(found, hn::And(is_tiny<C>(hn::Min(dy, hn::Mul(dy, weight))),
                                    hn::Gt(hn::Min(dy, weight), splat<C>(0))));
    });
  }
  return !hn::AllFalse(Tag<C>(), found);
}

NORMKIT_SIMD_END
