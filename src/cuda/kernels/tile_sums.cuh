// The sums of a tile: from its threads' to its cells', across its pieces, and to its groups'.
#pragma once

#include "cuda/kernels/neighbours.cuh"

namespace normkit::cuda {

template <class Value>
NORMKIT_DEVICE Value* in_shared_memory(int offset) {
  return reinterpret_cast<Value*>(dynamic_shared_memory() + offset);
}

/// Two sums that move as one.
template <class C>
struct alignas(2 * sizeof(C)) SumPair {
  C plain = 0;
  C weighted = 0;

  friend NORMKIT_DEVICE SumPair operator+(const SumPair& a, const SumPair& b) {
    return {a.plain + b.plain, a.weighted + b.weighted};
  }
  friend NORMKIT_DEVICE SumPair operator-(const SumPair& a, const SumPair& b) {
    return {a.plain - b.plain, a.weighted - b.weighted};
  }
  friend NORMKIT_DEVICE SumPair operator*(const SumPair& a, C factor) {
    return {a.plain * factor, a.weighted * factor};
  }
};

/// Calls `done(segment, total)` with the sum of `term(i)` over each of some segments of `count`
/// numbers, on one thread for each. The whole block takes part.
template <class C, class Term, class Done>
NORMKIT_DEVICE void sum_segments(int segments, int count, const Term& term, const Done& done) {
  const int bits =
      log2_of(max(min(min(kTileBlock >> (32 - __clz(segments - 1)), kWarp), count), 1));
  const int lane = static_cast<int>(threadIdx.x) & ((1 << bits) - 1);
#pragma unroll 1
  for (int first = 0; first < segments; first += kTileBlock >> bits) {
    const int segment = first + static_cast<int>(threadIdx.x >> bits);
    SumPair<C> total;
    int i = segment < segments ? lane : count;
#pragma unroll 1
    for (; i + (3 << bits) < count; i += 4 << bits) {
      const auto at = [&](int k) { return term(segment, i + (k << bits)); };
      total = total + ((at(0) + at(1)) + (at(2) + at(3)));
    }
#pragma unroll 1
    for (; i < count; i += 1 << bits) total = total + term(segment, i);
#pragma unroll 1
    for (int distance = 1; distance < 1 << bits; distance *= 2)
      total = total + exchange(total, distance);
    if (lane == 0 && segment < segments) done(segment, total);
  }
}

/// A thread's sums for each of its columns. Their totals wait in shared memory, and what those
/// can't hold starts the next chain.
template <class C, int kColumns>
class Chains {
 public:
  NORMKIT_DEVICE Chains(const TilePlan& plan, int slot, int member, bool exists)
      : spacing_(plan.members.divisor),
        first_(exists ? plan.memory.scratch + (((slot * (plan.slot_entries.divisor + 1)) + member) *
                                               static_cast<int>(sizeof(SumPair<C>)))
                      : -1) {}

  NORMKIT_DEVICE SumPair<C>& operator[](int j) { return sums_[kColumns == 1 ? 0 : j]; }

  /// Only the first flush of a pass is not `again`.
  NORMKIT_DEVICE void flush(bool again, bool is_last) {
    if (first_ < 0) return;
    SumPair<C>* const totals = in_shared_memory<SumPair<C>>(first_);
    if (!again && is_last) {
#pragma unroll
      for (int j = 0; j < kColumns; ++j) totals[j * spacing_] = sums_[j];
      return;
    }
#pragma unroll
    for (int j = 0; j < kColumns; ++j) {
      const SumPair<C> before = again ? totals[j * spacing_] : SumPair<C>();
      const SumPair<C> after = totals[j * spacing_] = before + sums_[j];
      sums_[j] = sums_[j] - (after - before);
    }
  }

 private:
  std::array<SumPair<C>, kColumns> sums_;
  int spacing_;
  int first_;
};

template <class C>
class TileSums {
  using Pair = SumPair<C>;

 public:
  NORMKIT_DEVICE TileSums(const TilePlan& plan, const TileWorkspace& workspace)
      : plan_(plan), workspace_(workspace) {}

  [[nodiscard]] NORMKIT_DEVICE int band() const {
    return plan_.pieces.divide(static_cast<int>(blockIdx.x));
  }
  [[nodiscard]] NORMKIT_DEVICE int piece() const {
    return static_cast<int>(blockIdx.x) - (band() * plan_.pieces.divisor);
  }
  [[nodiscard]] NORMKIT_DEVICE Pair* of_cells() const {
    return in_shared_memory<Pair>(plan_.memory.totals);
  }

  /// Comes before the first exchange.
  NORMKIT_DEVICE void join_band() const {
    if (piece() == 0 && threadIdx.x == 0) *arrivals() = 0;
    cooperative_groups::this_grid().sync();
  }

  /// From the threads' flushed chains, times `share`.
  NORMKIT_DEVICE void total_cells(int cells, C share, bool across_pieces) {
    __syncthreads();
    const bool exchanges = across_pieces && plan_.exchanges;
    Pair* const round = static_cast<Pair*>(workspace_.exchange) +
                        (band() * plan_.exchange_entries()) +
                        ((rounds_ & 1) * (plan_.exchange_entries() / 2));
    Pair* const own = exchanges ? round + (piece() * cells) : of_cells();
    const int count = plan_.run.divisor * plan_.members.divisor;
    sum_segments<C>(
        cells, count,
        [&](int cell, int i) {
          const int entry = (cell * count) + i;
          return in_shared_memory<Pair>(
                     plan_.memory.scratch)[entry + plan_.slot_entries.divide(entry)] *
                 share;
        },
        [&](int cell, const Pair& sums) { own[cell] = sums; });
    if (exchanges) add_up_pieces(round, cells);
    __syncthreads();
  }

  /// Calls `done(group, sums)` on one thread for each group, with its cells' totals times their
  /// `weight(cell)`.
  template <class Weight, class Done>
  NORMKIT_DEVICE void total_groups(int groups, const Weight& weight, const Done& done) const {
    const int count = plan_.group_cells.divisor;
    sum_segments<C>(
        groups, count,
        [&](int group, int i) {
          return of_cells()[(group * count) + i] * weight((group * count) + i);
        },
        done);
  }

 private:
  [[nodiscard]] NORMKIT_DEVICE unsigned* arrivals() const {
    return workspace_.arrivals + (band() * (kLineBytes / sizeof(unsigned)));
  }

  /// The count only grows, so this block's own arrival tells which multiple of the pieces to wait
  /// for.
  NORMKIT_DEVICE void await_band() const {
    if (plan_.in_cluster) return Cluster<C>::deliver();
    __syncthreads();
    if (threadIdx.x == 0) {
      int count = 0;
      asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], 1;"
                   : "=r"(count)
                   : "l"(arrivals())
                   : "memory");
      const int awaited = (plan_.pieces.divide(count) + 1) * plan_.pieces.divisor;
      for (++count; count < awaited;)
        asm volatile("ld.acquire.gpu.global.u32 %0, [%1];"
                     : "=r"(count)
                     : "l"(arrivals())
                     : "memory");
    }
    __syncthreads();
  }

  /// Rounds alternate between two buffers, since no block is more than one round ahead of another.
  NORMKIT_DEVICE void add_up_pieces(Pair* round, int cells) {
    const auto received = [](const Pair* from) {
      const auto sums = __ldcg(
          reinterpret_cast<const std::conditional_t<sizeof(C) == 4, float2, double2>*>(from));
      return Pair{sums.x, sums.y};
    };
    ++rounds_;
    await_band();
    // Where there is much, each block adds up only its own share.
    const int pieces = plan_.pieces.divisor;
    const bool is_shared = pieces * cells > kMaxExchangedAtOnce;
    const int each = is_shared ? plan_.pieces.divide(cells + pieces - 1) : cells;
    const int first = is_shared ? piece() * each : 0;
    Pair* const results = is_shared ? round + (pieces * cells) : of_cells();
    if (first < cells) {
      sum_segments<C>(
          min(each, cells - first), pieces,
          [&](int cell, int from) { return received(round + (from * cells) + first + cell); },
          [&](int cell, const Pair& sums) { results[first + cell] = sums; });
    }
    if (!is_shared) return;
    await_band();
#pragma unroll 1
    for (int cell = static_cast<int>(threadIdx.x); cell < cells; cell += kTileBlock)
      of_cells()[cell] = received(results + cell);
  }

  const TilePlan& plan_;
  const TileWorkspace& workspace_;
  int rounds_ = 0;
};

}  // namespace normkit::cuda
