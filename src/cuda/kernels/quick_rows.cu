// The rows of a served model: aligned, evenly spaced, and with parameters of x's own type. They are
// so few that a kernel's time is that of its instructions, so this one asks nothing that the host
// could answer. A row stays in registers, and has the bits that the other kernels give it.
#include "cuda/kernels/epilogue.cuh"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/statistic.cuh"

namespace normkit::cuda {
namespace {

/// A thread's elements of a row, from memory, so that the work on a rare one needs no registers
/// beside the packs'.
template <class T>
__device__ __noinline__ void store_rare(const Problem& problem, int row, int begin, int end,
                                        const Summary<float> summary) {
  apply_elements<kPackWidth<T>, Affine::any>(problem, row, finish(problem, row, summary, false),
                                             group_start<T>(problem, kX, row), 0, begin, end,
                                             kWarp * kPackWidth<T>, false);
}

/// A warp has neighbouring packs, and a thread every 32nd of them.
template <class T, int kPacks, bool kCentres>
class QuickRow {
  static constexpr int kWidth = kPackWidth<T>;
  static constexpr int kStep = kWarp * kWidth;
  using Unit = Pack<T, kWidth>;
  using Total = std::conditional_t<kCentres, Sums<float>, float>;
  static constexpr Statistic kStatistic = kCentres ? Statistic::moments : Statistic::l2_norm;
  /// The packs whose parameters are in registers together.
  static constexpr int kAhead = std::min(kPacks, 4);
  /// A thread with few packs is quicker if it interleaves them than if it skips those it lacks.
  static constexpr bool kSkips = kPacks > 2;

 public:
  NORMKIT_DEVICE QuickRow(const QuickRowPlan& plan, const Problem& problem)
      : plan_(plan),
        problem_(problem),
        row_(static_cast<int>((blockIdx.x * blockDim.y) + threadIdx.y)),
        first_((((lane() & -kWarp) * kPacks) + (lane() % kWarp)) * kWidth),
        left_(plan.length - first_) {}

  NORMKIT_DEVICE void run() {
    if (row_ >= plan_.rows) return;
    const T* const x = pinned(start_of(plan_.x));
    T* const y = pinned(start_of(plan_.y));
    weight_ = pinned(static_cast<const T*>(plan_.weight) + first_);
    if constexpr (kCentres) bias_ = pinned(static_cast<const T*>(plan_.bias) + first_);
    if (row_ < plan_.prefetched_rows) prefetch_row();
    await_earlier_kernels();
    load(x);
    const float least = !kCentres && plan_.rule.guards_underflow ? least_magnitude(x_) : 0;
    Rule rule = plan_.rule;
    rule.statistic = kStatistic;
    if (kCentres || rule.divisor != Divisor::norm) rule.divisor = Divisor::eps_under_root;

    Summary<float> summary;
    const auto is_unsettled = [&](auto is_framed, int pass) {
      return refine(summary, sum<is_framed()>(summary, pass), plan_.inverse_length, rule, pass);
    };
    if (is_unsettled(std::false_type(), 0)) [[unlikely]] {
#pragma unroll 1
      for (int pass = 1; is_unsettled(std::true_type(), pass);) ++pass;
    }
    Transform<float> transform;
    if (find_plain_transform(rule, summary, transform) &&
        (kCentres || !has_underflowed(least, transform, std::numeric_limits<float>::max())))
        [[likely]]
      return store(y, transform);
    store_rare<T>(problem_, row_, first_, first_ + min(left_, kPacks * kStep), summary);
  }

 private:
  static NORMKIT_DEVICE int lane() { return static_cast<int>(threadIdx.x); }
  [[nodiscard]] NORMKIT_DEVICE bool has(int k) const { return k * kStep < left_; }

  template <class Visit>
  NORMKIT_DEVICE void for_each_pack(const Visit& visit) const {
#pragma unroll
    for (int k = 0; k < kPacks; ++k) {
      if (has(k)) visit(k);
    }
  }

  [[nodiscard]] NORMKIT_DEVICE T* start_of(const QuickRowPlan::Rows& rows) const {
    return static_cast<T*>(rows.first) + (Index{row_} * rows.stride) + first_;
  }

  /// A thread asks for one line.
  NORMKIT_DEVICE void prefetch_row() const {
    const int own = lane() * static_cast<int>(kLineBytes / sizeof(T));
    if (own >= plan_.length) return;
    prefetch(start_of(plan_.x) + (own - first_));
    if (plan_.residual.first != nullptr) prefetch(start_of(plan_.residual) + (own - first_));
    if (row_ == 0 && plan_.weight != nullptr) prefetch(weight_ + (own - first_));
    if (kCentres && row_ == 0 && plan_.bias != nullptr) prefetch(bias_ + (own - first_));
  }

  NORMKIT_DEVICE void load_parameters(int k) {
    if (k * kStep < (plan_.weight != nullptr ? left_ : 0))
      weights_[k % kAhead] = Unit::load(weight_ + (k * kStep));
    if (kCentres && k * kStep < (plan_.bias != nullptr ? left_ : 0))
      biases_[k % kAhead] = Unit::load(bias_ + (k * kStep));
  }

  NORMKIT_DEVICE void load(const T* x) {
    for_each_pack([&](int k) { x_[k] = Unit::load_once(x + (k * kStep)); });
    const auto ask_for_parameters = [&] {
      const auto absent = [](int operand) {
        return filled_with<kAhead>(
            Unit::of(filled_with<kWidth>(absent_value<float>(operand)).data()));
      };
      weights_ = absent(kWeight);
      biases_ = absent(kBias);
#pragma unroll
      for (int k = 0; k < kAhead; ++k) load_parameters(k);
    };
    if (kPacks == kAhead) ask_for_parameters();
    if (plan_.residual.first != nullptr) {
      const T* const residual = pinned(start_of(plan_.residual));
      T* const sum = pinned(start_of(plan_.sum));
      std::array<Unit, kPacks> terms{};
      for_each_pack([&](int k) { terms[k] = Unit::load_once(residual + (k * kStep)); });
#pragma unroll
      for (int k = 0; k < kPacks; ++k) x_[k] = prologue(x_[k], terms[k]);
      for_each_pack([&](int k) { x_[k].store(sum + (k * kStep)); });
    }
    if (kPacks != kAhead) ask_for_parameters();
  }

  template <bool kIsFramed>
  NORMKIT_DEVICE Sums<float> sum(const Summary<float>& frame, int pass) {
    std::array<Total, kPacks> of_pack{};
#pragma unroll
    for (int k = 0; k < kPacks; ++k) {
      if ((kSkips || kIsFramed) && !has(k)) continue;
      Sums<float> sums;
#pragma unroll
      for (int i = 0; i < kWidth; ++i)
        add_term<kStatistic>(sums, kIsFramed ? in_frame<kStatistic>(x_[k][i], frame) : x_[k][i]);
      if constexpr (kCentres) {
        of_pack[k] = sums;
      } else {
        of_pack[k] = sums.sum_of_squares;
      }
    }
    forget_widened();
    Total total = sum_stretches(of_pack, lane(), kWarp);
    if (blockDim.x > kWarp) {
      constexpr int kWarps = kMaxQuickTeam / kWarp;
      // Passes alternate between two arrays, so one barrier each is enough.
      // NOLINTNEXTLINE(*-avoid-c-arrays)
      __shared__ uint4 memory[2][kWarps * sizeof(Total) / sizeof(uint4)];
      auto* const of_warp = reinterpret_cast<Total*>(memory[pass % 2]);
      const bool is_spare = threadIdx.x < kWarps && threadIdx.x * kWarp >= blockDim.x;
      if (is_spare || threadIdx.x % kWarp == 0)
        of_warp[is_spare ? threadIdx.x : threadIdx.x / kWarp] = choose(is_spare, Total{}, total);
      __syncthreads();
      total = sum_of_eight<Total>(kWarps, [&](int warp) { return of_warp[warp]; });
    }
    if constexpr (kCentres) {
      return total;
    } else {
      return {0, total};
    }
  }

  /// The compiler would keep x as float32 from one use to the next, in twice the registers.
  NORMKIT_DEVICE void forget_widened() {
    if constexpr (Unit::kIsPaired && kSkips) {
#pragma unroll
      for (Unit& pack : x_) {
#pragma unroll
        for (std::uint32_t& word : pack.words) asm volatile("" : "+r"(word));
      }
    }
  }

  NORMKIT_DEVICE void store(T* to, const Transform<float>& transform) {
    const auto store_all = [&](const auto& shaped) {
#pragma unroll
      for (int k = 0; k < kPacks; ++k) {
        if (kSkips && !has(k)) return;
        typename Unit::Values y;
#pragma unroll
        for (int i = 0; i < kWidth; ++i) {
          const float weight = shaped(weights_[k % kAhead][i]);
          y[i] = kCentres ? fmaf(fmaf(x_[k][i] - transform.pivot, transform.gain, transform.shift),
                                 weight, biases_[k % kAhead][i])
                          : x_[k][i] * transform.gain * weight;
        }
        if (k + kAhead < kPacks) load_parameters(k + kAhead);
        const Unit results = Unit::of(y.data());
        if (has(k)) results.store(to + (k * kStep));
      }
    };
    if (kCentres || !plan_.has_offset) return store_all([](float weight) { return weight; });
    store_all([&](float weight) { return add_offset(weight, problem_.epilogue); });
  }

  const QuickRowPlan& plan_;
  const Problem& problem_;
  int row_;
  int first_;  ///< The thread's first element.
  int left_;   ///< From there to the row's end.
  const T* weight_;
  const T* bias_ = nullptr;
  std::array<Unit, kPacks> x_{};
  std::array<Unit, kAhead> weights_;
  std::array<Unit, kAhead> biases_;
};

template <class T, int kPacks, bool kCentres>
__global__ void __launch_bounds__(kMaxQuickTeam, kPacks == 2   ? 4
                                                 : kPacks == 4 ? 3
                                                               : 2)
    normalize_quick_rows(const __grid_constant__ QuickRowPlan plan,
                         const __grid_constant__ Problem problem) {
  QuickRow<T, kPacks, kCentres>(plan, problem).run();
}

template <class T, bool kCentres>
auto kernel_for(int packs) {
  return packs == 2   ? normalize_quick_rows<T, 2, kCentres>
         : packs == 4 ? normalize_quick_rows<T, 4, kCentres>
                      : normalize_quick_rows<T, 8, kCentres>;
}

}  // namespace

void launch_quick_rows(const Problem& problem, const QuickRowPlan& plan, const Queue& queue) {
  with_float_type(problem.operands[kX].dtype, [&]<class T>(T) {
    if constexpr (!std::is_same_v<T, double>) {
      launch(
          (plan.rule.centres() ? kernel_for<T, true> : kernel_for<T, false>)(plan.packs_per_thread),
          plan.geometry(), queue, plan, problem);
    }
  });
}

}  // namespace normkit::cuda
