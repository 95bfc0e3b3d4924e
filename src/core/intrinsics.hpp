// What GCC and Clang spell in one way, and MSVC in another.
#pragma once

#include <cstdint>

#if defined(__x86_64__) || defined(_M_X64)
#define NORMKIT_X86_64
#endif

#if defined(_MSC_VER) && !defined(__clang__)
#include <intrin.h>
#define NORMKIT_MSVC
#define NORMKIT_ATTRIBUTE(name)
#else
/// For a hint that MSVC can do without.
#define NORMKIT_ATTRIBUTE(name) __attribute__((name))
#endif

namespace normkit {

inline bool multiply_overflows(std::int64_t a, std::int64_t b, std::int64_t& product) {
#ifdef NORMKIT_MSVC
  std::int64_t high = 0;
  product = _mul128(a, b, &high);
  return high != product >> 63;
#else
  return __builtin_mul_overflow(a, b, &product);
#endif
}

/// Always inlined, or GCC would find that the call has no effect and drop it.
NORMKIT_ATTRIBUTE(always_inline) inline void prefetch_line(const void* address) {
#ifdef NORMKIT_MSVC
  _mm_prefetch(static_cast<const char*>(address), _MM_HINT_T0);
#else
  __builtin_prefetch(address);
#endif
}

}  // namespace normkit
