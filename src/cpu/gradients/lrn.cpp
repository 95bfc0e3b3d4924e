// LRN's backward pass goes in patches, each by itself. One with extreme values is done again by
// core/lrn_gradients.hpp.
#include <algorithm>

#include "core/fail.hpp"
#include "core/lrn_gradients.hpp"
#include "cpu/arena.hpp"
#include "cpu/gradient_kernels.hpp"
#include "cpu/schedules.hpp"

namespace normkit::cpu {
namespace {

constexpr Index kPatchElements = 2048;
constexpr Index kMaxPixels = 64;
constexpr Index kMaxBufferElements = 8192;
constexpr Index kTaskElements = 32768;

/// The largest patch.
struct Patches {
  explicit Patches(const LrnGradients& problem) : halo(2 * (problem.below + problem.above)) {
    if (problem.groups_are_interleaved() || problem.length < 32) {
      const Index size = problem.kept()[0].size;
      const Index least_channels = std::min(problem.length, 2 * halo) + halo + 1;
      const Index most = std::clamp<Index>(kMaxBufferElements / least_channels, 1, kMaxPixels);
      const Index unit = most >= 16 ? 16 : 1;
      pixels = even_part(size, most / unit * unit, unit);
    }
    // The channels round a patch are computed twice, so a patch has several times as many.
    channels = std::min(problem.length,
                        round_up<Index>(std::max(kPatchElements / pixels, 4 * halo), kLrnChunk));
  }

  template <class C>
  auto buffers(Arena& arena) const {
    decltype(LrnPatch::buffers) all;
    for (void*& buffer : all)
      buffer = arena.take<C>(((channels + halo) * pixels) + (3 * kMaxVectorBytes / sizeof(C)));
    return all;
  }

  [[nodiscard]] Index buffer_bytes(DType dtype) const {
    Arena counter(nullptr);
    dtype == DType::float64 ? buffers<double>(counter) : buffers<float>(counter);
    return counter.used();
  }

  Index halo;
  Index pixels = 1;
  Index channels;
};

template <class T>
void run_patches(const LrnGradients& problem, const Workers& workers, std::byte* workspace) {
  const Patches patches(problem);
  const auto constants = constants_for<Compute<T>>(problem);
  const auto kernel = (*kernels().gradients)[kDTypeOf<T>].lrn;
  const Index span = problem.kept()[0].size;
  const Index per_span = ceil_div(span, patches.pixels);
  const Index per_pixel = ceil_div(problem.length, patches.channels);
  const Index count = problem.groups / span * per_span * per_pixel;
  const Index per_task = ceil_div(kTaskElements, patches.pixels * patches.channels);
  workers.for_each(ceil_div(count, per_task), [&](Index task, int worker) {
    Arena arena(workspace + (worker * patches.buffer_bytes(kDTypeOf<T>)));
    const auto buffers = patches.buffers<Compute<T>>(arena);
    for (Index i = task * per_task; i < std::min((task + 1) * per_task, count); ++i) {
      // Patches follow x's memory.
      const bool has_planes = patches.pixels > 1;
      const Index own = i % (per_span * per_pixel);
      const Index pixel = (has_planes ? own % per_span : own / per_pixel) * patches.pixels;
      const Index channel = (has_planes ? own / per_span : own % per_pixel) * patches.channels;
      const LrnPatch patch = {(i / (per_span * per_pixel) * span) + pixel,
                              std::min(patches.pixels, span - pixel),
                              channel,
                              std::min(patches.channels, problem.length - channel),
                              &constants,
                              buffers};
      if (kernel(problem, patch)) continue;
      for (Index j = 0; j < patch.pixels; ++j) {
        for (Index first = channel; first < channel + patch.channels; first += kLrnChunk)
          lrn_gradients<T>(problem, patch.first_pixel + j, first);
      }
    }
  });
}

}  // namespace

Schedule schedule(const LrnGradients& problem, Threads& threads) {
  const Workers workers =
      threads.for_bytes(problem.groups * problem.length * problem.element_bytes(LrnGradients::x));
  return {workers,
          workers.count() * Patches(problem).buffer_bytes(problem.operands[LrnGradients::x].dtype)};
}

Explanation::Kernel describe(const LrnGradients& problem, const Schedule& /*schedule*/) {
  const Patches patches(problem);
  return {"lrn_gradients",
          join("patches of ", patches.channels, " channels of ", patches.pixels, " pixels"), 1};
}

void run(const LrnGradients& problem, const Schedule& schedule, std::byte* workspace) {
  with_float_type(problem.operands[LrnGradients::x].dtype,
                  [&]<class T>(T) { run_patches<T>(problem, schedule.workers, workspace); });
}

}  // namespace normkit::cpu
