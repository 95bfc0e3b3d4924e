#include "core/backend.hpp"

#include "cuda/fused_launchers.hpp"
#include "cuda/launchers.hpp"
#include "cuda/schedules.hpp"
#include "cuda/scratch.hpp"

namespace normkit {
namespace cuda {
namespace {

class Engine : public Scheduler {
 public:
  Engine(const Job& job, const Queue& queue) : Scheduler(queue.device), job_(job), queue_(queue) {}

  [[nodiscard]] Scratch allocate(std::size_t bytes) const { return {job_, queue_, bytes}; }

  void run(const Problem& problem, const NormSchedule& schedule, std::byte* workspace) const {
    for (const Launch& launch : std::span(schedule.launches).first(schedule.launch_count)) {
      if (start(problem, schedule, launch, workspace)) continue;
      DeviceProperties smaller = queue_.device;
      smaller.has_cooperative_launch = false;
      const NormSchedule split = Scheduler(smaller).prepare(problem);
      // The sum, if that is a launch of its own, has been written.
      for (int i = schedule.launch_count - 1; i < split.launch_count; ++i)
        start(problem, split, split.launches.at(i), workspace);
    }
  }

  void run(const LrnProblem& problem, const Shaped<LrnPlan>& schedule, std::byte* workspace) const {
    const LrnPlan& plan = schedule.shape;
    if (plan.kernel == LrnPlan::Kernel::sliding || plan.kernel == LrnPlan::Kernel::neighbours)
      return launch_lrn_in_registers(problem, plan, queue_);
    launch_lrn_tiled(problem, plan, schedule.workspace_bytes == 0 ? nullptr : workspace, queue_);
  }

  void run(const MergeProblem& problem, const Schedule& schedule, std::byte* workspace) const {
    if (schedule.workspace_bytes == 0) return launch_merge(problem, queue_);
    launch_upload_counts(problem, reinterpret_cast<double*>(workspace), queue_);
    MergeProblem on_device = problem;
    on_device.operands[MergeProblem::kCounts] = {workspace, DType::float64};
    on_device.axes[problem.kept_rank].stride[MergeProblem::kCounts] = 1;
    launch_merge(on_device, queue_);
  }

  void run(const Fused& problem, const FusedSchedule& schedule, std::byte* workspace) const {
    if (schedule.kernel == FusedSchedule::Kernel::rows)
      return launch_fused_rows(problem, schedule.rows, queue_);
    if (schedule.kernel == FusedSchedule::Kernel::stream)
      return launch_given(problem, schedule.stream, queue_);
    if (schedule.kernel == FusedSchedule::Kernel::careful) return launch_carefully(problem, queue_);
    run_tiles(problem, schedule.tiles, workspace, nullptr, nullptr);
  }

  void run(const Gradients& step, const GradientSchedule& schedule, std::byte* workspace) const {
    using enum GradientSchedule::Kernel;
    const Gradients& problem = schedule.reordered ? *schedule.reordered : step;
    std::byte* const sums = schedule.sums.count != 0 ? workspace + schedule.sums_offset : nullptr;
    if (const auto& copy = schedule.copy_of_dy) run(*copy, prepare(*copy), nullptr);
    if (schedule.kernel == plain_rows)
      launch_gradient_rows(problem, schedule.plain_rows, reinterpret_cast<float*>(sums), queue_);
    if (schedule.kernel == rows) launch_fused_gradient_rows(problem, schedule.rows, sums, queue_);
    if (schedule.kernel == short_groups) launch_short_gradients(problem, queue_);
    if (schedule.kernel == careful) launch_carefully(problem, sums, queue_);
    auto* const marks = reinterpret_cast<std::uint8_t*>(workspace + schedule.marks_offset);
    if (schedule.kernel == tiles) {
      const int pieces = run_tiles(problem, schedule.tiles, workspace, marks, sums);
      if (pieces != schedule.sums.marks_of_tile) {
        SumPlan with_fewer = schedule.sums;
        with_fewer.marks_of_tile = pieces;
        return launch_sums(problem, with_fewer, sums, marks, queue_);
      }
    }
    if (schedule.sums.count + schedule.sums.mending_blocks != 0)
      launch_sums(problem, schedule.sums, sums, marks, queue_);
  }

  void run(const LrnGradients& problem, const Shaped<LrnGradientPlan>& schedule,
           std::byte* /*workspace*/) const {
    launch_lrn_gradients(problem, schedule.shape, queue_);
  }

  void run(const ElementwiseProblem& step, const CopySchedule& schedule,
           std::byte* /*workspace*/) const {
    schedule.shape ? launch_transposition(*schedule.shape, queue_) : launch_step(step, queue_);
  }

 private:
  /// A context that can't hold all the blocks at once gets fewer. Returns the pieces of a tile.
  template <class Norm>
  int run_tiles(const Norm& problem, TilePlan plan, std::byte* workspace, std::uint8_t* marks,
                void* sums) const {
    const TileWorkspace memory = {reinterpret_cast<unsigned*>(workspace),
                                  workspace + arrival_bytes(plan), marks, sums};
    while (!launch_tiles(problem, plan, memory, queue_))
      halve_blocks(plan, problem.dtype(), queue_.device);
    return plan.pieces.divisor;
  }

  /// False if the context has refused a cooperative grid.
  bool start(const Problem& problem, const NormSchedule& schedule, const Launch& launch,
             std::byte* workspace) const {
    Split split = {launch.phase};
    if (launch.phase != Phase::whole)
      split = {launch.phase, reinterpret_cast<Partial*>(workspace + transform_bytes(problem)),
               workspace};
    const RowPlan& rows = schedule.rows;
    switch (launch.kernel) {
      case Kernel::elementwise:
        launch_step(addition_of(problem), queue_);
        break;
      case Kernel::short_groups:
        launch_short_groups(problem, schedule.short_groups, queue_);
        break;
      case Kernel::quick_rows:
        launch_quick_rows(problem, schedule.quick_rows, queue_);
        break;
      case Kernel::rows:
        rows.in_registers ? launch_register_rows(problem, rows, queue_)
                          : (rows.is_packed ? launch_packed_rows : launch_ragged_rows)(
                                problem, rows, split, queue_);
        break;
      case Kernel::grid_rows:
        return launch_grid_rows(problem, rows, workspace, queue_);
      case Kernel::columns:
        launch_columns(problem, schedule.columns_in(launch.phase), split, queue_);
        break;
      case Kernel::merge_pieces:
        launch_merge(problem, schedule.pieces.count, split, queue_);
        break;
    }
    return true;
  }

  const Job& job_;
  const Queue& queue_;
};

class CudaBackend final : public PlanningBackend {
 public:
  void explain(Plan& plan, const Job& job) const override {
    if (!explains_own_device(job)) return PlanningBackend::explain(plan, job);
    const DeviceScope scope(job);
    Scheduler scheduler(scope.queue().device);
    explain_with(scheduler, plan, job);
  }

  void execute(Plan& plan, const Job& job) const override {
    if (plan.steps().empty() && job.context->required_scratch_bytes == nullptr) return;
    const DeviceScope scope(job);
    Engine engine(job, scope.queue());
    execute_with(engine, plan, job);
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
