#include "recording.hpp"

#include "core/fail.hpp"

namespace normkit::js {

Recording::Recording(Plan& plan, const Job& job, Arena& arena) : operation_(job.operation) {
  if (plan.temporary_bytes() != 0) {
    plan.place(static_cast<std::byte*>(
        arena.add(job.operation, static_cast<double>(plan.temporary_bytes()))));
  }
  addresses_.resize(arena.entries().size());
  // Step by step, so that the copy has no temporaries left to place.
  for (const Step& step : plan.steps()) {
    plan_.add<Problem>();
    plan_.steps().back() = step;
  }

  const auto relocate = [&](auto* step, const Operand* exception = nullptr) {
    if (step == nullptr) return;
    for (Operand& operand : step->operands) {
      if (operand.data != nullptr && &operand != exception)
        relocations_.push_back({&operand, arena.locate(operand.data)});
    }
  };
  for (Step& step : plan_.steps()) {
    relocate(std::get_if<Problem>(&step));
    relocate(std::get_if<Fused>(&step));
    relocate(std::get_if<ElementwiseProblem>(&step));
    relocate(std::get_if<LrnProblem>(&step));
    auto* const merge = std::get_if<MergeProblem>(&step);
    Operand* const listed = merge != nullptr && merge->counts_on_host
                                ? &merge->operands[MergeProblem::kCounts]
                                : nullptr;
    relocate(merge, listed);
    if (listed == nullptr) continue;
    const auto* const first = static_cast<const double*>(listed->data);
    counts_.assign(first, first + merge->length);
    listed->data = counts_.data();
  }
}

/// The core can't read a tensor of counts when it plans.
void Recording::check_counts() {
  const auto* const merge = std::get_if<MergeProblem>(plan_.steps().data());
  if (merge == nullptr || !merge->has(MergeProblem::kCounts)) return;
  const Operand& counts = merge->operands[MergeProblem::kCounts];
  for (Index group = 0; group < merge->groups; ++group) {
    const Index first = merge->kept().offset(MergeProblem::kCounts, group);
    for (Index part = 0; part < merge->length; ++part) {
      const double count = read_number(
          counts.data, counts.dtype, first + merge->reduced().offset(MergeProblem::kCounts, part));
      if (!(count >= 0 && count <= 0x1p63)) {
        fail(ErrorCode::invalid_value, operation_, "counts holds ", count,
             ", but every count must be between 0 and 2^63");
      }
    }
  }
}

void Recording::run() {
  for (const auto& [operand, position] : relocations_) {
    // NOLINTNEXTLINE(*-no-int-to-ptr)
    operand->data = reinterpret_cast<void*>(addresses_[position.buffer] +
                                            static_cast<std::uintptr_t>(position.offset));
  }
  check_counts();
  static constexpr Context kContext;
  cpu_backend().execute(plan_, {operation_, Device::cpu(), &kContext});
}

}  // namespace normkit::js
