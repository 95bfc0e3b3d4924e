// Finds the norms with given statistics that kernels/given.cu takes as a stream.
#include <algorithm>

#include "cuda/schedules.hpp"
#include "cuda/tuning.hpp"

namespace normkit::cuda {
namespace {

template <class Norm>
Index plane_of(const Norm& problem) {
  return problem.groups_are_interleaved() ? 1 : problem.reduced()[0].size;
}

template <class Norm>
bool has_streams(const Norm& problem) {
  const Operand& x = problem.operands[kX];
  const Index plane = plane_of(problem);
  const Index width = kPackBytes / problem.element_bytes(kX);
  const int outer = plane == 1 ? 0 : 1;
  if (problem.rule.statistic != Statistic::given || x.dtype == DType::float64 || !problem.has(kY) ||
      problem.has(kRstd) || !is_inline(problem.epilogue) || problem.epilogue.has_offset() ||
      problem.kept_rank != 1 || problem.reduced_rank > outer + 1 ||
      problem.groups * problem.length % width != 0 ||
      problem.groups * problem.length > kMaxDividend * width ||
      (plane == 1 ? problem.groups % width != 0 : plane < width || plane > kMaxDividend))
    return false;
  // This rule is `normalize`'s, whose rows must have the same bits at any address.
  if (problem.rule.infinite_variance_gives_nan && (plane > 1 || problem.length == 1) &&
      problem.reduced_rank == 1)
    return false;
  // The kernel has no place for what float32 can't hold of a mean.
  if (problem.operands[kMean].dtype == DType::float64) return false;
  const auto steps = [](const auto& axis, int role, Index stride) {
    return axis.size == 1 || axis.stride[role] == stride;
  };
  const auto is_stream = [&](int role) {
    if (role >= std::ssize(problem.operands) || !problem.has(role)) return true;
    const auto [data, dtype] = problem.operands[role];
    return dtype == x.dtype && reinterpret_cast<std::uintptr_t>(data) % kPackBytes == 0 &&
           steps(problem.kept()[0], role, plane) &&
           (plane == 1 || steps(problem.reduced()[0], role, 1)) &&
           (problem.reduced_rank == outer ||
            steps(problem.reduced()[outer], role, plane * problem.groups));
  };
  const auto is_of_channel = [&](int role) {
    return !problem.has(role) || (steps(problem.reduced()[0], role, 0) &&
                                  steps(problem.reduced()[problem.reduced_rank - 1], role, 0));
  };
  return std::ranges::all_of(std::array{kX, kY, kYShift}, is_stream) &&
         std::ranges::all_of(std::array{kWeight, kBias}, is_of_channel);
}

}  // namespace

bool suits_stream(const Problem& problem) { return has_streams(problem); }

bool suits_stream(const Fused& problem) {
  const Epilogue& shift = problem.neighbours.form(kYShift);
  return !problem.has(kYScale) && !shift.has_offset() && !shift.has_activation() &&
         has_streams(problem);
}

GivenPlan plan_given(const Fused& problem, const DeviceProperties& device) {
  const Index width = kPackBytes / problem.element_bytes(kX);
  const Index plane = plane_of(problem);
  const Index packs = problem.groups * problem.length / width;
  const Index each = std::clamp<Index>(
      ceil_div(packs, device.multiprocessors * kTuning.given_threads_per_multiprocessor), 1,
      kMaxGivenPacks);
  GivenPlan plan = {.packs = packs,
                    .channels = problem.groups,
                    .plane = Divider(plane),
                    .packs_per_thread = static_cast<int>(each),
                    .lanes = {},
                    .strips = {},
                    .lines = problem.length,
                    .geometry = {ceil_div(packs, each * kGivenBlock), kGivenBlock,
                                 ((each * kGivenBlock * width / plane) + 2) * kPackBytes}};
  if (plane > 1) return plan;
  // Strips are about equally wide, and end on whole sectors.
  const Index across = problem.groups / width;
  const Index strips = ceil_div(across, kTuning.given_lanes);
  const Index lanes = strips == 1 ? across : round_up<Index>(ceil_div(across, strips), 2);
  plan.lanes = Divider(lanes);
  plan.strips = Divider(ceil_div(across, lanes));
  plan.geometry.blocks = plan.strips.divisor * ceil_div(plan.lines, kGivenBlock / lanes * each);
  plan.geometry.shared_bytes = lanes * (width + 1) * kPackBytes;
  return plan;
}

}  // namespace normkit::cuda
