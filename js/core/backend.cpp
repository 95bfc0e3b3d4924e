#include "backend.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "core/fail.hpp"
#include "webgpu/planner/backend.hpp"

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

void add_dispatches(webgpu::Schedule schedule) {
  auto& [capabilities, programs, arena, work] = state();
  work.scratch_bytes = schedule.workspace_bytes;
  work.upload = std::move(schedule.upload);
  for (const webgpu::Dispatch& dispatch : schedule.dispatches) {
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
  for (int role = 0; role < kOperands; ++role) {
    const Operand& operand = layout.operands[role];
    steps.add_list(kRoles[role].name);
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

void write_down(const Problem& problem, Writer& steps) {
  const Rule& rule = problem.rule;
  steps.add(0, static_cast<int>(rule.statistic), problem.bundle, rule.eps,
            rule.infinite_variance_gives_nan);
  describe_layout(problem, steps);
}

void write_down(const LrnProblem& problem, Writer& steps) {
  const auto [alpha, beta, bias, size] = problem.formula;
  steps.add(1, alpha, beta, bias, size, problem.below, problem.above);
  describe_layout(problem, steps);
}

constexpr std::uint32_t bit_of(Option option) { return 1U << static_cast<unsigned>(option); }

constexpr Support kWebGlSupport = [] {
  Support support = webgpu::kSupport;
  support.name = "WebGL";
  support.has_neighbours = false;
  support.options = bit_of(Option::size) | bit_of(Option::p) | bit_of(Option::axes) |
                    bit_of(Option::eps) | bit_of(Option::alpha) | bit_of(Option::beta) |
                    bit_of(Option::bias) | bit_of(Option::axis) | bit_of(Option::even_window);
  return support;
}();

class WritingBackend final : public Backend {
 public:
  [[nodiscard]] const Support& support(Device device) const override {
    if (device == kWasm) return cpu_backend().support(Device::cpu());
    return device == kWebGl ? kWebGlSupport : webgpu::kSupport;
  }

  [[nodiscard]] BackendInfo describe() const override {
    return {"webgpu", {}, "its devices and their queues are TypeScript's"};
  }

  [[nodiscard]] bool quantizes_within(const Fused& problem) const override {
    return state().arena.device() != kWasm || cpu_backend().quantizes_within(problem);
  }

  void execute(Plan& plan, const Job& job) const override {
    if (job.device == kWasm) {
      if (!plan.steps().empty())
        state().work.recording = std::make_unique<Recording>(plan, job, state().arena);
      return;
    }
    if (job.device != kWebGl) {
      return add_dispatches(
          webgpu::schedule_steps(plan, job, target_for(job.operation), [&](std::size_t bytes) {
            return state().arena.add(job.operation, static_cast<double>(bytes));
          }));
    }
    for (const Step& step : plan.steps()) {
      const auto* const problem = std::get_if<Problem>(&step);
      const auto* const lrn = std::get_if<LrnProblem>(&step);
      if (plan.temporary_bytes() != 0 || (problem == nullptr && lrn == nullptr))
        fail(ErrorCode::unavailable, job.operation, "this back end can't do that");
      problem != nullptr ? write_down(*problem, state().work.steps)
                         : write_down(*lrn, state().work.steps);
    }
  }
};

constexpr WritingBackend kWritingBackend;

}  // namespace

State& state() {
  static State instance;
  return instance;
}

void add_probe(const void* result) {
  add_dispatches(webgpu::plan_probe(result, target_for("init")));
}

std::string source_of(int program) {
  const auto found = std::ranges::find_if(state().programs,
                                          [&](const auto& each) { return each.second == program; });
  const std::string source = found->first.source();
  // wgpu-native rejects this line, and browsers need it.
  return source.find("subgroup_size") == std::string::npos ? source
                                                           : "enable subgroups;\n" + source;
}

}  // namespace js

const Backend& webgpu_backend() { return js::kWritingBackend; }

// JavaScript has no way to name a CUDA device.
const Backend& cuda_backend() { std::abort(); }

}  // namespace normkit
