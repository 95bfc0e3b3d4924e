// Plain rows, each read from memory once. A thread has the same columns in every row, so that their
// weights and their sums stay in its registers, and it waits for no copy but its own.
#include <utility>

#include "cuda/kernels/neighbours.cuh"

namespace normkit::cuda {
namespace {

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

/// Does again those of a block's rows that have a term which underflow may have cost digits.
__device__ __noinline__ void mend_rows(const Gradients& problem, const GradientRowPlan& plan) {
  Team team(plan.team);
  const int teams = plan.block / plan.team;
#pragma unroll 1
  for (Index turn = static_cast<Index>(blockIdx.x) * teams; turn < problem.groups;
       turn += static_cast<Index>(gridDim.x) * teams) {
    const Index row = min(turn + team.index(), problem.groups - 1);
    float found = 0;
#pragma unroll 1
    for (Index i = team.lane; i < problem.length && row == turn + team.index(); i += team.size) {
      const auto weight =
          static_cast<float>(problem.read(kWeight, row, i, 1) + problem.epilogue.offset);
      found += is_tiny_term(static_cast<float>(problem.read(kDy, row, i)), weight) ? 1 : 0;
    }
    const bool mends = team.sum(found) != 0;
    if (team.any(mends))
      differentiate_carefully<float>(problem, row, mends ? problem.length : 0, team.size, false);
  }
}

template <class T, int kPacks>
class RowWalker {
  static constexpr int kWidth = kPackWidth<T>;
  using Unit = Pack<T, kWidth>;
  using Columns = std::array<std::array<float, kWidth>, kPacks>;
  enum Stream : std::uint8_t { kOfX, kOfDy, kOfDsum };
  static constexpr unsigned kWarpBytes = kWarp * kPackBytes;
  /// Whether there are registers to keep x̂ and g in, from the sums until dx.
  static constexpr bool kKeepsTerms = kPacks * kWidth <= kGradientElements;

  struct Terms {
    std::array<float, kWidth> normalized;
    std::array<float, kWidth> g;
  };

 public:
  NORMKIT_DEVICE RowWalker(const Gradients& problem, const GradientRowPlan& plan)
      : problem_(problem),
        plan_(plan),
        team_(plan.team),
        length_(static_cast<int>(problem.length)) {}

  NORMKIT_DEVICE void run(float* block_sums) {
    walk();
    if (block_sums != nullptr) write_sums(block_sums, plan_.block / plan_.team);
    // Mending needs the registers that the sums have held until now.
    if (__syncthreads_or(has_suspect_row_) != 0) mend_rows(problem_, plan_);
  }

 private:
  NORMKIT_DEVICE void walk() {
    const int teams = plan_.block / plan_.team;
    const Index step = static_cast<Index>(gridDim.x) * teams;
    const Index first = static_cast<Index>(blockIdx.x) * teams;
    const auto warp_bytes = static_cast<unsigned>(plan_.streams * kPacks) * kWarpBytes;
    unsigned stage =
        pinned(static_cast<unsigned>(__cvta_generic_to_shared(dynamic_shared_memory())) +
               ((threadIdx.x / kWarp) * warp_bytes) + ((threadIdx.x % kWarp) * kPackBytes));
    static_assert(kGradientBuffers == 2);
    unsigned next_stage = stage + (warp_bytes * static_cast<unsigned>(plan_.block / kWarp));
    fetch(first + team_.index(), stage);
    load_weights();
#pragma unroll 1
    for (Index turn = first; turn < problem_.groups; turn += step) {
      const Index row = turn + team_.index();
      fetch(row + step, next_stage);
      await_copy_groups<1>();
      // Spare teams stay for the shuffles, with nothing to read or write.
      run_row(row, stage, row < problem_.groups ? length_ : 0);
      std::swap(stage, next_stage);
    }
  }

  [[nodiscard]] NORMKIT_DEVICE int column(int pack) const {
    return ((pack * team_.size) + team_.lane) * kWidth;
  }

  /// A stage is the shared address of the thread's first pack. The others lie at constant
  /// distances.
  [[nodiscard]] static NORMKIT_DEVICE T* slot(unsigned stage, Stream stream, int pack) {
    return static_cast<T*>(
        __cvta_shared_to_generic(stage + (((stream * kPacks) + pack) * kWarpBytes)));
  }

  NORMKIT_DEVICE void fetch(Index row, unsigned stage) const {
    const auto copy = [&](int role, Stream stream) {
      const T* const from = pinned(group_start<T>(problem_, role, row));
#pragma unroll
      for (int pack = 0; pack < kPacks; ++pack) {
        if (column(pack) < length_)
          start_copy<kPackBytes>(slot(stage, stream, pack),
                                 from + static_cast<unsigned>(column(pack)));
      }
    };
    if (row < problem_.groups) {
      copy(kX, kOfX);
      if (plan_.has_uniform_dy) {
        const auto dy = filled_with<kWidth>(widen(*group_start<T>(problem_, kDy, row)));
#pragma unroll
        for (int pack = 0; pack < kPacks; ++pack)
          Unit::of(dy.data()).store(slot(stage, kOfDy, pack));
      } else {
        copy(plan_.dy_role, kOfDy);
      }
      if (plan_.streams > kOfDsum) copy(kDsum, kOfDsum);
    }
    end_copy_group();
  }

  NORMKIT_DEVICE void load_weights() {
    const auto [data, dtype] = problem_.operands[kWeight];
    const Index stride = problem_.reduced()[0].stride[kWeight];
    const auto [head, tail] = problem_.epilogue.offset_as<float>();
    const auto load = [&]<class W>(const W* weights) {
      for_each_element([&](int pack, int i) {
        weights_[pack][i] = widen(weights[min(column(pack) + i, length_ - 1) * stride]);
      });
    };
    for_each_element([&](int pack, int i) { weights_[pack][i] = 1; });
    if (data != nullptr && dtype == DType::float32) load(static_cast<const float*>(data));
    if (data != nullptr && dtype != DType::float32) load(static_cast<const T*>(data));
    for_each_element(
        [&](int pack, int i) { weights_[pack][i] = (weights_[pack][i] + head) + tail; });
  }

  template <class Visit>
  static NORMKIT_DEVICE void for_each_element(const Visit& visit) {
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) visit(pack, i);
    }
  }

  template <class Visit>
  NORMKIT_DEVICE void for_each_pack(int length, const Visit& visit) const {
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
      if (column(pack) < length) visit(pack);
    }
  }

  NORMKIT_DEVICE Summary<float> summarize(unsigned stage, int length) {
    Summary<float> summary;
#pragma unroll 1
    for (int pass = 0;; ++pass) {
      const Sums<float> sums = with_statistic(problem_.rule.statistic, [&](auto statistic) {
        Sums<float> own;
        for_each_pack(length, [&](int pack) {
          own = own + sum_pack<statistic()>(Unit::load(slot(stage, kOfX, pack)), summary);
        });
        return sum_across<statistic()>(team_, own);
      });
      if (!team_.any(refine(summary, sums, inverse_length_, problem_.rule, pass) && length > 0))
        return summary;
    }
  }

  NORMKIT_DEVICE Terms terms_of(const Coefficients<float>& own, unsigned stage, int pack) const {
    const Unit x = Unit::load(slot(stage, kOfX, pack));
    const Unit dy = Unit::load(slot(stage, kOfDy, pack));
    Terms terms;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      terms.normalized[i] = fma(fma(x[i], own.scale, -own.pivot), own.gain, own.shift);
      terms.g[i] = dy[i] * weights_[pack][i];
    }
    return terms;
  }

  NORMKIT_DEVICE void run_row(Index row, unsigned stage, int length) {
    Coefficients<float> own = start(summarize(stage, length), problem_.rule);
    std::array<Terms, kPacks> kept;
    GradientSums<float> sums;
    for_each_pack(length, [&](int pack) {
      const Unit dy = Unit::load(slot(stage, kOfDy, pack));
      const auto& [normalized, g] = kept[pack] = terms_of(own, stage, pack);
      GradientSums<float> of_pack;
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        of_pack = {of_pack.plain + g[i], fmaf(g[i], normalized[i], of_pack.weighted)};
        if constexpr (kPacks * kWidth < 2 * kGradientElements) dbias_[pack][i] += dy[i];
        dweight_[pack][i] = fma(dy[i], normalized[i], dweight_[pack][i]);
      }
      sums = sums + of_pack;
    });
    if (!problem_.has(kDx)) return;

    finish_coefficients(problem_.rule, team_.sum(sums), inverse_length_, own);
    T* const dx = pinned(group_start<T>(problem_, kDx, length > 0 ? row : 0));
    const bool signs = problem_.rule.statistic == Statistic::l1_norm;
    for_each_pack(length, [&](int pack) {
      auto [values, g] = kKeepsTerms ? kept[pack] : terms_of(own, stage, pack);
      if (signs) {
        const Unit x = Unit::load(slot(stage, kOfX, pack));
#pragma unroll
        for (int i = 0; i < kWidth; ++i) values[i] = sign_of(x[i]);
      }
#pragma unroll
      for (int i = 0; i < kWidth; ++i)
        values[i] = fma(values[i], -own.b, g[i] - own.a) * own.gain * own.scale;
      if (plan_.streams > kOfDsum) {
        const Unit dsum = Unit::load(slot(stage, kOfDsum, pack));
#pragma unroll
        for (int i = 0; i < kWidth; ++i) values[i] += dsum[i];
      }
      Unit::of(values.data()).store(dx + static_cast<unsigned>(column(pack)));
    });
    if (has_tiny_sums(own)) [[unlikely]] {
      // Most such rows are padding, with a dy of zeros.
      for_each_pack(length, [&](int pack) {
        has_suspect_row_ |= least_magnitude(std::array{Unit::load(slot(stage, kOfDy, pack))}) != 0;
      });
    }
  }

  /// Through shared memory, a pack of columns at a time, which adds up the teams and lets
  /// neighbouring threads write neighbouring sums.
  NORMKIT_DEVICE void write_sums(float* block_sums, int teams) const {
    auto* const shared = reinterpret_cast<GradientSums<float>*>(dynamic_shared_memory());
    const int columns = team_.size * kWidth;
    // One more than a thread's sums, so that threads write to different banks.
    constexpr int kPitch = kWidth + 1;
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kWidth; ++i)
        shared[(threadIdx.x * kPitch) + i] = {dbias_[pack][i], dweight_[pack][i]};
      __syncthreads();
#pragma unroll 1
      for (int own = static_cast<int>(threadIdx.x); own < min(columns, length_ - (pack * columns));
           own += plan_.block) {
        CompensatedSum<float> plain;
        CompensatedSum<float> weighted;
#pragma unroll 1
        for (int team = 0; team < teams; ++team) {
          const GradientSums<float> sums =
              shared[(((team * team_.size) + (own / kWidth)) * kPitch) + (own % kWidth)];
          plain.add(sums.plain);
          weighted.add(sums.weighted);
        }
        float* const to =
            block_sums + (static_cast<Index>(blockIdx.x) * length_) + (pack * columns) + own;
        if (problem_.has(kDbias)) to[0] = plain.total;
        to[problem_.has(kDbias) ? static_cast<Index>(gridDim.x) * length_ : 0] = weighted.total;
      }
    }
  }

  const Gradients& problem_;
  const GradientRowPlan& plan_;
  Team team_;
  int length_;
  float inverse_length_ = 1 / static_cast<float>(length_);
  bool has_suspect_row_ = false;
  Columns weights_;
  Columns dweight_{};
  Columns dbias_{};
};

template <class T, int kPacks>
__global__ void __launch_bounds__(kMaxGradientTeam, 1)
    gradient_rows(const __grid_constant__ GradientRowPlan plan, float* const block_sums,
                  const __grid_constant__ Gradients problem) {
  await_earlier_kernels();
  RowWalker<T, kPacks>(problem, plan).run(block_sums);
}

}  // namespace

void launch_gradient_rows(const Gradients& problem, const GradientRowPlan& plan, float* sums,
                          const Queue& queue) {
  with_float_type(problem.dtype(), [&]<class T>(T) {
    if constexpr (!std::is_same_v<T, double>) {
      constexpr int kFew = kGradientElements / kPackWidth<T>;
      auto kernel =
          plan.packs_per_thread == kFew ? gradient_rows<T, kFew> : gradient_rows<T, kFew * 3 / 2>;
      if constexpr (sizeof(T) == 2) {
        if (plan.packs_per_thread == 2 * kFew) kernel = gradient_rows<T, 2 * kFew>;
      }
      launch(kernel,
             {.blocks = plan.blocks,
              .threads = plan.block,
              .shared_bytes = plan.shared_bytes,
              .shared_limit = shared_limit(queue.device)},
             queue, plan, sums, problem);
    }
  });
}

}  // namespace normkit::cuda
