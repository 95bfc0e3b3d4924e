// The CPU's schedules: which tiles go to which kernel, on which threads.
#pragma once

#include <optional>

#include "core/backend.hpp"
#include "cpu/kernels.hpp"
#include "cpu/schedules/tiling.hpp"
#include "cpu/workers.hpp"

namespace normkit::cpu {

struct Schedule {
  Workers workers;
  Index workspace_bytes = 0;
};

struct NormSchedule : Schedule {
  std::optional<Tiling> tiling = std::nullopt;  ///< None for a small call, which is one tile.
};

struct LrnSchedule : Schedule {
  bool across_lines;
  Index pixels_per_line;  ///< When a line holds every channel.
  Partition tasks;        ///< Of the pixels.
  LrnTile tile;           ///< Without what differs from task to task.
};

NormSchedule schedule(const Problem& problem, Threads& threads);
Explanation::Kernel describe(const Problem& problem, const NormSchedule& schedule);
void run(const Problem& problem, const NormSchedule& schedule, std::byte* workspace);

Schedule schedule(const Fused& problem, Threads& threads);
Explanation::Kernel describe(const Fused& problem, const Schedule& schedule);
void run(const Fused& problem, const Schedule& schedule, std::byte* workspace);
/// As `Backend::quantizes_within`.
bool quantizes_within(const Fused& problem);

LrnSchedule schedule(const LrnProblem& problem, Threads& threads);
Explanation::Kernel describe(const LrnProblem& problem, const LrnSchedule& schedule);
void run(const LrnProblem& problem, const LrnSchedule& plan, std::byte* workspace);

void run(const ElementwiseProblem& problem, const Workers& workers);
void run(const MergeProblem& problem, const Workers& workers);

Schedule schedule(const Gradients& problem, Threads& threads);
Explanation::Kernel describe(const Gradients& problem, const Schedule& schedule);
void run(const Gradients& problem, const Schedule& schedule, std::byte* workspace);
/// With no workspace it only returns the size of one.
Index differentiate_with_neighbours(const Gradients& problem, const Workers& workers,
                                    std::byte* workspace);
Explanation::Kernel describe_with_neighbours(const Gradients& problem);

Schedule schedule(const LrnGradients& problem, Threads& threads);
Explanation::Kernel describe(const LrnGradients& problem, const Schedule& schedule);
void run(const LrnGradients& problem, const Schedule& schedule, std::byte* workspace);

}  // namespace normkit::cpu
