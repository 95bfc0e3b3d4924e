// Keeps a host program's flush-to-zero or rounding mode out of the kernels.
#pragma once

#include <cstdint>

#include "core/intrinsics.hpp"

#ifdef NORMKIT_X86_64
#include <xmmintrin.h>
#endif

namespace normkit {

/// IEEE 754's default arithmetic on this thread, for as long as the object lives.
class DefaultFloatMode {
 public:
  DefaultFloatMode() : saved_(read()) {
    if (is_unusual()) write((saved_ & ~kControl) | kDefault);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() {
    if (is_unusual()) write(saved_);
  }

 private:
#if defined(NORMKIT_X86_64)
  static constexpr std::uint64_t kControl = 0xFFC0;
  static constexpr std::uint64_t kDefault = 0x1F80;
  static std::uint64_t read() { return _mm_getcsr(); }
  static void write(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t kControl = 0x07C89F03;
  static constexpr std::uint64_t kDefault = 0;
  static std::uint64_t read() {
    std::uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
  static constexpr std::uint64_t kControl = 0;
  static constexpr std::uint64_t kDefault = 0;
  static std::uint64_t read() { return 0; }
  static void write(std::uint64_t /*mode*/) {}
#endif

  [[nodiscard]] bool is_unusual() const { return (saved_ & kControl) != kDefault; }

  std::uint64_t saved_;
};

}  // namespace normkit
