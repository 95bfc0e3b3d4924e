#include "process/small_calls.hpp"

#include "normkit/memory.hpp"
#include "operators/backward.hpp"
#include "support/plain_call.hpp"
#include "support/refusal.hpp"

namespace normkit::test {

SmallCalls::SmallCalls(const Backend& backend) : device_(backend.device) {
  Random random(1);
  const auto add = [&](const Operator& op, const Scenario& scenario) {
    calls_.emplace_back(plain_call(op, scenario, random), device_);
  };
  add(kLayerNorm, {.shape = {2, 16}});
  add(kAddRmsNorm, {.shape = {4, 8}, .axes = {0}});
  add(kLrn, {.shape = {1, 2, 600}, .axes = {1}});
  if (device_.kind != DeviceKind::webgpu) add(kLayerNormBackward, {.shape = {2, 16}});
}

void SmallCalls::make(Index count) const {
  for (Index i = 0; i < count; ++i) {
    calls_[i % calls_.size()].run();
    if (i % 100 != 0) continue;
    const Buffer buffer(i % 200 == 0 ? 4096 : 200'000, device_);
    const MutableTensorView x(buffer.data(), DType::float32, {1024}, {}, device_);
    rms_norm(x, x);
    ASSERT_TRUE(throws([&] { layer_norm(x, x, {.eps = -1}); }, ErrorCode::invalid_value, {}));
    ASSERT_TRUE(throws([&] { (void)Buffer(SIZE_MAX, device_); }, ErrorCode::out_of_memory, {}));
  }
  for (const RepeatableCall& call : calls_) EXPECT_TRUE(call.gives_its_bits());
}

}  // namespace normkit::test
