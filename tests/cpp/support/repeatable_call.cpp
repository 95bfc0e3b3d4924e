#include "support/repeatable_call.hpp"

#include <atomic>
#include <thread>
#include <utility>

#include "normkit/memory.hpp"
#include "operators/backward.hpp"
#include "support/judge.hpp"
#include "support/plain_call.hpp"

namespace normkit::test {

RepeatableCall::RepeatableCall(Call call, Device device)
    : call_(std::move(call)), expected_(execute(call_, device)), placed_(call_, device) {}

testing::AssertionResult RepeatableCall::gave_its_bits() const {
  testing::AssertionResult verdict = has_same_bits(placed_.results(), expected_);
  for (const auto& [name, output] : call_.outputs) {
    const Array spoiled(output.dtype, output.shape, {kNan});
    const MutableTensorView& view = placed_.views.at(name);
    copy_bytes(view.data, view.device, spoiled.bytes.data(), Device::cpu(), spoiled.bytes.size());
  }
  return verdict ? verdict : verdict << " in " << to_string(call_);
}

testing::AssertionResult RepeatableCall::gives_its_bits(const Context& context) const {
  run(context);
  synchronize(placed_.views.at("x").device, context.stream);
  return gave_its_bits();
}

std::deque<RepeatableCall> calls_with_scratch(const Backend& backend, int copies) {
  // A GPU keeps shorter groups on the chip.
  const Index length = backend.device.kind == DeviceKind::cuda ? 2'000'003 : 150'001;
  std::vector<std::pair<const Operator*, Scenario>> scenarios = {
      {&kLayerNorm, {.shape = {1, length}}},
      {&kAddRmsNorm, {.shape = {length / 3, 3}, .axes = {0}}},
      {&kLrn, {.shape = {2, 24, 3001}, .axes = {1}}}};
  if (backend.device.kind != DeviceKind::webgpu) {
    scenarios.push_back({&kLayerNormBackward, {.shape = {150, 768}}});
    scenarios.push_back({&kGroupNormBackward, {.shape = {2, 6, 10'001}, .groups = 2}});
  }
  // Its blocks wait for one another, and it takes all that an H100 holds.
  if (backend.device.kind == DeviceKind::cuda)
    scenarios.push_back({&kRmsNorm, {.shape = {7, Index{1} << 20}}});
  Random random(1);
  std::deque<RepeatableCall> calls;
  for (const auto& [op, scenario] : scenarios) {
    for (int copy = 0; copy < copies; ++copy)
      calls.emplace_back(plain_call(*op, scenario, random), backend.device);
  }
  return calls;
}

void run_side_by_side(const std::deque<RepeatableCall>& calls, int rounds,
                      const std::function<void(const RepeatableCall&, Index number)>& turn) {
  std::atomic<Index> arrivals = 0;  // Not std::barrier, which can hang in MinGW's GCC 12.
  std::vector<std::thread> callers;
  callers.reserve(calls.size());
  for (Index number = 0; number < std::ssize(calls); ++number) {
    callers.emplace_back([&, number] {
      for (int round = 0; round < rounds; ++round) {
        ++arrivals;
        while (arrivals < (round + 1) * std::ssize(calls)) std::this_thread::yield();
        EXPECT_NO_THROW(turn(calls[number], number));
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
}

}  // namespace normkit::test
