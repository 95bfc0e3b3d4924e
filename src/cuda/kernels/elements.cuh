// Elements as they lie in memory, singly or in packs that one instruction moves.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <array>

#include "cuda/plans.hpp"

#define NORMKIT_DEVICE __device__ __forceinline__

namespace normkit::cuda {

template <class T>
inline constexpr int kPackWidth = kPackBytes / sizeof(T);

NORMKIT_DEVICE int log2_of(int power_of_two) { return 31 - __clz(power_of_two); }

template <class T>
NORMKIT_DEVICE T narrow(Compute<T> value) {
  if constexpr (std::is_same_v<T, Float16>) {
    return {__half_as_ushort(__float2half_rn(value))};
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
  } else {
    return value;
  }
}

/// kWidth elements in whole words; 16-bit elements stay two to a register.
template <class T, int kWidth>
struct alignas(sizeof(T) * kWidth < kPackBytes ? sizeof(T) * kWidth : kPackBytes) Pack {
  using C = Compute<T>;
  using Values = std::array<C, kWidth>;
  static constexpr bool kIsPaired = sizeof(T) == 2 && kWidth > 1;

  std::array<std::conditional_t<kIsPaired, std::uint32_t, T>, kIsPaired ? kWidth / 2 : kWidth>
      words;

  NORMKIT_DEVICE C operator[](int i) const {
    if constexpr (!kIsPaired) {
      return widen(words[i]);
    } else if constexpr (std::is_same_v<T, BFloat16>) {
      return __uint_as_float(i % 2 == 0 ? words[i / 2] << 16U : words[i / 2] & 0xFFFF0000U);
    } else {
      const auto pair = reinterpret_cast<const __half2&>(words[i / 2]);
      return i % 2 == 0 ? __low2float(pair) : __high2float(pair);
    }
  }

  NORMKIT_DEVICE Values values() const {
    Values result;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) result[i] = (*this)[i];
    return result;
  }

  static NORMKIT_DEVICE Pack of(const C* values) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < static_cast<int>(pack.words.size()); ++i) {
      if constexpr (!kIsPaired) {
        pack.words[i] = narrow<T>(values[i]);
      } else if constexpr (std::is_same_v<T, BFloat16>) {
        const __nv_bfloat162 pair = __floats2bfloat162_rn(values[2 * i], values[(2 * i) + 1]);
        pack.words[i] = reinterpret_cast<const std::uint32_t&>(pair);
      } else {
        const __half2 pair = __floats2half2_rn(values[2 * i], values[(2 * i) + 1]);
        pack.words[i] = reinterpret_cast<const std::uint32_t&>(pair);
      }
    }
    return pack;
  }

  /// The unit of a copy: the compiler might take a copy of the struct itself apart.
  using Bits = std::conditional_t<sizeof(words) >= 16, uint4,
                                  std::conditional_t<sizeof(words) == 8, uint2, T>>;
  static constexpr int kAccesses = sizeof(words) / sizeof(Bits);

  static NORMKIT_DEVICE Pack load(const T* from) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < kAccesses; ++i) {
      const Bits bits = reinterpret_cast<const Bits*>(from)[i];
      memcpy(reinterpret_cast<Bits*>(&pack) + i, &bits, sizeof bits);
    }
    return pack;
  }

  /// For data that is read once, and so is not worth a place in L1.
  static NORMKIT_DEVICE Pack load_once(const T* from) {
    if constexpr (sizeof(words) == kPackBytes) {
      uint4 bits;
      asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
                   : "l"(from)
                   : "memory");
      Pack pack;
      memcpy(&pack, &bits, sizeof bits);
      return pack;
    } else {
      return load(from);
    }
  }

  /// To global memory, where the compiler would take `store` apart.
  NORMKIT_DEVICE void store_whole(T* to) const {
    if constexpr (sizeof(words) == kPackBytes) {
      const auto bits = __builtin_bit_cast(uint4, words);
      asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(bits.x), "r"(bits.y),
                   "r"(bits.z), "r"(bits.w));
    } else {
      const auto bits = __builtin_bit_cast(uint2, words);
      asm volatile("st.global.v2.u32 [%0], {%1, %2};" ::"l"(to), "r"(bits.x), "r"(bits.y));
    }
  }

  NORMKIT_DEVICE void store(T* to) const {
#pragma unroll
    for (int i = 0; i < kAccesses; ++i) {
      Bits bits;
      memcpy(&bits, reinterpret_cast<const Bits*>(this) + i, sizeof bits);
      reinterpret_cast<Bits*>(to)[i] = bits;
    }
  }
};

template <int kWidth, class C>
NORMKIT_DEVICE std::array<C, kWidth> filled_with(C value) {
  std::array<C, kWidth> values;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) values[i] = value;
  return values;
}

/// Keeps an address in its registers, where the compiler would work it out again for each use.
NORMKIT_DEVICE unsigned pinned(unsigned address) {
  asm("" : "+r"(address));
  return address;
}

template <class T>
NORMKIT_DEVICE T* pinned(T* address) {
  asm("" : "+l"(address));
  __builtin_assume(__isGlobal(address));
  return address;
}

/// Starts copying 4, 8 or 16 aligned bytes from global to shared memory, past the registers.
template <int kBytes>
NORMKIT_DEVICE void start_copy(void* shared, const void* global) {
#if __CUDA_ARCH__ >= 800
  const auto to = static_cast<unsigned>(__cvta_generic_to_shared(shared));
  if constexpr (kBytes == kPackBytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(global) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to), "l"(global), "n"(kBytes)
                 : "memory");
  }
#else
  using Words = Pack<float, kBytes / 4>;
  Words::load(static_cast<const float*>(global)).store(static_cast<float*>(shared));
#endif
}

// Turing's copies need no wait, but the compiler must still keep them before what follows one.
#if __CUDA_ARCH__ >= 800
#define NORMKIT_OF_COPIES(instruction) instruction
#else
#define NORMKIT_OF_COPIES(instruction) "// " instruction
#endif

NORMKIT_DEVICE void end_copy_group() {
  asm volatile(NORMKIT_OF_COPIES("cp.async.commit_group;")::: "memory");
}

/// Waits for all but this thread's latest kPending groups of copies.
template <int kPending>
NORMKIT_DEVICE void await_copy_groups() {
  asm volatile(NORMKIT_OF_COPIES("cp.async.wait_group %0;")::"n"(kPending) : "memory");
}

/// Waits for this thread's copies.
NORMKIT_DEVICE void finish_copies() {
  asm volatile(NORMKIT_OF_COPIES("cp.async.wait_all;")::: "memory");
}

/// Asks L2 for the memory around an address. It may come before `await_earlier_kernels`, since
/// their stores go through L2 too.
NORMKIT_DEVICE void prefetch(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

/// A kernel calls this twice: at its start, which `is_early`, and once it has its own x.
NORMKIT_DEVICE void look_ahead([[maybe_unused]] const Lookahead& lookahead,
                               [[maybe_unused]] bool is_early) {
#if __CUDA_ARCH__ >= 900
  if (lookahead.bytes == 0 || lookahead.is_early != is_early || threadIdx.x != 0) return;
  const Index start = blockIdx.x * lookahead.bytes_per_block;
  const Index begin = start & -kLineBytes;
  const Index end = min((start + lookahead.bytes_per_block) & -kLineBytes, lookahead.bytes);
  if (begin >= end) return;
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(lookahead.first + begin),
               "r"(static_cast<unsigned>(end - begin)));
#endif
}

NORMKIT_DEVICE std::byte* dynamic_shared_memory() {
  extern __shared__ uint4 memory[];  // NOLINT(*-avoid-c-arrays)
  return reinterpret_cast<std::byte*>(memory);
}

/// The first element that `operand` has for a group.
template <class T, int kOperands>
NORMKIT_DEVICE T* group_start(const Layout<kOperands>& layout, int operand, Index group) {
  return static_cast<T*>(layout.operands[operand].data) + layout.kept().offset(operand, group);
}

/// A group's kMean or kVariance, under `Statistic::given`.
template <class C, class Norm>
NORMKIT_DEVICE C read_given(const Norm& problem, int operand, Index group) {
  const Operand& from = problem.operands[operand];
  return read_float<C>(from.data, from.dtype, problem.kept().offset(operand, group));
}

/// The least magnitude above 0, or else 0. Subtracting 1 from a zero's bits makes them the largest.
template <class T, int kWidth, std::size_t kCount>
NORMKIT_DEVICE Compute<T> least_magnitude(const std::array<Pack<T, kWidth>, kCount>& packs) {
  using Bits = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
  Bits least = ~Bits{0};
#pragma unroll
  for (const auto& pack : packs) {
#pragma unroll
    for (const auto word : pack.words) {
      if constexpr (Pack<T, kWidth>::kIsPaired) {
        least = __viaddmin_u16x2(word & 0x7FFF7FFFU, ~0U, least);
      } else {
        least = min(least, (__builtin_bit_cast(Bits, widen(word)) * 2) - 1);
      }
    }
  }
  if constexpr (Pack<T, kWidth>::kIsPaired) {
    return Pack<T, 2>{{min(least & 0xFFFFU, least >> 16U) + 1}}[0];
  } else {
    return __builtin_bit_cast(Compute<T>, static_cast<Bits>((least + 1) / 2));
  }
}

}  // namespace normkit::cuda
