// The last step of a backward pass: adds up, in float64, the outputs that are sums. Some threads of
// a block share each element of an output, and neighbouring threads have neighbouring elements.
#include "cuda/kernels/neighbours.cuh"

namespace normkit::cuda {
namespace {

/// Member 0 gets its team's sum. A team's members lie `spacing` threads apart.
NORMKIT_DEVICE double sum_members(double own, int member, int members, int spacing) {
  __shared__ double shared[kSumBlock];  // NOLINT(*-avoid-c-arrays)
#pragma unroll 1
  for (int half = members / 2; half > 0; half /= 2) {
    // A member writes only once, after its last read, and only one other reads that.
    if (member >= half && member < 2 * half) shared[threadIdx.x] = own;
    __syncthreads();
    if (member < half) own += shared[threadIdx.x + (half * spacing)];
  }
  return own;
}

/// What a cell's Σdz and Σdz·x̂ give to an output, but for `slope_of_operand`.
template <class C>
NORMKIT_DEVICE double term_of_cell(const Gradients& problem, int role, Index group, Index element,
                                   double plain, double weighted) {
  const CarefulGroup<C, Gradients> cell(problem, group);
  if (role == kDyShift) return plain;
  if (role == kDyScale)
    return (cell.weight(element) * weighted) + (cell.read(kBias, element) * plain);
  return (role == kDweight ? weighted : plain) * cell.operand(kYScale, element);
}

NORMKIT_DEVICE bool has_marks(const std::uint8_t* marks, Index begin, Index end, int lane,
                              int lanes) {
  bool found = false;
#pragma unroll 4
  for (Index i = begin + lane; i < end; i += lanes) found |= marks[i] != 0;
  return found;
}

/// Does again those of some groups whose tile has a mark.
template <class C>
__device__ __noinline__ void mend_groups(const Gradients& problem, const SumPlan& plan,
                                         const std::uint8_t* marks, Index begin, Index end) {
  const Team team(problem.length > kSumBlock ? kSumBlock : kWarp);
#pragma unroll 1
  for (Index group = begin + team.index(); group < end; group += kSumBlock / team.size) {
    const Index first = quick_divide(group, plan.groups_of_tile) * plan.marks_of_tile;
    // From the elements, the other blocks write even the operands' gradients that are no sums.
    if (team.has_any(has_marks(marks, first, first + plan.marks_of_tile, team.lane, team.size)))
      differentiate_carefully<C>(problem, group, problem.length, team.size, false, nullptr,
                                 plan.source == SumPlan::Source::elements ? kDx : kDyShift);
  }
}

/// Takes a share of the groups.
template <class C>
NORMKIT_DEVICE void mend_marked(const Gradients& problem, const SumPlan& plan,
                                const std::uint8_t* marks, Index block) {
  const Index begin = block * plan.mended_groups;
  const Index end = min(begin + plan.mended_groups, problem.groups);
  const Index first_mark = quick_divide(begin, plan.groups_of_tile) * plan.marks_of_tile;
  const Index end_mark = (quick_divide(end - 1, plan.groups_of_tile) + 1) * plan.marks_of_tile;
  await_earlier_kernels();
  if (__syncthreads_or(has_marks(marks, first_mark, end_mark, static_cast<int>(threadIdx.x),
                                 kSumBlock)) != 0) [[unlikely]]
    mend_groups<C>(problem, plan, marks, begin, end);
}

/// The kernel's instructions and constants are cold by now, and each line of them costs a trip to
/// memory. So the commonest sums have a short way of their own.
__global__ void __launch_bounds__(kSumBlock, 2)
    add_up_plainly(const float* const source, const std::uint8_t* const marks,
                   const __grid_constant__ SumPlan plan,
                   const __grid_constant__ Gradients problem) {
  constexpr int kBatch = 9;
  __shared__ double of_member[kSumBlock];  // NOLINT(*-avoid-c-arrays)
  const PlainSums& sums = plan.plain;
  auto block = static_cast<int>(blockIdx.x);
  if (block >= sums.blocks) return mend_marked<float>(problem, plan, marks, block - sums.blocks);
  const bool is_second = block >= sums.blocks_of_output;
  const PlainSums::Output output = is_second ? sums.outputs[1] : sums.outputs[0];
  block -= is_second ? sums.blocks_of_output : 0;
  const auto thread = static_cast<int>(threadIdx.x);
  const int lanes = 1 << sums.lane_bits;
  const int members = kSumBlock >> sums.lane_bits;
  const int own = (block * lanes) + (thread & (lanes - 1));
  const int parts = own < sums.count ? sums.parts : 0;
  const float* const first = source + output.first + (own * sums.stride);

  await_earlier_kernels();
  double total = 0;
#pragma unroll 1
  for (int start = thread >> sums.lane_bits; start < parts; start += kBatch * members) {
    std::array<float, kBatch> terms{};
#pragma unroll
    for (int k = 0; k < kBatch; ++k) {
      if (const int i = start + (k * members); i < parts) terms[k] = first[i * sums.part_stride];
    }
#pragma unroll
    for (const float term : terms) total += term;
  }
  if (members > 1) {
#pragma unroll 1
    for (int distance = lanes; distance < kWarp; distance *= 2) total += exchange(total, distance);
    of_member[thread] = total;
    __syncthreads();
    if (thread >= lanes) return;
#pragma unroll 4
    for (int i = thread + max(lanes, kWarp); i < kSumBlock; i += max(lanes, kWarp))
      total += of_member[i];
  }
  if (own < sums.count) write_float(output.data, sums.dtype, Index{own} * output.stride, total);
}

template <class C>
__device__ __noinline__ double term_at(const Gradients& problem, const SumPlan& plan, int role,
                                       const void* source,
                                       const std::array<Index, SummedOutput::kTracks> at) {
  using enum SummedOutput::Track;
  if (plan.source == SumPlan::Source::elements) {
    const auto& known = static_cast<const WideCoefficients<C>*>(source)[at[kGroup]];
    return static_cast<double>(
        CarefulGradients<C>(problem, at[kGroup], known).term(role, at[kElement]));
  }
  const C* const sums = static_cast<const C*>(source) + at[kEntry];
  return plan.source == SumPlan::Source::partials
             ? sums[0]
             : term_of_cell<C>(problem, role, at[kGroup], at[kElement], sums[0], sums[1]);
}

template <class C>
__global__ void __launch_bounds__(kSumBlock, 2)
    add_up(const void* const source, const std::uint8_t* const marks,
           const __grid_constant__ SumPlan plan, const __grid_constant__ Gradients problem) {
  using enum SummedOutput::Track;
  int number = 0;
  Index block = blockIdx.x;
#pragma unroll 1
  for (; number < plan.count && block >= plan.outputs[number].blocks(); ++number)
    block -= plan.outputs[number].blocks();
  if (number == plan.count) return mend_marked<C>(problem, plan, marks, block);
  const SummedOutput& output = plan.outputs[number];
  const int teams = kSumBlock >> log2_of(output.members);
  const auto thread = static_cast<int>(threadIdx.x);
  const int member =
      output.has_adjacent_members ? thread & (output.members - 1) : thread >> log2_of(teams);
  const Index own =
      (block * teams) +
      (output.has_adjacent_members ? thread >> log2_of(output.members) : thread & (teams - 1));
  const Index length = own < output.groups ? output.length : 0;
  std::array<Index, kTracks> first = output.kept().offsets(own < output.groups ? own : 0);
  first[kEntry] += output.first;
  const auto place = [&](Index i) {
    std::array<Index, kTracks> at = output.reduced().offsets(i);
#pragma unroll
    for (int track = 0; track < kTracks; ++track) at[track] += first[track];
    return at;
  };

  await_earlier_kernels();
  CompensatedSum<double> sum;
  // All of a batch's loads are in flight at once.
  const auto add_in_batches = [&](auto batch, const auto& term) {
#pragma unroll 1
    for (Index start = member; start < length; start += batch() * output.members) {
      std::array<decltype(term(0)), batch()> terms{};
#pragma unroll
      for (int k = 0; k < batch(); ++k) {
        if (const Index i = start + (k * output.members); i < length) terms[k] = term(i);
      }
      double of_batch = 0;
#pragma unroll
      for (const auto value : terms) of_batch += value;
      sum.add(of_batch);
    }
  };
  const bool is_plain = !problem.has_neighbours && !problem.epilogue.has_activation() &&
                        problem.rule.statistic != Statistic::given;
  if (plan.source == SumPlan::Source::partials && output.reduced_rank == 1) {
    add_in_batches(std::integral_constant<int, 9>(), [&](Index i) {
      return static_cast<const C*>(
          source)[first[kEntry] + (i * output.reduced()[0].stride[kEntry])];
    });
  } else if (plan.source == SumPlan::Source::elements && is_plain && std::is_same_v<C, float>) {
    add_in_batches(std::integral_constant<int, 4>(), [&](Index i) {
      const auto at = [&](int track) { return first[track] + output.reduced().offset(track, i); };
      const auto read = [&](int role, int track) {
        return read_float<double>(problem.operands[role].data, problem.operands[role].dtype,
                                  at(track));
      };
      if (output.role == kDbias) return read(kDy, kOfDy);
      const WideFrame<float>& frame =
          static_cast<const WideCoefficients<float>*>(source)[at(kGroup)].frame;
      return read(kDy, kOfDy) * fma(read(kX, kOfX) - frame.pivot, frame.rstd, frame.shift);
    });
  } else {
    add_in_batches(std::integral_constant<int, 1>(), [&](Index i) {
      return term_at<C>(problem, plan, output.role, source, place(i));
    });
  }
  const double total =
      sum_members(sum.total, member, output.members, output.has_adjacent_members ? 1 : teams);
  if (own >= output.groups || member != 0) return;
  const auto [data, dtype] = output.operands[kOutput];
  write_float(data, dtype, first[kOutput],
              length == 0 ? 0
                          : total * slope_of_operand<C>(problem, output.role, first[kGroup],
                                                        first[kElement]));
}

}  // namespace

void launch_sums(const Gradients& problem, const SumPlan& plan, const void* source,
                 const std::uint8_t* marks, const Queue& queue) {
  Index blocks = plan.mending_blocks;
  if (plan.plain.blocks != 0 || (plan.count == 0 && problem.dtype() != DType::float64))
    return launch(add_up_plainly, {blocks + plan.plain.blocks, kSumBlock}, queue,
                  static_cast<const float*>(source), marks, plan, problem);
  for (const SummedOutput& output : std::span(plan.outputs).first(plan.count))
    blocks += output.blocks();
  launch(problem.dtype() == DType::float64 ? add_up<double> : add_up<float>, {blocks, kSumBlock},
         queue, source, marks, plan, problem);
}

}  // namespace normkit::cuda
