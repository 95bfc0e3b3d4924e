#include "core/lrn_gradients.hpp"
#include "cpu/schedules.hpp"
namespace normkit::cpu {
void run(const LrnGradients& problem, const Workers& workers) {
  constexpr Index kPixelsPerTask = 64;
  const Index chunks = ceil_div<Index>(problem.length, kLrnChunk);
  with_float_type(problem.operands[LrnGradients::x].dtype, [&]<class T>(T) {
    workers.for_each(ceil_div(problem.groups, kPixelsPerTask) * chunks, [&](Index task,
                                                                            int /*worker*/) {
      const Index first = task / chunks * kPixelsPerTask;
      for (Index pixel = first; pixel < std::min(first + kPixelsPerTask, problem.groups); ++pixel)
        lrn_gradients<T>(problem, pixel, task % chunks * kLrnChunk);
    });
  });
}

}  // namespace normkit::cpu
