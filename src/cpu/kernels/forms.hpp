// Each loop that writes results is compiled in a few forms, which all give the same bits.
#pragma once

#include "cpu/kernels/elements.hpp"

// Outside the unnamed namespace, where Clang could not link a template argument that two files
// share.
namespace normkit::cpu {

/// What is known about weight and bias along a line.
enum class Affine : std::uint8_t {
  none,
  weight,    ///< The weight varies and has x's type, and there is no bias.
  offset,    ///< The same, and an offset is added to it.
  dense,     ///< Both vary and have x's type.
  constant,  ///< Each is constant or absent.
  widened,   ///< Both wait in buffers of the compute type.
  any,
};

constexpr bool is_lone_weight(Affine affine) {
  return affine == Affine::weight || affine == Affine::offset;
}

struct Form {
  Affine affine;
  bool has_frame;  ///< Otherwise the scale is 1 and the pivot 0.
  /// It looks for an x̂ that has overflowed under given statistics, or else underflowed.
  bool checks = false;
  Activation activation = Activation::none;
  /// Results pass through a buffer to `store_results`, which has every activation and type of y.
  bool is_buffered = false;

  [[nodiscard]] constexpr bool serves(const Form& wanted) const {
    const bool takes_affine = affine == wanted.affine || affine == Affine::any ||
                              (affine == Affine::constant && wanted.affine == Affine::none);
    return takes_affine && (has_frame || !wanted.has_frame) && (checks || !wanted.checks) &&
           (is_buffered || (!wanted.is_buffered && activation == wanted.activation));
  }

  /// Whether it stores x̂ as it is.
  [[nodiscard]] constexpr bool is_bare() const { return Form{Affine::none, true}.serves(*this); }
};

}  // namespace normkit::cpu

NORMKIT_SIMD_BEGIN

constexpr Form checked(Affine affine) { return {affine, true, true}; }
constexpr Form activated(Affine affine) { return {affine, true, false, kInlinedActivation}; }
constexpr Form buffered(Affine affine) { return {affine, true, true, Activation::none, true}; }

/// Browsers download every loop, so they get fewer, and only the last for types rare there.
inline constexpr bool kSavesCode = HWY_ARCH_WASM != 0;
template <class T>
inline constexpr bool kHasOneForm =
    kSavesCode && !std::is_same_v<T, float> && !std::is_same_v<T, Float16>;

/// Calls `function` with the first of the forms that serves `wanted`, as a compile-time constant.
/// The last must serve every wish.
template <class T, Form kFirst, Form... kOthers, class Function>
NORMKIT_INLINE void with_form(const Form& wanted, const Function& function) {
  constexpr std::integral_constant<Form, kFirst> kConstant;
  if constexpr (sizeof...(kOthers) == 0) {
    function(kConstant);
  } else {
    if constexpr (!kHasOneForm<T>) {
      if (kFirst.serves(wanted)) return function(kConstant);
    }
    with_form<T, kOthers...>(wanted, function);
  }
}

/// For lines that follow the stride `along_line`.
template <class T>
NORMKIT_INLINE Affine affine_of(const Tile& tile, Index TileOperand::* along_line) {
  const TileOperand& weight = tile.operands[kWeight];
  const TileOperand& bias = tile.operands[kBias];
  if (weight.data == nullptr && bias.data == nullptr) return Affine::none;
  const auto is_dense = [&](const TileOperand& operand) {
    return operand.data != nullptr && operand.dtype == kDTypeOf<T> && operand.*along_line == 1;
  };
  const bool has_offset = tile.epilogue.has_offset();
  if (is_dense(weight) && bias.data == nullptr) return has_offset ? Affine::offset : Affine::weight;
  if (has_offset) return Affine::any;
  if (is_dense(weight) && is_dense(bias)) return Affine::dense;
  return tile.parameters_ignore(along_line) ? Affine::constant : Affine::any;
}

template <class C, class W>
NORMKIT_INLINE C largest_magnitude(const W* values, Index count) {
  // Chains side by side, as each step waits for the one before.
  Vector<C> largest[4];  // NOLINT(*-avoid-c-arrays): std::array would drop the alignment.
  for (Vector<C>& chain : largest) chain = splat<C>(0);
  // With a NaN as its first operand, Max keeps the second on x86; elsewhere it stays a NaN.
  const auto take = [&](int chain, Vector<C> value) NORMKIT_INLINE_LAMBDA {
    largest[chain] = hn::Max(hn::Abs(value), largest[chain]);
  };
  Index begin = 0;
  for (; !kSavesCode && begin + (4 * kLanes<C>) <= count; begin += 4 * kLanes<C>) {
#pragma GCC unroll 2
    for (int chain = 0; chain < 4; chain += 2) {
      const W* const two = values + begin + (chain * kLanes<C>);
      if constexpr (kHasHalves<W>) {
        take(chain, load(two, Evens()));
        take(chain + 1, load(two, Odds()));
      } else {
        take(chain, load_as<C>(two, Whole()));
        take(chain + 1, load_as<C>(two + kLanes<C>, Whole()));
      }
    }
  }
  for_each_vector<C>(begin, count, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
    take(0, load_as<C>(values + i, extent));
  });
  return hn::GetLane(hn::MaxOfLanes(
      Tag<C>(), hn::Max(hn::Max(largest[0], largest[1]), hn::Max(largest[2], largest[3]))));
}

/// One look at a weight that all groups share costs less than a test of every x̂.
template <class T>
NORMKIT_INLINE bool has_harmless_weight(const Tile& tile) {
  using C = Compute<T>;
  const TileOperand& weight = tile.operands[kWeight];
  if (weight.data == nullptr) return true;
  if (weight.group_stride != 0 || weight.element_stride != 1) return false;
  const C largest = weight.dtype == kDTypeOf<T>
                        ? largest_magnitude<C>(weight.at<T>(0, 0), tile.length)
                        : largest_magnitude<C>(weight.at<float>(0, 0), tile.length);
  return largest + std::abs(tile.epilogue.offset) <= kMaxHarmlessWeight;
}

/// The form that a tile wants, but for its frames.
template <class T>
NORMKIT_INLINE Form form_of(const Tile& tile, Index TileOperand::* along_line) {
  return {.affine = affine_of<T>(tile, along_line),
          .has_frame = false,
          .checks = tile.rule.statistic == Statistic::given ||
                    (tile.rule.guards_underflow && !has_harmless_weight<T>(tile)),
          .activation = tile.epilogue.activation,
          .is_buffered = tile.operands[kY].dtype != kDTypeOf<T>};
}

NORMKIT_SIMD_END
