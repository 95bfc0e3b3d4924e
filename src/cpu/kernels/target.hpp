// Everything in this folder is compiled once for each instruction set. The build selects it through
// HWY_BASELINE_TARGETS rather than with -m flags, so that only the code between NORMKIT_SIMD_BEGIN
// and NORMKIT_SIMD_END uses it, and no shared inline function does.
#pragma once

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <numbers>

#include "core/intrinsics.hpp"
#include "cpu/kernels.hpp"

// The inner namespace is unnamed because two builds may get the same Highway target.
#define NORMKIT_SIMD_BEGIN \
  HWY_BEFORE_NAMESPACE();  \
  namespace normkit::cpu { \
  namespace {
#define NORMKIT_SIMD_END \
  }                      \
  }                      \
  HWY_AFTER_NAMESPACE();

// Defines a family's table, for the instruction set that NORMKIT_SET names.
// NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are names.
#define NORMKIT_DEFINE_KERNELS(Kernel, table, kernel)                                             \
  constinit const normkit::cpu::ByType<normkit::cpu::Kernel> normkit::cpu::NORMKIT_SET::table = { \
      cpu::kernel<Float16>, cpu::kernel<BFloat16>, cpu::kernel<float>, cpu::kernel<double>}

// With sanitizers, one fully inlined kernel would take a quarter of an hour to compile.
#ifdef NORMKIT_SANITIZED
#define NORMKIT_INLINE inline
#define NORMKIT_INLINE_LAMBDA HWY_ATTR
#else
#define NORMKIT_INLINE HWY_INLINE
#define NORMKIT_INLINE_LAMBDA HWY_ATTR NORMKIT_ATTRIBUTE(always_inline)
#endif

NORMKIT_SIMD_BEGIN

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr bool kIsAvx512 = HWY_TARGET == HWY_AVX3;
inline constexpr bool kIsAvx = kIsAvx512 || HWY_TARGET == HWY_AVX2;

template <class C>
using Tag = hn::ScalableTag<C>;
template <class C>
using Vector = hn::Vec<Tag<C>>;
template <class C>
inline constexpr Index kLanes = static_cast<Index>(hn::MaxLanes(Tag<C>()));

template <class C>
NORMKIT_INLINE Vector<C> splat(C value) {
  return hn::Set(Tag<C>(), value);
}

template <class C>
NORMKIT_INLINE auto first_lanes(Index count) {
  return hn::FirstN(Tag<C>(), static_cast<std::size_t>(std::min(count, kLanes<C>)));
}

/// Kahan's sum in every lane.
template <class V>
NORMKIT_INLINE void add_compensated(V term, V& total, V& excess) {
  const V corrected = hn::Sub(term, excess);
  const V next = hn::Add(total, corrected);
  excess = hn::Sub(hn::Sub(next, total), corrected);
  total = next;
}

/// An address for prefetching, which may lie outside the tensor.
NORMKIT_INLINE const char* displaced(const void* base, Index bytes) {
  return reinterpret_cast<const char*>(reinterpret_cast<std::uintptr_t>(base) +
                                       bytes);  // NOLINT(*-no-int-to-ptr)
}

NORMKIT_INLINE void prefetch(const void* base, Index bytes) {
  prefetch_line(displaced(base, bytes));
}

NORMKIT_SIMD_END
