#include "core/backend.hpp"

#include <algorithm>
#include <cstring>

#include "core/fail.hpp"
#include "cpu/host_memory.hpp"
#include "cpu/kernels.hpp"
#include "cpu/machine.hpp"
#include "cpu/schedules.hpp"
#include "cpu/workers.hpp"

namespace normkit {
namespace {

class CpuBackend final : public Backend {
 public:
  void run(const Problem& problem, const Job& job) const override {
    cpu::run_normalization(problem, job);
  }

  void run(const LrnProblem& problem, const Job& job) const override { cpu::run_lrn(problem, job); }

  void run(const MergeProblem& problem, const Job& job) const override {
    if (job.answer_scratch_query(0)) return;
    constexpr Index kGroupsPerTask = 256;
    // A part costs about as much time as this many bytes of x do elsewhere.
    constexpr Index kBytesPerPart = 64;
    const cpu::Workers workers(*job.context, problem.groups * problem.length * kBytesPerPart);
    workers.for_each(ceil_div(problem.groups, kGroupsPerTask), [&](Index task, int /*worker*/) {
      const Index end = std::min(problem.groups, (task + 1) * kGroupsPerTask);
      for (Index group = task * kGroupsPerTask; group < end; ++group) {
        const MergeProblem::Parts parts(problem, group);
        problem.write_merged(group, merge_parts(problem.length, MergeProblem::rule(), parts));
      }
    });
  }

  void run(const BlendProblem& problem, const Job& job) const override {
    if (job.answer_scratch_query(0)) return;
    constexpr Index kElementsPerTask = 16384;
    const DType dtype = problem.operands[BlendProblem::kOut].dtype;
    const cpu::Workers workers(*job.context, problem.groups * static_cast<Index>(size_of(dtype)));
    const auto blend = cpu::kernels_for(dtype).blend;
    const Index line = problem.kept()[0].size;
    workers.for_each(ceil_div(problem.groups, kElementsPerTask), [&](Index task, int /*worker*/) {
      const Index end = std::min(problem.groups, (task + 1) * kElementsPerTask);
      for (Index first = task * kElementsPerTask, count = 0; first < end; first += count) {
        count = std::min(line - (first % line), end - first);
        blend(problem, first, count);
      }
    });
  }

  [[nodiscard]] BackendInfo describe() const override {
    return {"cpu", {{Device::cpu(), cpu::processor_name()}}, ""};
  }

  [[nodiscard]] void* allocate(std::size_t bytes, Device /*device*/) const override {
    void* const data = cpu::allocate_host(bytes);
    if (data == nullptr)
      fail(ErrorCode::out_of_memory, "Buffer", "out of host memory for ", bytes, " bytes");
    return data;
  }

  void release(void* data, std::size_t bytes, Device /*device*/) const noexcept override {
    cpu::release_host(data, bytes);
  }

  void copy(void* to, const void* from, std::size_t bytes, Device /*device*/,
            void* /*stream*/) const override {
    std::memmove(to, from, bytes);
  }

  void synchronize(Device /*device*/, void* /*stream*/) const override {}
};

constexpr CpuBackend kCpuBackend;

}  // namespace

const Backend& cpu_backend() { return kCpuBackend; }

}  // namespace normkit
