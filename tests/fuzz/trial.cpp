#include "trial.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "require.hpp"

namespace normkit::fuzz {
namespace {

constexpr std::size_t kMostScratchBytes = std::size_t{1} << 24;

void run_backwards(void* /*user*/, int count, normkit_task task, void* argument) {
  while (count > 0) task(argument, --count);
}

void require_orderly(const Outcome& outcome) {
  require(outcome.status != NORMKIT_UNEXPECTED, "bad input has a status of its own",
          outcome.message.c_str());
  require(outcome.status == NORMKIT_OK || !outcome.message.empty(), "a refusal has a message");
}

}  // namespace

Dims select(const Dims& shape, const Dims& axes, bool on_axes, bool keep_rank) {
  Dims lengths;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const auto names_it = [&](std::int64_t at) { return at == axis || at == axis - shape.size(); };
    if (std::any_of(axes.begin(), axes.end(), names_it) == on_axes) {
      lengths.push_back(shape[axis]);
    } else if (keep_rank) {
      lengths.push_back(1);
    }
  }
  return lengths;
}

Trial::Trial(Choices& choices)
    : choose(choices), memory(choices), shape(draw_shape()), dtype(float_type()) {}

Dims Trial::draw_shape() {
  const int rank = choose.among({4, 2, 3, 4, 2, 1, 5, 0, 7, kMaxRank});
  const bool may_be_huge = choose.below(4) == 3;
  Dims lengths;
  while (lengths.size() < rank) {
    if (may_be_huge && choose.below(3) == 2) {
      lengths.push_back(std::int64_t{1} << choose.below(59));
    } else if (rank > 5) {
      lengths.push_back(choose.among({1, 1, 2}));
    } else {
      lengths.push_back(choose.mostly<std::int64_t>(
          choose.among({2, 1, 3, 4, 2, 1, 3, 6, 0, 5, 8, 15, 16, 33, 130, 1025})));
    }
  }
  return lengths;
}

DType Trial::float_type() {
  return choose.among({DType::float32, DType::float16, DType::bfloat16, DType::float64});
}

std::int64_t Trial::length(int which) const { return which < shape.size() ? shape[which] : 1; }

std::int64_t Trial::axis() {
  const auto from_start = static_cast<std::int64_t>(choose.below(std::max(shape.size(), 1)));
  return choose.mostly(choose.coin() ? from_start - shape.size() : from_start);
}

Dims Trial::axes() {
  Dims chosen;
  for (int each = 0; each < shape.size(); ++each) {
    if (choose.coin()) chosen.push_back(choose.coin() ? each - shape.size() : each);
  }
  if (chosen.size() < kMaxRank && choose.rarely()) chosen.push_back(axis());
  if (select(shape, chosen, true, false).size() != chosen.size())
    expect_refusal("an axis is repeated or out of range");
  return chosen;
}

std::int64_t Trial::groups() {
  const std::int64_t channels = std::max<std::int64_t>(length(1), 1);
  return choose.mostly(std::gcd(channels, choose.among<std::int64_t>({1, 2, 3, 4, channels})));
}

double Trial::non_negative(double usual) {
  const double value = choose.real(usual);
  if (!std::isfinite(value) || value < 0) expect_refusal("a constant is negative or not finite");
  return value;
}

Dims Trial::draw_strides(const Dims& lengths, bool is_output) {
  Dims strides = row_major_strides(lengths);
  if (lengths.empty() || choose.coin()) return strides;
  std::vector<int> order(lengths.size());
  std::iota(order.rbegin(), order.rend(), 0);
  std::swap(order[0], order[choose.below(order.size())]);
  std::uint64_t step = 1;  // Unsigned, since it wraps round for an impossible shape.
  for (const int each : order) {
    step *= choose.among({1, 1, 1, 2});
    const int factor = choose.among({1, 1, 1, -1, is_output ? 1 : 0});
    strides[each] = choose.mostly(static_cast<std::int64_t>(step * factor));
    step *= static_cast<std::uint64_t>(lengths[each]);
  }
  if (choose.below(16) == 15) {
    for (const int each : order) strides[each] = static_cast<std::int64_t>(choose.below(32)) - 8;
  }
  return strides;
}

Tensor Trial::tensor(const Dims& wanted_shape, DType wanted_dtype, bool is_output) {
  Dims lengths = choose.rarely() ? draw_shape() : wanted_shape;
  if (std::any_of(lengths.begin(), lengths.end(), [](std::int64_t each) { return each < 0; }))
    expect_refusal("a length is negative");
  MutableTensorView view(nullptr, choose.mostly(wanted_dtype), lengths,
                         draw_strides(lengths, is_output));
  if (choose.rarely()) view.device = {choose.mostly(DeviceKind::cpu), choose.mostly(1)};
  if (is_output && !memory.tensors().empty() && choose.below(8) == 7) {
    view.strides = choose.among(memory.tensors()).view.strides;
    if (view.strides.size() != lengths.size()) view.strides = row_major_strides(lengths);
  }

  Tensor placed = memory.place(view, is_output);
  if (!placed.is_backed) forbid_running();
  if (choose.rarely()) {
    placed.view.data = nullptr;
    if (!is_empty(lengths)) expect_refusal("a tensor's data is null");
  }
  return placed;
}

normkit_context Trial::draw_context() {
  normkit_context context = NORMKIT_CONTEXT_INIT;
  if (choose.coin()) {
    context.parallel_for = run_backwards;
    context.parallel_for_threads = choose.mostly(choose.among<std::size_t>({1, 2, 7, 64, 1000}));
  }
  return context;
}

bool Trial::lend_scratch(normkit_context& context, std::size_t needed) {
  if (needed == 0 || choose.coin()) return false;
  if (is_all_seen_ && choose.rarely()) {
    context.scratch = memory.tensors().back().view.data;
    context.scratch_bytes = choose.coin() ? needed : SIZE_MAX;
    if (!is_empty(memory.tensors().back().view.shape)) return true;
  }
  const bool is_short = choose.rarely();
  const std::size_t misalignment = choose.among({16, 1, 4, 63});
  context.scratch_bytes = is_short ? needed - 1 : needed;
  context.scratch =
      static_cast<char*>(memory.allocate(misalignment + context.scratch_bytes)) + misalignment;
  return is_short;
}

void Trial::attempt(const Call& call) {
  normkit_context context = draw_context();
  std::size_t needed = 0;
  context.required_scratch_bytes = &needed;
  const Outcome query = call(context);
  require_orderly(query);
  memory.require_unchanged();
  if (fault_ != nullptr && is_all_seen_)
    require(query.status != NORMKIT_OK, "bad input is refused", fault_);
  if (!may_run_) return;

  require(needed <= kMostScratchBytes, "small tensors need little scratch memory");
  context.required_scratch_bytes = nullptr;
  const bool is_unfit = query.status == NORMKIT_OK && lend_scratch(context, needed);
  const Outcome run = call(context);
  require(run.status == (is_unfit ? NORMKIT_INVALID_VALUE : query.status),
          "a call ends as its query did, given fit scratch memory",
          (query.message + run.message).c_str());
  if (run.status != NORMKIT_OK) return memory.require_unchanged();
  memory.require_only_outputs_changed();
  if (is_all_seen_) memory.require_outputs_apart();
}

}  // namespace normkit::fuzz
