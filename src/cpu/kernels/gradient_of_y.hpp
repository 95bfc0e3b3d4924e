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

/// Entry i of a line is `array[i]` or, for all of the line, `array[line]`.
template <class C, class Extent>
NORMKIT_INLINE Vector<C> entry(const void* array, bool by_column, Index line, Index i,
                               Extent extent) {
  const auto* const entries = static_cast<const C*>(array);
  return by_column ? load(entries + i, extent) : splat(entries[line]);
}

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
  for (Index line = 0; line < block.lines; ++line) {
    const T* const x = block.x.at<T>(line);
    const std::byte* const dy = block.dy.at<std::byte>(line);
    C* const to = activated.at<C>(line);
    for (Index begin = 0; begin < block.width; begin += kChunk) {
      const Index end = std::min(block.width, begin + kChunk);
      for_each_vector<C>(begin, end, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
        const auto of_group = [&](Coefficient number) NORMKIT_INLINE_LAMBDA {
          return entry<C>(block.coefficients[number], block.columns_are_groups, line, i, extent);
        };
        const auto parameter = [&](const void* array) NORMKIT_INLINE_LAMBDA {
          return entry<C>(array, block.columns_are_parameters, line, i, extent);
        };
        prefetch(to + i, activated.ahead);
        prefetch(x + i, block.x.ahead);
        prefetch(dy, block.dy.ahead + (i * Index(block.has_wide_dy ? sizeof(C) : sizeof(T))));
        const auto d = hn::MulSub(load(x + i, extent), of_group(kScale), of_group(kPivot));
        store(hn::MulAdd(hn::MulAdd(d, of_group(kGain), of_group(kShift)), parameter(block.weight),
                         parameter(block.bias)),
              &slopes[i - begin]);
      });
      take_slopes(epilogue, slopes.data(), end - begin);
      for_each_vector<C>(begin, end, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
        const auto own = load_dy<T>(dy, block.has_wide_dy, i, extent);
        found = hn::Or(found, hn::AndNot(hn::Eq(own, splat<C>(0)), is_tiny<C>(hn::Abs(own))));
        store(hn::Mul(own, load(&slopes[i - begin])), to + i, extent);
      });
    }
  }
  return magnifies && !hn::AllFalse(Tag<C>(), found);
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
          hn::Abs(entry<C>(block.weight, block.columns_are_parameters, line, i, extent));
      found = hn::Or(found, hn::And(is_tiny<C>(hn::Min(dy, hn::Mul(dy, weight))),
                                    hn::Gt(hn::Min(dy, weight), splat<C>(0))));
    });
  }
  return !hn::AllFalse(Tag<C>(), found);
}

NORMKIT_SIMD_END
