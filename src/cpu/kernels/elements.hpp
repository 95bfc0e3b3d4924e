// Loads that widen any element type to its compute type, and stores that round it back.
#pragma once

#include <bit>

#include "cpu/kernels/target.hpp"

#if HWY_TARGET == HWY_WASM
#include "cpu/kernels/wasm_float16.hpp"
#endif

NORMKIT_SIMD_BEGIN

/// How much of a vector an access covers. A partial load gives zeros in the other lanes.
struct Whole {};
struct Part {
  Index count;
};

/// A vector of T as it lies in memory, with as many lanes as a vector of C.
template <class T>
using Stored = std::conditional_t<sizeof(T) == 2, std::uint16_t, T>;
template <class T, class C = Compute<T>>
using StoredTag = hn::Rebind<Stored<T>, Tag<C>>;

template <class T>
NORMKIT_INLINE const Stored<T>* stored(const T* elements) {
  return reinterpret_cast<const Stored<T>*>(elements);
}
template <class T>
NORMKIT_INLINE Stored<T>* stored(T* elements) {
  return reinterpret_cast<Stored<T>*>(elements);
}

// Copies fewer than kMost elements in at most two moves, and without a call.
template <Index kMost, class S>
NORMKIT_INLINE void copy_few(const S* from, S* to, Index count) {
  if constexpr (constexpr Index kHalf = kMost / 2; kHalf > 0) {
    if (count >= kHalf) {
      std::memcpy(to, from, kHalf * sizeof(S));
      std::memcpy(to + count - kHalf, from + count - kHalf, kHalf * sizeof(S));
    } else {
      copy_few<kHalf>(from, to, count);
    }
  }
}

template <class D, class S>
NORMKIT_INLINE auto load_stored(D d, const S* from, Whole /*extent*/) {
  return hn::LoadU(d, from);
}

template <class D, class S>
NORMKIT_INLINE auto load_stored(D d, const S* from, Part part) {
  if constexpr (kIsAvx512 || (kIsAvx && sizeof(S) >= 4)) {
    return hn::MaskedLoad(hn::FirstN(d, static_cast<std::size_t>(part.count)), d, from);
  } else if constexpr (kIsAvx) {
    // Only words can be masked. Copying the elements together in memory would stall the load.
    const hn::Repartition<std::uint32_t, D> dw;
    const auto count = static_cast<std::size_t>(part.count);
    const auto words =
        hn::MaskedLoad(hn::FirstN(dw, count / 2), dw, reinterpret_cast<const std::uint32_t*>(from));
    const auto last = hn::IfThenElseZero(hn::FirstN(d, count), hn::Set(d, from[count - 1]));
    return hn::IfThenElse(hn::FirstN(d, count - 1), hn::BitCast(d, words), last);
  } else {
    std::array<S, hn::MaxLanes(D())> lanes{};
    copy_few<hn::MaxLanes(D())>(from, lanes.data(), part.count);
    return hn::LoadU(d, lanes.data());
  }
}

template <class D, class S>
NORMKIT_INLINE void store_stored(hn::Vec<D> v, D d, S* to, Whole /*extent*/) {
  hn::StoreU(v, d, to);
}

template <class D, class S>
NORMKIT_INLINE void store_stored(hn::Vec<D> v, D d, S* to, Part part) {
  if constexpr (kIsAvx512) {
    hn::BlendedStore(v, hn::FirstN(d, static_cast<std::size_t>(part.count)), d, to);
  } else {
    std::array<S, hn::MaxLanes(D())> lanes;
    hn::StoreU(v, d, lanes.data());
    copy_few<hn::MaxLanes(D())>(lanes.data(), to, part.count);
  }
}

using HalfBits = hn::Vec<StoredTag<Float16>>;
using WordTag = hn::RebindToSigned<Tag<float>>;

// Highway's portable 16-bit conversions truncate in some releases, and drop NaN, so it is trusted
// only where the processor converts.
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || \
    (HWY_ARCH_ARM_A64 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128)

NORMKIT_INLINE Vector<float> widen_float16(HalfBits bits) {
  return hn::PromoteTo(Tag<float>(), hn::BitCast(hn::Rebind<hwy::float16_t, Tag<float>>(), bits));
}

NORMKIT_INLINE HalfBits narrow_float16(Vector<float> v) {
  return hn::BitCast(StoredTag<Float16>(),
                     hn::DemoteTo(hn::Rebind<hwy::float16_t, Tag<float>>(), v));
}

#elif HWY_TARGET == HWY_WASM

NORMKIT_INLINE Vector<float> widen_float16(HalfBits bits) {
  return {wasm_float16::widen(bits.raw).lower};
}

NORMKIT_INLINE HalfBits narrow_float16(Vector<float> v) {
  return {wasm_float16::narrow(v.raw, v.raw)};
}

#else

NORMKIT_INLINE Vector<float> widen_float16(HalfBits bits) {
  const WordTag di;
  const auto word = hn::PromoteTo(di, bits);
  const auto magnitude = hn::ShiftLeft<13>(hn::And(word, hn::Set(di, 0x7FFF)));
  const auto is_special = hn::Gt(magnitude, hn::Set(di, (0x7C00 << 13) - 1));
  const auto finite = hn::Mul(hn::BitCast(Tag<float>(), magnitude), splat(0x1p112F));
  const auto wide = hn::IfThenElse(is_special, hn::Or(magnitude, hn::Set(di, 0x7F800000)),
                                   hn::BitCast(di, finite));
  return hn::BitCast(Tag<float>(), hn::Or(wide, hn::ShiftLeft<31>(hn::ShiftRight<15>(word))));
}

NORMKIT_INLINE HalfBits narrow_float16(Vector<float> v) {
  const WordTag di;
  const auto word = hn::BitCast(di, v);
  const auto magnitude = hn::And(word, hn::Set(di, 0x7FFFFFFF));
  const auto clamped = hn::Min(magnitude, hn::Set(di, 0x47800000));  // 65536 becomes infinity.
  const auto odd = hn::And(hn::ShiftRight<13>(clamped), hn::Set(di, 1));
  const auto normal =
      hn::ShiftRight<13>(hn::Add(hn::Add(clamped, odd), hn::Set(di, 0xFFF - (112 << 23))));
  // Beside one half, a float32 has just the resolution of a float16 subnormal.
  const auto beside_half = hn::Add(hn::BitCast(Tag<float>(), clamped), splat(0.5F));
  const auto subnormal = hn::Sub(hn::BitCast(di, beside_half), hn::Set(di, 0x3F000000));
  auto half = hn::IfThenElse(hn::Lt(magnitude, hn::Set(di, 113 << 23)), subnormal, normal);
  half = hn::IfThenElse(hn::Gt(magnitude, hn::Set(di, 0x7F800000)), hn::Set(di, 0x7E00), half);
  return hn::DemoteTo(StoredTag<Float16>(),
                      hn::Or(half, hn::And(hn::ShiftRight<16>(word), hn::Set(di, 0x8000))));
}

#endif

NORMKIT_INLINE HalfBits narrow_bfloat16(Vector<float> v) {
  const hn::RebindToUnsigned<Tag<float>> du;
  const auto word = hn::BitCast(du, v);
  const auto odd = hn::And(hn::ShiftRight<16>(word), hn::Set(du, 1));
  const auto rounded = hn::Add(hn::Add(word, odd), hn::Set(du, 0x7FFF));
  // Rounding could carry a NaN into the sign bit. Arithmetic has quieted it, so it survives as it
  // is.
  const auto kept = hn::IfThenElse(hn::RebindMask(du, hn::IsNaN(v)), word, rounded);
  return hn::TruncateTo(StoredTag<BFloat16>(), hn::ShiftRight<16>(kept));
}

template <class T, class C = Compute<T>>
NORMKIT_INLINE Vector<C> widen_lanes(hn::Vec<StoredTag<T, C>> v) {
  if constexpr (std::is_same_v<T, C>) {
    return v;
  } else if constexpr (std::is_same_v<T, Float16>) {
    return widen_float16(v);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return hn::BitCast(Tag<float>(), hn::ShiftLeft<16>(hn::PromoteTo(WordTag(), v)));
  } else {
    return hn::PromoteTo(Tag<C>(), v);
  }
}

template <class T>
NORMKIT_INLINE hn::Vec<StoredTag<T>> narrow_lanes(Vector<Compute<T>> v) {
  if constexpr (std::is_same_v<T, Float16>) {
    return narrow_float16(v);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return narrow_bfloat16(v);
  } else {
    return v;
  }
}

template <class C, class T, class Extent>
NORMKIT_INLINE Vector<C> load_as(const T* from, Extent extent) {
  return widen_lanes<T, C>(load_stored(StoredTag<T, C>(), stored(from), extent));
}

template <class T, class Extent = Whole>
NORMKIT_INLINE Vector<Compute<T>> load(const T* from, Extent extent = {}) {
  return load_as<Compute<T>>(from, extent);
}

template <class T, class Extent = Whole>
NORMKIT_INLINE void store(Vector<Compute<T>> v, T* to, Extent extent = {}) {
  store_stored(narrow_lanes<T>(v), StoredTag<T>(), stored(to), extent);
}

/// Two vectors' worth of bfloat16 widen and narrow fastest as their even and their odd elements,
/// which are the halves of words.
struct Evens {};
struct Odds {};

#if HWY_TARGET == HWY_WASM

// Here it is float16 that gains, and its two halves are the lower and the upper elements.
template <class T>
inline constexpr bool kHasHalves = std::is_same_v<T, Float16>;

template <class T>
NORMKIT_INLINE Vector<float> load(const T* from, Evens /*extent*/) {
  return {wasm_float16::widen(wasm_v128_load(from)).lower};
}

template <class T>
NORMKIT_INLINE Vector<float> load(const T* from, Odds /*extent*/) {
  return {wasm_float16::widen(wasm_v128_load(from)).upper};
}

template <class V>
NORMKIT_INLINE hn::Vec128<std::uint16_t> narrow_halves(V lower, V upper) {
  return {wasm_float16::narrow(lower.raw, upper.raw)};
}

#else

template <class T>
inline constexpr bool kHasHalves =
    std::is_same_v<T, BFloat16> && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128 &&
    std::endian::native == std::endian::little;

template <class T>
NORMKIT_INLINE auto load_words(const T* from) {
  const hn::RebindToUnsigned<Tag<Compute<T>>> du;
  return hn::BitCast(du, hn::LoadU(hn::Repartition<Stored<T>, decltype(du)>(), stored(from)));
}

template <class T>
NORMKIT_INLINE Vector<float> load(const T* from, Evens /*extent*/) {
  return hn::BitCast(Tag<float>(), hn::ShiftLeft<16>(load_words(from)));
}

template <class T>
NORMKIT_INLINE Vector<float> load(const T* from, Odds /*extent*/) {
  const auto words = load_words(from);
  return hn::BitCast(Tag<float>(),
                     hn::And(words, hn::Set(hn::DFromV<decltype(words)>(), 0xFFFF0000)));
}

/// As `narrow_bfloat16`, for both halves.
template <class V>
NORMKIT_INLINE auto narrow_halves(V evens, V odds) {
  const hn::RebindToUnsigned<hn::DFromV<V>> du;
  const hn::Repartition<std::int16_t, decltype(du)> di;
  const auto even = hn::BitCast(du, evens);
  const auto odd = hn::BitCast(du, odds);
  const auto high = hn::OddEven(hn::BitCast(di, odd), hn::BitCast(di, hn::ShiftRight<16>(even)));
  const auto low = hn::OddEven(hn::BitCast(di, hn::ShiftLeft<16>(odd)), hn::BitCast(di, even));
  // The last bit that is kept breaks a tie.
  const auto beyond_half =
      hn::Xor(hn::Or(low, hn::And(high, hn::Set(di, 1))), hn::Set(di, -0x8000));
  const auto is_nan = hn::Gt(hn::And(high, hn::Set(di, 0x7FFF)), hn::Set(di, 0x7F80));
  const auto rounds_up = hn::AndNot(is_nan, hn::Gt(beyond_half, hn::Zero(di)));
  return hn::BitCast(hn::RebindToUnsigned<decltype(di)>(),
                     hn::Sub(high, hn::VecFromMask(di, rounds_up)));
}

#endif

/// Calls `visit(i, extent)` for each vector of the elements from `begin` to `end`.
template <class C, class Visit>
NORMKIT_INLINE void for_each_vector(Index begin, Index end, const Visit& visit) {
  Index i = begin;
  for (; i + kLanes<C> <= end; i += kLanes<C>) visit(i, Whole());
  if (i < end) visit(i, Part{end - i});
}

NORMKIT_SIMD_END
