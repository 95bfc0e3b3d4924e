#include "gpu_backend.hpp"

#include <algorithm>
#include <cstring>

#include "core/backend.hpp"
#include "core/fail.hpp"

namespace normkit {
namespace js {
namespace {

webgpu::Target target_for(std::string_view operation) {
  return {operation, state().capabilities, [](const void* data) -> webgpu::Location {
            const Arena& arena = state().arena;
            const auto [buffer, offset] = arena.locate(data);
            // TypeScript rounds up the buffers that it makes.
            return {buffer, offset, round_up(arena.entries()[buffer].bytes, webgpu::kWordBytes)};
          }};
}

void add_plan(webgpu::Plan plan) {
  auto& [capabilities, programs, arena, work] = state();
  work.scratch_bytes = std::max(work.scratch_bytes, plan.scratch_bytes);
  if (!plan.upload.empty()) work.upload = std::move(plan.upload);
  for (const webgpu::Dispatch& dispatch : plan.dispatches) {
    const int number =
        programs.try_emplace(dispatch.program, static_cast<int>(programs.size())).first->second;
    const std::size_t at = work.uniforms.size();
    work.uniforms.resize(at + webgpu::kUniformsPitch);
    std::memcpy(&work.uniforms[at], &dispatch.uniforms, sizeof dispatch.uniforms);
    work.steps.add(number, dispatch.workgroups[0], dispatch.workgroups[1], at,
                   sizeof dispatch.uniforms, dispatch.bindings.size());
    for (std::size_t i = 0; i < dispatch.bindings.size(); ++i) {
      const auto [buffer, offset, bytes] = dispatch.bindings[i];
      work.steps.add(buffer, offset, bytes, dispatch.program.slots[i].is_writable);
    }
  }
}

template <int kOperands>
void describe_layout(const Layout<kOperands>& layout, Writer& steps) {
  steps.add(kOperands);
  for (const Operand& operand : layout.operands) {
    const Position position =
        operand.data == nullptr ? Position{-1, 0} : state().arena.locate(operand.data);
    steps.add(position.buffer, position.offset / static_cast<Index>(size_of(operand.dtype)));
  }
  for (const AxisSpan<kOperands> axes : {layout.kept(), layout.reduced()}) {
    steps.add(axes.rank);
    for (int i = 0; i < axes.rank; ++i) {
      steps.add(axes[i].size);
      steps.add_list(axes[i].stride);
    }
  }
}

void describe(const Problem& problem, Writer& steps) {
  const Rule& rule = problem.rule;
  steps.add(0, static_cast<int>(rule.statistic), problem.bundle, rule.eps,
            rule.infinite_variance_gives_nan);
  describe_layout(problem, steps);
}

void describe(const LrnProblem& problem, Writer& steps) {
  const auto [alpha, beta, bias, size] = problem.formula;
  steps.add(1, alpha, beta, bias, size, problem.below, problem.above);
  describe_layout(problem, steps);
}

[[noreturn]] void refuse(std::string_view operation) {
  fail(ErrorCode::unavailable, operation, "this back end can't do that");
}

template <class AnyProblem>
void write_down(const AnyProblem& problem, const Job& job) {
  if (job.answer_scratch_query(0)) return;
  if (job.device != kWebGl) return add_plan(webgpu::plan(problem, target_for(job.operation)));
  if constexpr (requires { describe(problem, state().work.steps); }) {
    describe(problem, state().work.steps);
  } else {
    refuse(job.operation);
  }
}

class GpuBackend final : public Backend {
 public:
  void run(const Problem& problem, const Job& job) const override { write_down(problem, job); }
  void run(const LrnProblem& problem, const Job& job) const override { write_down(problem, job); }
  void run(const MergeProblem& problem, const Job& job) const override { write_down(problem, job); }
  void run(const ElementwiseProblem& problem, const Job& job) const override { write_down(problem, job); }

  [[nodiscard]] void* allocate(std::size_t bytes, Device /*device*/) const override {
    return state().arena.add("Buffer", static_cast<double>(bytes));
  }
  void release(void* /*data*/, std::size_t /*bytes*/, Device /*device*/) const noexcept override {}

  // The devices and their queues are TypeScript's.
  [[nodiscard]] BackendInfo describe() const override { refuse("backends"); }
  void copy(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/, Device /*device*/,
            void* /*stream*/) const override {
    refuse("copy_bytes");
  }
  void synchronize(Device /*device*/, void* /*stream*/) const override { refuse("synchronize"); }
};

constexpr GpuBackend kGpuBackend;

}  // namespace

State& state() {
  static State instance;
  return instance;
}

void add_probe(const void* result) { add_plan(webgpu::plan_probe(result, target_for("init"))); }

std::string source_of(int program) {
  const auto found = std::ranges::find_if(state().programs,
                                          [&](const auto& each) { return each.second == program; });
  const std::string source = found->first.source();
  // wgpu-native rejects this line, and browsers need it.
  return source.find("subgroup_size") == std::string::npos ? source
                                                           : "enable subgroups;\n" + source;
}

}  // namespace js

const Backend* webgpu_backend() { return &js::kGpuBackend; }

}  // namespace normkit
