// With given statistics a norm is a stream. A block asks for its packs of x, and works out the
// coefficients of their channels while those are on their way.
#include "cuda/kernels/neighbours.cuh"

namespace normkit::cuda {
namespace {

/// A gain of NaN sends the channel to the careful path. Folding the weight into the gain would send
/// dead channels there too, whose weights are tiny.
struct alignas(kPackBytes) Channel {
  float mean;
  float gain;
  float weight;
  float bias;
};

NORMKIT_DEVICE Channel find_channel(const Fused& problem, Index channel) {
  constexpr std::array kRoles = {kMean, kVariance, kWeight, kBias};
  std::array<PendingNumber, kRoles.size()> pending;
#pragma unroll
  for (std::size_t i = 0; i < kRoles.size(); ++i) {
    if (problem.has(kRoles[i]))
      pending[i] = {problem.operands[kRoles[i]], channel * problem.axes[0].stride[kRoles[i]]};
  }
  const auto value = [&](int i, auto absent) {
    return pending[i].value(problem.operands[kRoles[i]], absent);
  };
  Transform<float> own;
  const bool is_plain = find_plain_transform(
      problem.rule, normkit::given_summary<float>(value(0, 0.0), value(1, 0.0)), own);
  return {own.pivot, is_plain ? own.gain : std::numeric_limits<float>::quiet_NaN(), value(2, 1.0F),
          value(3, -0.0F)};
}

NORMKIT_DEVICE float apply(const Channel& channel, float x) {
  return fmaf((x - channel.mean) * channel.gain, channel.weight, channel.bias);
}

/// The packs that have a bit in `left`; pack k starts at x's first + k · step. An ordinary element
/// keeps the bits that it has in an ordinary pack.
template <class T>
__device__ __noinline__ void store_rare(const Fused& problem, const GivenPlan& plan, unsigned left,
                                        Index first, Index step) {
  constexpr int kWidth = kPackWidth<T>;
#pragma unroll 1
  for (int j = 0; j < kMaxGivenPacks * kWidth; ++j) {
    if (((left >> (j / kWidth)) & 1U) == 0) continue;
    const Index i = first + (j / kWidth * step) + (j % kWidth);
    const Index plane = i / plan.plane.divisor;
    const Index sample = plane / plan.channels;
    const Index channel = plane - (sample * plan.channels);
    const auto at = [&](int role) { return static_cast<T*>(problem.operands[role].data) + i; };
    std::array z = {apply(find_channel(problem, channel), widen(*at(kX)))};
    if (problem.has(kYShift)) z[0] += widen(*at(kYShift));
    if (fabsf(z[0]) <= std::numeric_limits<float>::max()) {
      activate_quickly<true>(problem.epilogue, z);
      *at(kY) = narrow<T>(z[0]);
    } else {
      store_carefully<float>(problem, channel, i + ((sample - plane) * plan.plane.divisor), {});
    }
  }
}

/// A thread's packs: `count` of them, `step` packs apart.
template <class T, bool kHasShift>
class Stream {
 public:
  static constexpr int kWidth = kPackWidth<T>;
  using Unit = Pack<T, kWidth>;

  NORMKIT_DEVICE Stream(const Fused& problem, Index first, Index step, int count)
      : problem_(problem), first_(first * kWidth), step_(step * kWidth), count_(count) {
    await_earlier_kernels();
    for_each_pack([&](int k) { x_[k] = Unit::load_once(pack_of(kX, k)); });
    if (kHasShift) for_each_pack([&](int k) { shifts_[k] = Unit::load_once(pack_of(kYShift, k)); });
  }

  /// `normalize(k, values)` takes pack k from x to z.
  template <class Normalize>
  NORMKIT_DEVICE void store(const GivenPlan& plan, const Normalize& normalize) const {
    unsigned left = 0;
    for_each_pack([&](int k) {
      typename Unit::Values z = x_[k].values();
      normalize(k, z);
      if (kHasShift) {
#pragma unroll
        for (int j = 0; j < kWidth; ++j) z[j] += shifts_[k][j];
      }
      float total = 0;
#pragma unroll
      for (const float value : z) total += fabsf(value);
      activate_quickly<true>(problem_.epilogue, z);
      if (total <= std::numeric_limits<float>::max()) [[likely]] {
        Unit::of(z.data()).store_whole(pack_of(kY, k));
      } else {
        left |= 1U << k;
      }
    });
    if (left != 0) store_rare<T>(problem_, plan, left, first_, step_);
  }

 private:
  template <class Visit>
  NORMKIT_DEVICE void for_each_pack(const Visit& visit) const {
#pragma unroll
    for (int k = 0; k < kMaxGivenPacks; ++k) {
      if (k < count_) visit(k);
    }
  }

  [[nodiscard]] NORMKIT_DEVICE T* pack_of(int role, int k) const {
    return static_cast<T*>(problem_.operands[role].data) + first_ + (k * step_);
  }

  const Fused& problem_;
  Index first_;
  Index step_;
  int count_;
  std::array<Unit, kMaxGivenPacks> x_{};
  std::array<Unit, kMaxGivenPacks> shifts_{};
};

NORMKIT_DEVICE Channel* table() { return reinterpret_cast<Channel*>(dynamic_shared_memory()); }

/// A block takes a stretch of memory, and a pack lies in one plane or two.
template <class T, bool kHasShift>
__global__ void __launch_bounds__(kGivenBlock, blocks_that_fit(kGivenBlock, kHasShift ? 4 : 5))
    normalize_planes(const __grid_constant__ GivenPlan plan,
                     const __grid_constant__ Fused problem) {
  constexpr int kWidth = kPackWidth<T>;
  const auto thread = static_cast<int>(threadIdx.x);
  const int plane = plan.plane.divisor;
  const Index first = Index{blockIdx.x} * plan.packs_per_thread * kGivenBlock;
  const auto packs =
      static_cast<int>(min(plan.packs - first, Index{plan.packs_per_thread} * kGivenBlock));
  const Index first_plane = quick_divide(first * kWidth, plane);
  const auto skipped = static_cast<int>((first * kWidth) - (first_plane * plane));
  const Stream<T, kHasShift> stream(problem, first + thread, kGivenBlock,
                                    (packs - thread + kGivenBlock - 1) / kGivenBlock);
#pragma unroll 1
  for (int i = thread; i <= plan.plane.divide(skipped + (packs * kWidth) - 1); i += kGivenBlock) {
    const Index own = first_plane + i;
    table()[i] = find_channel(problem, own - (quick_divide(own, plan.channels) * plan.channels));
  }
  __syncthreads();
  stream.store(plan, [&](int k, auto& values) {
    const int element = skipped + ((thread + (k * kGivenBlock)) * kWidth);
    const int entry = plan.plane.divide(element);
    const Channel own = table()[entry];
    if (plane % kWidth == 0) {
#pragma unroll
      for (float& value : values) value = apply(own, value);
      return;
    }
    const int within = plane - (element - (entry * plane));
    const Channel next = table()[entry + (within < kWidth ? 1 : 0)];
#pragma unroll
    for (int j = 0; j < kWidth; ++j)
      values[j] = j < within ? apply(own, values[j]) : apply(next, values[j]);
  });
}

/// A block takes a strip of some lines, and a thread stays in the same channels.
template <class T, bool kHasShift>
__global__ void __launch_bounds__(kGivenBlock, kHasShift || sizeof(T) == 2 ? 3 : 4)
    normalize_lines(const __grid_constant__ GivenPlan plan, const __grid_constant__ Fused problem) {
  constexpr int kWidth = kPackWidth<T>;
  const auto thread = static_cast<int>(threadIdx.x);
  const int lanes = plan.lanes.divisor;
  const int member = plan.lanes.divide(thread);
  const int members = plan.lanes.divide(kGivenBlock);
  const int lane = thread - (member * lanes);
  const int slab = plan.strips.divide(static_cast<int>(blockIdx.x));
  const Index first_pack =
      Index{static_cast<int>(blockIdx.x) - (slab * plan.strips.divisor)} * lanes;
  const Index across = plan.channels / kWidth;
  const Index line = (Index{slab} * members * plan.packs_per_thread) + member;
  int count = 0;
#pragma unroll
  for (int k = 0; k < kMaxGivenPacks; ++k) count += line + (k * members) < plan.lines ? 1 : 0;
  const bool exists = member < members && first_pack + lane < across;
  const Stream<T, kHasShift> stream(problem, (line * across) + first_pack + lane, members * across,
                                    exists ? min(count, plan.packs_per_thread) : 0);
  // A gap after each pack's channels spreads the threads over the banks.
  if (const Index own = (first_pack * kWidth) + thread;
      thread < lanes * kWidth && own < plan.channels)
    table()[thread + (thread / kWidth)] = find_channel(problem, own);
  __syncthreads();
  std::array<Channel, kWidth> channels;
#pragma unroll
  for (int j = 0; j < kWidth; ++j) channels[j] = table()[(lane * (kWidth + 1)) + j];
  stream.store(plan, [&](int /*k*/, auto& values) {
#pragma unroll
    for (int j = 0; j < kWidth; ++j) values[j] = apply(channels[j], values[j]);
  });
}

}  // namespace

void launch_given(const Fused& problem, const GivenPlan& plan, const Queue& queue) {
  with_float_type(problem.dtype(), [&]<class T>(T) {
    if constexpr (!std::is_same_v<T, double>) {
      const bool has_lines = plan.plane.divisor == 1;
      launch(problem.has(kYShift)
                 ? (has_lines ? normalize_lines<T, true> : normalize_planes<T, true>)
                 : (has_lines ? normalize_lines<T, false> : normalize_planes<T, false>),
             plan.geometry, queue, plan, problem);
    }
  });
}

}  // namespace normkit::cuda
