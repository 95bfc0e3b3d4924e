#include "core/backend.hpp"

#include <algorithm>
#include <cstring>

#include "core/fail.hpp"
#include "cpu/schedules.hpp"
#include "cpu/scratch.hpp"
#include "platform/host_memory.hpp"
#include "platform/machine.hpp"

namespace normkit {
namespace cpu {
namespace {

/// A step that needs no workspace and makes no choice: what it is called, and how many bytes of x
/// take a vector kernel as long, from which its threads follow.
struct PlainStep {
  const char* name;
  Index cost;
  int passes;
};

constexpr Index kBytesPerScalarStep = 16;

PlainStep plain(const ElementwiseProblem& step) {
  return {"elementwise", step.groups * step.element_bytes(ElementwiseProblem::kOut), 1};
}
PlainStep plain(const MergeProblem& step) {
  return {"merge_moments", step.groups * step.length * 4 * kBytesPerScalarStep, 1};
}

template <class Kind>
concept Plain = requires(const Kind& step) { plain(step); };
template <class Kind>
concept Scheduled = requires(const Kind& step) { describe(step, {}); };

class Engine {
 public:
  explicit Engine(const Job& job) : job_(job), threads_(job.context->parallel_for) {}

  Schedule prepare(const Plain auto& step) { return {threads_.for_bytes(plain(step).cost)}; }
  auto prepare(const Scheduled auto& step) { return schedule(step, threads_); }
#ifdef __EMSCRIPTEN__
  void prepare(const Gradients& step) = delete;
  void prepare(const LrnGradients& step) = delete;
#endif

  template <class Kind, class Chosen>
  void describe(const Kind& step, const Chosen& schedule, std::vector<Explanation::Kernel>& list) {
    if constexpr (Plain<Kind>) {
      list.push_back({plain(step).name, "", plain(step).passes});
    } else {
      list.push_back(cpu::describe(step, schedule));
    }
    const int threads = schedule.workers.count();
    std::string& details = list.back().details;
    details += join(details.empty() ? "" : ", ", threads, threads == 1 ? " thread" : " threads");
  }

  template <class Kind, class Chosen>
  void run(const Kind& step, const Chosen& schedule, std::byte* workspace) {
    if constexpr (Plain<Kind>) {
      cpu::run(step, schedule.workers);
    } else {
      cpu::run(step, schedule, workspace);
    }
  }

  [[nodiscard]] Scratch allocate(std::size_t bytes) const { return {job_, bytes}; }

 private:
  const Job& job_;
  Threads threads_;
};

}  // namespace
}  // namespace cpu

namespace {

class CpuBackend final : public Backend {
 public:
  [[nodiscard]] const Support& support(Device /*device*/) const override {
    static constexpr Support kSupport = {.name = "the CPU"};
    return kSupport;
  }

  [[nodiscard]] bool quantizes_within(const Fused& problem) const override {
    return cpu::quantizes_within(problem);
  }

#ifndef __EMSCRIPTEN__
  void explain(Plan& plan, const Job& job) const override {
    if (const std::string& model = job.context->explanation->model; !model.empty())
      fail(ErrorCode::invalid_value, job.operation, "model is '", model,
           "', but the CPU has no models");
    cpu::Engine engine(job);
    explain_with(engine, plan, job);
  }
#endif

  void execute(Plan& plan, const Job& job) const override {
    cpu::Engine engine(job);
    execute_with(engine, plan, job);
  }

  [[nodiscard]] BackendInfo describe() const override {
    return {"cpu", {{Device::cpu(), processor_name()}}, ""};
  }

  [[nodiscard]] void* allocate(std::size_t bytes, Device /*device*/) const override {
    void* const data = allocate_host(bytes);
    if (data == nullptr)
      fail(ErrorCode::out_of_memory, "Buffer", "out of host memory for ", bytes, " bytes");
    return data;
  }

  void release(void* data, std::size_t bytes, Device /*device*/) const noexcept override {
    release_host(data, bytes);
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
