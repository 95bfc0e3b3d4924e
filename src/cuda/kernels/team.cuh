// Reductions among the threads that share a group. Every thread gets the same bits, in an order
// fixed by the team's size.
#pragma once

#include <cooperative_groups.h>

#include "cuda/kernels/elements.cuh"

namespace normkit::cuda {

inline constexpr unsigned kWholeWarp = 0xFFFFFFFFU;

template <class C>
NORMKIT_DEVICE Sums<C> operator+(const Sums<C>& a, const Sums<C>& b) {
  return {a.sum + b.sum, a.sum_of_squares + b.sum_of_squares};
}

/// `term(0)` to `term(count - 1)`, at most eight, added as a tree.
template <class Value, class Term>
NORMKIT_DEVICE Value sum_of_eight(int count, const Term& term) {
  const auto at = [&](int i) { return i < count ? term(i) : Value{}; };
  return ((at(0) + at(1)) + (at(2) + at(3))) + ((at(4) + at(5)) + (at(6) + at(7)));
}

template <class Value>
NORMKIT_DEVICE Value exchange(Value value, int distance) {
  std::array<int, sizeof(Value) / sizeof(int)> words;
  memcpy(&words, &value, sizeof value);
#pragma unroll
  for (int& word : words) word = __shfl_xor_sync(kWholeWarp, word, distance);
  memcpy(static_cast<void*>(&value), &words, sizeof value);
  return value;
}

/// A word at a time. Between two structs the compiler would choose an address, in local memory.
template <class Value>
NORMKIT_DEVICE Value choose(bool condition, Value if_so, Value otherwise) {
  using Words = std::array<int, sizeof(Value) / sizeof(int)>;
  Words words = __builtin_bit_cast(Words, if_so);
  const Words others = __builtin_bit_cast(Words, otherwise);
#pragma unroll
  for (std::size_t i = 0; i < words.size(); ++i) {
    const int other = others[i];
    if (!condition) words[i] = other;
  }
  return __builtin_bit_cast(Value, words);
}

/// Of kCount neighbouring lanes, each gets the sum of their `terms[k]`, where k is its own place
/// among them.
template <class Value, std::size_t kCount>
NORMKIT_DEVICE Value trade(const std::array<Value, kCount>& terms, int lane, int distance = 1) {
  if constexpr (kCount == 1) {
    return terms[0];
  } else {
    const bool is_high = (lane & distance) != 0;
    std::array<Value, kCount / 2> sums;
#pragma unroll
    for (std::size_t k = 0; k < kCount / 2; ++k) {
      const Value& low = terms[2 * k];
      const Value& high = terms[(2 * k) + 1];
      sums[k] = choose(is_high, high, low) + exchange(choose(is_high, low, high), distance);
    }
    return trade(sums, lane, 2 * distance);
  }
}

/// The total of kCount stretches that follow one another, in each of which every one of `lanes` has
/// a term. They are added as one binary tree. `lanes` is a power of two, and at least kCount.
template <class Value, std::size_t kCount>
NORMKIT_DEVICE Value sum_stretches(const std::array<Value, kCount>& terms, int lane, int lanes) {
  Value sum = trade(terms, lane);
#pragma unroll
  for (int distance = kCount; distance < kWarp; distance *= 2) {
    if (distance < lanes) sum = sum + exchange(sum, distance);
  }
#pragma unroll
  for (int distance = 1; distance < static_cast<int>(kCount); distance *= 2)
    sum = sum + exchange(sum, distance);
  return sum;
}

/// Part of a warp, if `size` is a power of two up to 32; otherwise the whole block. All threads of
/// the warp or block must take part in each call.
class Team {
 public:
  int size;
  int lane;

  NORMKIT_DEVICE explicit Team(int threads)
      : size(threads),
        lane(static_cast<int>(threads > kWarp ? threadIdx.x : threadIdx.x & (threads - 1))) {}

  /// Which of the block's teams this is.
  [[nodiscard]] NORMKIT_DEVICE int index() const {
    return size > kWarp ? 0 : static_cast<int>(threadIdx.x >> log2_of(size));
  }

  template <class Value>
  NORMKIT_DEVICE Value sum(Value value) {
    return reduce(value, Value{}, [](const Value& a, const Value& b) { return a + b; });
  }

  /// Of a value that is already the same throughout each warp.
  template <class Value>
  NORMKIT_DEVICE Value sum_warps(Value value) {
    return reduce_warps(value, Value{}, [](const Value& a, const Value& b) { return a + b; });
  }

  NORMKIT_DEVICE Index least(Index value) {
    return reduce(value, std::numeric_limits<Index>::max(),
                  [](Index a, Index b) { return a < b ? a : b; });
  }

  /// Whether any of the team's own threads has it.
  [[nodiscard]] NORMKIT_DEVICE bool has_any(bool value) const {
    if (size > kWarp) return __syncthreads_or(value) != 0;
    const unsigned first = (threadIdx.x % kWarp) - static_cast<unsigned>(lane);
    return (__ballot_sync(kWholeWarp, value) >> first) << (kWarp - size) != 0;
  }

  /// Orders the team's accesses to memory.
  NORMKIT_DEVICE void sync() const { size > kWarp ? __syncthreads() : __syncwarp(); }

  /// For a value that is the same throughout a team: whether any team that must keep in step has
  /// it.
  [[nodiscard]] NORMKIT_DEVICE bool any(bool value) const {
    return __any_sync(kWholeWarp, value) != 0;
  }

 private:
  template <class Value, class Combine>
  static NORMKIT_DEVICE Value reduce_lanes(Value value, int lanes, const Combine& combine) {
#pragma unroll
    for (int distance = 1; distance < kWarp; distance *= 2) {
      if (distance >= lanes) break;
      value = combine(value, exchange(value, distance));
    }
    return value;
  }

  template <class Value, class Combine>
  NORMKIT_DEVICE Value reduce(Value value, Value identity, const Combine& combine) {
    return reduce_warps(reduce_lanes(value, size, combine), identity, combine);
  }

  template <class Value, class Combine>
  NORMKIT_DEVICE Value reduce_warps(Value value, Value identity, const Combine& combine) {
    if (size <= kWarp) return value;
    // Successive reductions alternate between two arrays, so one barrier each is enough.
    __shared__ uint4
        memory[2][(sizeof(Value) * kWarp) / sizeof(uint4)];  // NOLINT(*-avoid-c-arrays)
    auto* const of_warp = reinterpret_cast<Value*>(memory[turn_]);
    turn_ ^= 1;
    if (lane % kWarp == 0) of_warp[lane / kWarp] = value;
    __syncthreads();
    const int warps = size / kWarp;
    const int slot = lane & ((1 << (kWarp - __clz(warps - 1))) - 1);
    return reduce_lanes(slot < warps ? of_warp[slot] : identity, warps, combine);
  }

  int turn_ = 0;
};

/// Adds up values across the blocks of a cluster. Each block writes its own into the shared memory
/// of all, so none is read from outside after the last barrier, and any may then exit.
template <class C>
class Cluster {
 public:
  /// `exchange_buffer` has room for 2 · blocks · slots sums. With one block nothing happens.
  NORMKIT_DEVICE Cluster(int blocks, Sums<C>* exchange_buffer, int slots)
      : blocks_(blocks), slots_(slots), exchange_buffer_(exchange_buffer) {
#if __CUDA_ARCH__ >= 900
    if (blocks_ > 1) asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
#endif
  }

  [[nodiscard]] NORMKIT_DEVICE int blocks() const { return blocks_; }

  /// All threads call this, then `send` for their slots, then `deliver`, and then `total`.
  NORMKIT_DEVICE void begin_round() {
#if __CUDA_ARCH__ >= 900
    // A block's shared memory exists only once the block has started.
    if (round_++ == 0) asm volatile("barrier.cluster.wait;" ::: "memory");
#endif
  }

  NORMKIT_DEVICE void send([[maybe_unused]] int block, [[maybe_unused]] int slot,
                           [[maybe_unused]] const Sums<C>& sums) const {
#if __CUDA_ARCH__ >= 900
    using cooperative_groups::cluster_group;
    *cluster_group::map_shared_rank(
        exchange_slot(static_cast<int>(cluster_group::block_rank()), slot), block) = sums;
#endif
  }

  NORMKIT_DEVICE static void deliver() {
#if __CUDA_ARCH__ >= 900
    cooperative_groups::cluster_group::sync();
#endif
  }

  [[nodiscard]] NORMKIT_DEVICE Sums<C> total(int slot) const {
    static_assert(kMaxCluster == 8);
    return sum_of_eight<Sums<C>>(blocks_, [&](int block) { return *exchange_slot(block, slot); });
  }

 private:
  [[nodiscard]] NORMKIT_DEVICE Sums<C>* exchange_slot(int sender, int slot) const {
    return exchange_buffer_ + (((((round_ & 1) * blocks_) + sender) * slots_) + slot);
  }

  int blocks_;
  int slots_;
  Sums<C>* exchange_buffer_;
  int round_ = 0;
};

}  // namespace normkit::cuda
