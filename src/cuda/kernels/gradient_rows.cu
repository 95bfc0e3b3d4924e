// Plain rows, each read from memory once. A thread has the same columns in every row, so that their
// weights and their sums stay in its registers, and it waits for no copy but its own.
#include <utility>

#include "cuda/kernels/neighbours.cuh"

namespace normkit::cuda {
namespace {

/// Under a larger gain, g · x might lose to underflow what g · x̂ would keep.
constexpr float kMaxOrdinaryGain = 0x1p20F;

/// Rows are taken from the end, which the kernel that wrote dy has left in L2.
NORMKIT_DEVICE int from_end(const Gradients& problem, Index turn) {
  return static_cast<int>(problem.groups) - 1 - static_cast<int>(turn);
}

/// Does again those of a block's rows that have a term which underflow may have cost digits.
__device__ __noinline__ void mend_rows(const Gradients& problem, const GradientRowPlan& plan) {
  Team team(plan.team);
  const int teams = plan.block / plan.team;
#pragma unroll 1
  for (Index turn = static_cast<Index>(blockIdx.x) * teams; turn < problem.groups;
       turn += static_cast<Index>(gridDim.x) * teams) {
    const Index row = from_end(problem, min(turn + team.index(), problem.groups - 1));
    float found = 0;
#pragma unroll 1
    for (Index i = team.lane; i < problem.length && turn + team.index() < problem.groups;
         i += team.size) {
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
  using Stream = GradientRowPlan::Stream;
  static constexpr Stream kOfX = Stream::kOfX;
  static constexpr Stream kOfDy = Stream::kOfDy;
  static constexpr Stream kOfDsum = Stream::kOfDsum;
  static constexpr unsigned kWarpBytes = kWarp * kPackBytes;

  static constexpr bool kSumsBias = kPacks * kWidth < 2 * kGradientElements;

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
    const int step = static_cast<int>(gridDim.x) * teams;
    const int first = static_cast<int>(blockIdx.x) * teams;
    const auto warp_bytes = static_cast<unsigned>(plan_.streams * kPacks) * kWarpBytes;
    unsigned stage =
        pinned(static_cast<unsigned>(__cvta_generic_to_shared(dynamic_shared_memory())) +
               ((threadIdx.x / kWarp) * warp_bytes) + ((threadIdx.x % kWarp) * kPackBytes));
    static_assert(kGradientBuffers == 2);
    unsigned next_stage = stage + (warp_bytes * static_cast<unsigned>(plan_.block / kWarp));
    fetch(first + team_.index(), stage);
    load_weights();
#pragma unroll 1
    for (int turn = first; turn < rows(); turn += step) {
      const int row = turn + team_.index();
      fetch(row + step, next_stage);
      await_copy_groups<1>();
      // Spare teams stay for the shuffles, with nothing to read or write.
      const int length = row < rows() ? length_ : 0;
      const Statistic statistic = problem_.rule.statistic;
      const bool is_done = statistic == Statistic::l2_norm
                               ? run_ordinary_row<false>(row, stage, length)
                               : kSumsBias && statistic == Statistic::moments &&
                                     run_ordinary_row<true>(row, stage, length);
      if (!is_done) run_any_row(row, stage, length);
      std::swap(stage, next_stage);
    }
  }

  [[nodiscard]] NORMKIT_DEVICE int rows() const { return static_cast<int>(problem_.groups); }
  [[nodiscard]] NORMKIT_DEVICE KeptDigits::Digits digits_of(int turn) const {
    return plan_.digits.of(problem_, from_end(problem_, turn));
  }

  /// One of this thread's packs.
  [[nodiscard]] NORMKIT_DEVICE T* pack_of(std::byte* row, int pack) const {
    return reinterpret_cast<T*>(stepped(row, column(pack), sizeof(T)));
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

  NORMKIT_DEVICE void fetch(int row, unsigned stage) const {
    const KeptDigits::Digits digits = digits_of(row);
    const auto start = [&](Stream stream) { return start_of_row(plan_.tensors[stream], digits); };
    const auto copy = [&](Stream stream) {
      std::byte* const from = start(stream);
      for_each_pack(length_, [&](int pack) {
        start_copy<kPackBytes>(slot(stage, stream, pack), pack_of(from, pack));
      });
    };
    if (row < rows()) {
      copy(kOfX);
      if (plan_.has_uniform_dy) {
        const auto dy = filled_with<kWidth>(widen(*reinterpret_cast<const T*>(start(kOfDy))));
#pragma unroll
        for (int pack = 0; pack < kPacks; ++pack)
          Unit::of(dy.data()).store(slot(stage, kOfDy, pack));
      } else {
        copy(kOfDy);
      }
      if (plan_.streams > kOfDsum) copy(kOfDsum);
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

  /// Of x, and of g and g · x.
  struct JointSums {
    Sums<float> of_x;
    GradientSums<float> of_g;

    friend NORMKIT_DEVICE JointSums operator+(const JointSums& a, const JointSums& b) {
      return {a.of_x + b.of_x, a.of_g + b.of_g};
    }
  };

  /// A row that is centred and of a usual size has Σg·x̂ from Σg·x, and so needs only one exchange.
  /// For any other among the teams that keep in step, it does nothing and returns false.
  template <bool kCentres>
  NORMKIT_DEVICE bool run_ordinary_row(int row, unsigned stage, int length) {
    constexpr Statistic kStatistic = kCentres ? Statistic::moments : Statistic::l2_norm;
    JointSums sums;
    for_each_pack(length, [&](int pack) {
      const Unit x = Unit::load(slot(stage, kOfX, pack));
      const Unit dy = Unit::load(slot(stage, kOfDy, pack));
      JointSums own;
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        const float g = dy[i] * weights_[pack][i];
        add_term<kStatistic>(own.of_x, x[i]);
        own.of_g = {kCentres ? own.of_g.plain + g : 0, fmaf(g, x[i], own.of_g.weighted)};
      }
      sums = sums + own;
    });
    if constexpr (kCentres) {
      sums = team_.sum(sums);
    } else {
      const GradientSums<float> both =
          team_.sum(GradientSums<float>{sums.of_x.sum_of_squares, sums.of_g.weighted});
      sums = {{0, both.plain}, {0, both.weighted}};
    }
    Rule rule = problem_.rule;
    rule.statistic = kStatistic;
    if (kCentres || rule.divisor != Divisor::norm) rule.divisor = Divisor::eps_under_root;
    Summary<float> summary;
    Coefficients<float> own = {{}, 0, 1};
    const bool is_ordinary = !refine(summary, sums.of_x, inverse_length_, rule, 0) &&
                             start_plainly(summary, rule, own) && own.gain < kMaxOrdinaryGain &&
                             isfinite(sums.of_g.weighted);
    if (team_.any(!is_ordinary && length > 0)) return false;

    sums.of_g.weighted = fmaf(sums.of_g.weighted, own.gain, sums.of_g.plain * own.shift);
    finish_coefficients(rule, sums.of_g, inverse_length_, own);
    store_row(row, stage, length, own, [&](int pack) {
      const Unit x = Unit::load(slot(stage, kOfX, pack));
      const Unit dy = Unit::load(slot(stage, kOfDy, pack));
      std::array<float, kWidth> dx;
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        const float normalized = kCentres ? fmaf(x[i], own.gain, own.shift) : x[i] * own.gain;
        add_to_parameters(pack, i, dy[i], normalized, kCentres);
        dx[i] = fmaf(normalized, -own.b, fmaf(dy[i], weights_[pack][i], -own.a)) * own.gain;
      }
      return dx;
    });
    return true;
  }

  NORMKIT_DEVICE void run_any_row(int row, unsigned stage, int length) {
    Coefficients<float> own = start(summarize(stage, length), problem_.rule);
    GradientSums<float> sums;
    for_each_pack(length, [&](int pack) {
      const Unit dy = Unit::load(slot(stage, kOfDy, pack));
      const auto [normalized, g] = terms_of(own, stage, pack);
      GradientSums<float> of_pack;
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        of_pack = {of_pack.plain + g[i], fmaf(g[i], normalized[i], of_pack.weighted)};
        add_to_parameters(pack, i, dy[i], normalized[i], kSumsBias);
      }
      sums = sums + of_pack;
    });
    finish_coefficients(problem_.rule, team_.sum(sums), inverse_length_, own);
    store_row(row, stage, length, own, [&](int pack) {
      auto [values, g] = terms_of(own, stage, pack);
      if (problem_.rule.statistic == Statistic::l1_norm) {
        const Unit x = Unit::load(slot(stage, kOfX, pack));
#pragma unroll
        for (int i = 0; i < kWidth; ++i) values[i] = sign_of(x[i]);
      }
#pragma unroll
      for (int i = 0; i < kWidth; ++i)
        values[i] = fma(values[i], -own.b, g[i] - own.a) * own.gain * own.scale;
      return values;
    });
  }

  NORMKIT_DEVICE void add_to_parameters(int pack, int i, float dy, float normalized,
                                        bool has_bias) {
    if (has_bias) dbias_[pack][i] += dy;
    dweight_[pack][i] = fmaf(dy, normalized, dweight_[pack][i]);
  }

  /// `gradient_of(pack)` gives dx but for dsum, and is called even if there is no dx.
  template <class GradientOf>
  NORMKIT_DEVICE void store_row(int row, unsigned stage, int length, const Coefficients<float>& own,
                                const GradientOf& gradient_of) {
    std::byte* const dx = start_of_row(plan_.tensors[Stream::kOfDx], digits_of(row));
    for_each_pack(length, [&](int pack) {
      std::array<float, kWidth> values = gradient_of(pack);
      if (plan_.streams > kOfDsum) {
        const Unit dsum = Unit::load(slot(stage, kOfDsum, pack));
#pragma unroll
        for (int i = 0; i < kWidth; ++i) values[i] += dsum[i];
      }
      if (problem_.has(kDx)) Unit::of(values.data()).store(pack_of(dx, pack));
    });
    if (has_tiny_sums(own) && problem_.has(kDx)) [[unlikely]] {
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
      launch(kernel, {plan.blocks, plan.block, plan.shared_bytes}, queue, plan, sums, problem);
    }
  });
}

}  // namespace normkit::cuda
