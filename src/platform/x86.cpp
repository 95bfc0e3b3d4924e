// Not __builtin_cpu_supports, which MSVC lacks and clang-cl doesn't link.
#include "platform/x86.hpp"

#include <array>
#include <bit>
#include <cstdint>
#include <initializer_list>

#include "core/intrinsics.hpp"

#ifndef NORMKIT_MSVC
#include <cpuid.h>
#endif

namespace normkit {
namespace {

struct Registers {
  std::uint32_t a, b, c, d;
};

#ifdef NORMKIT_MSVC
Registers cpuid(int leaf) {
  std::array<int, 4> found{};
  __cpuidex(found.data(), leaf, 0);
  return std::bit_cast<Registers>(found);
}

std::uint32_t saved_state() { return static_cast<std::uint32_t>(_xgetbv(0)); }
#else
Registers cpuid(int leaf) {
  Registers found{};
  __cpuid_count(leaf, 0, found.a, found.b, found.c, found.d);
  return found;
}

std::uint32_t saved_state() {
  std::uint32_t low = 0;
  asm volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
  return low;
}
#endif

// The bits of leaf 1's c, of leaf 7's b, and of the state that the system saves for a thread.
constexpr int kFma = 12, kHasXgetbv = 27, kAvx = 28, kF16c = 29;
constexpr int kBmi = 3, kAvx2 = 5, kBmi2 = 8, kF = 16, kDq = 17, kCd = 28, kBw = 30, kVl = 31;
constexpr int kXmm = 1, kYmm = 2;

bool has_all(std::uint32_t word, std::initializer_list<int> bits) {
  for (const int bit : bits) {
    if (((word >> bit) & 1U) == 0) return false;
  }
  return true;
}

bool saves_avx512() {
#ifdef __APPLE__
  return true;  // From a thread's first use of it.
#else
  constexpr int kMasks = 5, kUpperHalves = 6, kUpperRegisters = 7;
  return has_all(saved_state(), {kMasks, kUpperHalves, kUpperRegisters});
#endif
}

}  // namespace

bool has_avx2() {
  return cpuid(0).a >= 7 && has_all(cpuid(1).c, {kFma, kHasXgetbv, kAvx, kF16c}) &&
         has_all(saved_state(), {kXmm, kYmm}) && has_all(cpuid(7).b, {kBmi, kAvx2, kBmi2});
}

bool has_avx512() {
  return has_avx2() && saves_avx512() && has_all(cpuid(7).b, {kF, kDq, kCd, kBw, kVl});
}

}  // namespace normkit
