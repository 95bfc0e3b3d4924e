// The boundary between the host's planning and the kernels.
#pragma once

#include "cuda/device.hpp"
#include "cuda/plans.hpp"

namespace normkit::cuda {

void launch_quick_rows(const Problem& problem, const QuickRowPlan& plan, const Queue& queue);
void launch_register_rows(const Problem& problem, const RowPlan& plan, const Queue& queue);
void launch_packed_rows(const Problem& problem, const RowPlan& plan, const Split& split,
                        const Queue& queue);
void launch_ragged_rows(const Problem& problem, const RowPlan& plan, const Split& split,
                        const Queue& queue);
/// Returns false, with x and y untouched, if the context is too small to hold all the blocks.
bool launch_grid_rows(const Problem& problem, const RowPlan& plan, void* exchange_buffer,
                      const Queue& queue);
void launch_short_groups(const Problem& problem, ShortGroups kind, const Queue& queue);
void launch_columns(const Problem& problem, const ColumnPlan& plan, const Split& split,
                    const Queue& queue);

/// Merges each group's partials into its transform, and writes its statistics.
void launch_merge(const Problem& problem, Index pieces, const Split& split, const Queue& queue);
void launch_merge(const MergeProblem& problem, const Queue& queue);

void launch_step(const ElementwiseProblem& problem, const Queue& queue);

/// Copies one count for each part from the host, inside kernel arguments: a copy from pageable
/// memory could wait for the stream, and a captured one would read the host again on every replay.
void launch_upload_counts(const MergeProblem& problem, double* to, const Queue& queue);

void launch_lrn_in_registers(const LrnProblem& problem, const LrnPlan& plan, const Queue& queue);
/// If `copy` is set, it has room for x, and the kernel reads x from there.
void launch_lrn_tiled(const LrnProblem& problem, const LrnPlan& plan, void* copy,
                      const Queue& queue);

/// The architecture whose source the current device runs: 80, 90 and so on.
int compiled_architecture(std::string_view operation);
/// The most blocks that the current context runs as a cluster, if each takes this much memory.
int largest_cluster(std::string_view operation, int shared_bytes, cudaStream_t stream);

}  // namespace normkit::cuda
