#include "core/backend.hpp"

#include "cuda/launchers.hpp"
#include "cuda/schedules.hpp"
#include "cuda/scratch.hpp"

namespace normkit {
namespace cuda {
namespace {

Index transform_bytes(const Problem& problem) {
  return problem.groups / problem.bundle * Index{sizeof(Transform<double>)};
}

Index merging_bytes(const Problem& problem, const Pieces& pieces) {
  return transform_bytes(problem) +
         (problem.groups / problem.bundle * pieces.count * Index{sizeof(Partial)});
}

/// Calls `launch(split)` once, or to summarize and then to apply if the pieces need merging.
template <class Launch>
void run_phases(const Problem& problem, const Pieces& pieces, std::byte* scratch,
                const Queue& queue, const Launch& launch) {
  if (!pieces.need_merging) return launch(Split{});
  Split split = {Phase::summarize, reinterpret_cast<Partial*>(scratch + transform_bytes(problem)),
                 scratch};
  launch(split);
  launch_merge(problem, pieces.count, split, queue);
  split.phase = Phase::apply;
  if (problem.has(kY)) launch(split);
}

void run_columns(const Problem& problem, const Job& job, const Queue& queue) {
  const ColumnPlan plan = plan_columns(problem, Phase::whole, queue.device);
  const Index bytes = plan.pieces.need_merging ? merging_bytes(problem, plan.pieces) : 0;
  if (job.answer_scratch_query(bytes)) return;
  const Scratch scratch(job, queue, bytes);
  run_phases(problem, plan.pieces, scratch.data(), queue, [&](const Split& split) {
    const bool applies = split.phase == Phase::apply;
    launch_columns(problem, applies ? plan_columns(problem, Phase::apply, queue.device) : plan,
                   split, queue);
  });
}

void run_rows(const Problem& problem, const Job& job, const Queue& queue) {
  RowPlan plan = plan_rows(problem, queue.device);
  const Pieces& pieces = plan.pieces;
  const Index bytes =
      std::max(pieces.need_merging || pieces.share_grid ? merging_bytes(problem, pieces) : 0,
               pieces.share_grid ? mailbox_bytes(problem, plan) : 0);
  if (job.answer_scratch_query(bytes)) return;
  const Scratch scratch(job, queue, bytes);
  if (problem.has(kResidual) && !plan.fuses_add) launch_blend(addition_of(problem), queue);
  if (pieces.share_grid) {
    if (launch_grid_rows(problem, plan, scratch.data(), queue)) return;
    DeviceProperties smaller = queue.device;
    smaller.has_cooperative_launch = false;
    plan = plan_rows(problem, smaller);
  }
  run_phases(problem, pieces, scratch.data(), queue, [&](const Split& split) {
    if (plan.in_registers) return launch_register_rows(problem, plan, queue);
    (plan.is_packed ? launch_packed_rows : launch_ragged_rows)(problem, plan, split, queue);
  });
}

class CudaBackend final : public Backend {
 public:
  void run(const Problem& problem, const Job& job) const override {
    const DeviceScope scope(job);
    const Queue queue = scope.queue();
    const ShortGroups kind = classify_short_groups(problem);
    if (kind == ShortGroups::none) {
      (problem.has_columns() ? run_columns : run_rows)(problem, job, queue);
    } else if (!job.answer_scratch_query(0)) {
      launch_short_groups(problem, kind, queue);
    }
  }

  void run(const BlendProblem& problem, const Job& job) const override {
    const DeviceScope scope(job);
    if (!job.answer_scratch_query(0)) launch_blend(problem, scope.queue());
  }

  void run(const LrnProblem& problem, const Job& job) const override {
    const DeviceScope scope(job);
    const Queue queue = scope.queue();
    const LrnPlan plan = plan_lrn(problem, queue.device);
    const bool copies = plan.kernel == LrnPlan::Kernel::direct &&
                        problem.operands[kX].data == problem.operands[kY].data;
    const Index bytes = copies ? problem.groups * problem.length *
                                     static_cast<Index>(size_of(problem.operands[kX].dtype))
                               : 0;
    if (job.answer_scratch_query(bytes)) return;
    if (plan.kernel == LrnPlan::Kernel::sliding || plan.kernel == LrnPlan::Kernel::neighbours) {
      return launch_lrn_in_registers(problem, plan, queue);
    }
    const Scratch scratch(job, queue, bytes);
    launch_lrn_tiled(problem, plan, scratch.data(), queue);
  }

  void run(const MergeProblem& problem, const Job& job) const override {
    const DeviceScope scope(job);
    const Queue queue = scope.queue();
    const Index bytes =
        problem.counts_on_host ? problem.length * static_cast<Index>(sizeof(double)) : 0;
    if (job.answer_scratch_query(bytes)) return;
    if (bytes == 0) return launch_merge(problem, queue);

    const Scratch scratch(job, queue, bytes);
    launch_upload_counts(problem, reinterpret_cast<double*>(scratch.data()), queue);
    MergeProblem on_device = problem;
    on_device.operands[MergeProblem::kCounts] = {scratch.data(), DType::float64};
    on_device.axes[problem.kept_rank].stride[MergeProblem::kCounts] = 1;
    launch_merge(on_device, queue);
  }

  [[nodiscard]] BackendInfo describe() const override { return describe_devices(); }

  [[nodiscard]] void* allocate(std::size_t bytes, Device device) const override {
    const DeviceScope scope("Buffer", device);
    void* data = nullptr;
    check(cudaMalloc(&data, std::max<std::size_t>(bytes, 1)), "Buffer");
    return data;
  }

  void release(void* data, std::size_t /*bytes*/, Device device) const noexcept override {
    try {
      const DeviceScope scope("Buffer", device);
      check(cudaFree(data), "Buffer");
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // The device has failed or the process is ending, and either takes the memory with it.
    }
  }

  void copy(void* to, const void* from, std::size_t bytes, Device device,
            void* stream) const override {
    const DeviceScope scope("copy_bytes", device, stream);
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, static_cast<cudaStream_t>(stream)),
          "copy_bytes");
    check(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)), "copy_bytes");
  }

  void synchronize(Device device, void* stream) const override {
    const DeviceScope scope("synchronize", device, stream);
    check(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)), "synchronize");
  }
};

constexpr CudaBackend kCudaBackend;

}  // namespace
}  // namespace cuda

const Backend& cuda_backend() { return cuda::kCudaBackend; }

}  // namespace normkit
