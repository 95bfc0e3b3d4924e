// One task always owns every channel of its pixels, which is what lets LRN run in place.
#include "core/fail.hpp"
#include "cpu/schedules.hpp"

namespace normkit::cpu {
namespace {

/// The window's lines should stay in L1.
constexpr Index kBufferBytes = Index{20} << 10;
constexpr Index kTaskBytes = Index{64} << 10;

LrnSchedule plan_across_lines(const LrnProblem& problem, Index compute_size, int workers) {
  const Axis<2>& pixels = problem.kept()[0];
  const Axis<2>& channels = problem.reduced()[0];
  const Index step = kMaxVectorBytes / compute_size;
  const Index fitting = kBufferBytes / compute_size / problem.taps();
  const Index shared = std::max(problem.groups / (Index{2} * workers), 8 * step);
  const Index limit = std::max(std::min(fitting, shared), step);
  const Index width = round_up(ceil_div(pixels.size, ceil_div(pixels.size, limit)), step);
  LrnSchedule plan = {{}, true, 1, {problem.groups, pixels.size, width}, {}};
  plan.tile.x = {nullptr, channels.stride[kX], pixels.stride[kX]};
  plan.tile.y = {nullptr, channels.stride[kY], pixels.stride[kY]};
  plan.tile.lines = channels.size;
  plan.tile.chunk = width;
  plan.tile.buffer_bytes = (problem.taps() + 1) * (width + step) * compute_size;
  return plan;
}

/// `together` pixels lie within each channel, and share a line.
LrnSchedule plan_along_lines(const LrnProblem& problem, Index compute_size, Index together) {
  const Axis<2>& channels = problem.reduced()[0];
  const int line_axis = together == 1 ? 0 : 1;
  const Axis<2> lines = line_axis < problem.kept_rank ? problem.kept()[line_axis] : Axis<2>{1, {}};
  const Index step = kMaxVectorBytes / compute_size;
  const Index width = channels.size * together;
  const Index halo = (problem.taps() - 1) * together;
  const Index chunk = std::min(width, std::max(kBufferBytes / 4 / compute_size, halo));
  const Index per_task = std::max<Index>(kTaskBytes / (width * compute_size), 1);

  LrnSchedule plan = {
      {}, false, together, {problem.groups, lines.size * together, per_task * together}, {}};
  const auto side = [&](int operand) {
    const bool is_contiguous = together > 1 || channels.size == 1;
    return LrnTile::Side{nullptr, lines.stride[operand],
                         is_contiguous ? 1 : channels.stride[operand]};
  };
  plan.tile.x = side(kX);
  plan.tile.y = side(kY);
  plan.tile.width = width;
  plan.tile.tap_stride = together;
  plan.tile.chunk = chunk;
  const Index pitch = round_up(chunk + halo, step) + step;
  const Index batch = std::clamp<Index>(kBufferBytes / 4 / compute_size / pitch, 1, lines.size);
  plan.tile.buffer_bytes = (round_up(chunk, step) + (batch * pitch)) * compute_size;
  return plan;
}

LrnSchedule plan_lrn(const LrnProblem& problem, int workers) {
  const Index compute_size = problem.operands[kX].dtype == DType::float64 ? 8 : 4;
  const Axis<2>& pixels = problem.kept()[0];
  const Axis<2>& channels = problem.reduced()[0];
  if (!problem.groups_are_interleaved()) {
    // With few channels, a line for each pixel would be nearly all set-up. The kernels sum in
    // different orders, so the number of pixels must play no part in this choice.
    return channels.size < 16 ? plan_across_lines(problem, compute_size, workers)
                              : plan_along_lines(problem, compute_size, 1);
  }
  const auto is_dense = [&](int operand) {
    return pixels.stride[operand] == 1 && channels.stride[operand] == pixels.size;
  };
  // Planes too small to fill many vectors are taken as one line, with taps a plane apart.
  if (is_dense(kX) && is_dense(kY) &&
      pixels.size * problem.taps() * compute_size <= kBufferBytes / 4) {
    return plan_along_lines(problem, compute_size, pixels.size);
  }
  return pixels.size < 8 ? plan_along_lines(problem, compute_size, 1)
                         : plan_across_lines(problem, compute_size, workers);
}

}  // namespace

LrnSchedule schedule(const LrnProblem& problem, Threads& threads) {
  const Workers workers =
      threads.for_bytes(problem.groups * problem.length * problem.element_bytes(kX));
  LrnSchedule plan = plan_lrn(problem, workers.count());
  plan.workers = workers;
  plan.workspace_bytes =
      std::min<Index>(workers.count(), plan.tasks.count()) * plan.tile.buffer_bytes;
  return plan;
}

Explanation::Kernel describe(const LrnProblem& /*problem*/, const LrnSchedule& schedule) {
  return {schedule.across_lines ? "lrn_across_lines" : "lrn_along_lines",
          join(schedule.tasks.count(), " tiles of ", schedule.tasks.largest(), " pixels"), 1};
}

void run(const LrnProblem& problem, const LrnSchedule& plan, std::byte* workspace) {
  const Index size = problem.element_bytes(kX);
  const LrnKernels& lrn = kernels().lrn[problem.operands[kX].dtype];
  const bool streams = should_stream(problem.operands[kX], problem.operands[kY],
                                     problem.groups * problem.length * size);
  plan.workers.for_each(plan.tasks.count(), [&](Index task, int worker) {
    const auto [first, pixels] = plan.tasks[task];
    const auto start = [&, pixel = first](int operand) {
      return static_cast<std::byte*>(problem.operands[operand].data) +
             (problem.kept().offset(operand, pixel) * size);
    };
    LrnTile tile = plan.tile;
    tile.x.data = start(kX);
    tile.y.data = start(kY);
    tile.streams = streams;
    tile.buffer = workspace + (worker * tile.buffer_bytes);
    if (plan.across_lines) {
      tile.width = pixels;
      lrn.across_lines(problem, tile);
    } else {
      tile.lines = pixels / plan.pixels_per_line;
      lrn.along_lines(problem, tile);
    }
  });
}

}  // namespace normkit::cpu
