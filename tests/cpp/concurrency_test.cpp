// Many host threads calling at once. Scratch memory that two of them shared would change some bits.
#include <chrono>

#include "normkit/memory.hpp"
#include "normkit/runtime.hpp"
#include "support/background.hpp"
#include "support/fixture.hpp"
#include "support/refusal.hpp"
#include "support/repeatable_call.hpp"

namespace normkit::test {
namespace {

constexpr int kRounds = 3;

void expect_its_bits(const RepeatableCall& call, Index /*number*/) {
  EXPECT_TRUE(call.gives_its_bits());
}

void expect_errors_to_leave_others_alone(const Backend& backend) {
  const auto calls = calls_with_scratch(backend);
  const Buffer buffer(64, backend.device);
  const MutableTensorView x(buffer.data(), DType::float32, {16}, {}, backend.device);
  const Background failing([&] {
    EXPECT_TRUE(throws([&] { layer_norm(x, x, {.eps = -1}); }, ErrorCode::invalid_value, {"eps"}));
    EXPECT_TRUE(
        throws([&] { (void)Buffer(SIZE_MAX, backend.device); }, ErrorCode::out_of_memory, {}));
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  });
  run_side_by_side(calls, kRounds, expect_its_bits);
}

void expect_no_buffer_handed_out_twice(Device device) {
  std::vector<std::thread> owners;
  for (const int mark : {1, 2, 3, 4}) {
    owners.emplace_back([=] {
      for (int turn = 0; turn < 30; ++turn) {
        // Large enough for the host's pool of freed blocks.
        const std::vector<char> sent(std::size_t{150'000} << (turn % 2), static_cast<char>(mark));
        const Buffer buffer(sent.size(), device);
        copy_bytes(buffer.data(), device, sent.data(), Device::cpu(), sent.size());
        std::this_thread::yield();
        std::vector<char> found(sent.size());
        copy_bytes(found.data(), Device::cpu(), buffer.data(), device, found.size());
        ASSERT_TRUE(found == sent);
      }
    });
  }
  for (std::thread& owner : owners) owner.join();
}

NORMKIT_SUITE(Concurrency, each_backend(DeviceKind::cpu));

TEST_P(Concurrency, CallersShareNoScratch) {
  set_num_threads(1);
  const auto calls = calls_with_scratch(backend(), 2);
  for (const RepeatableCall& call : calls) ASSERT_GT(call.required_scratch_bytes(), 0U);
  run_side_by_side(calls, kRounds, expect_its_bits);
}

TEST_P(Concurrency, ErrorsLeaveOthersAlone) { expect_errors_to_leave_others_alone(backend()); }

TEST_P(Concurrency, NoBufferIsHandedOutTwice) { expect_no_buffer_handed_out_twice(device()); }

TEST_P(Concurrency, ThreadedCallsShareThePool) {
  set_num_threads(1);
  const auto calls = calls_with_scratch(backend(), 2);
  set_num_threads(4);
  run_side_by_side(calls, kRounds, expect_its_bits);
}

TEST_P(Concurrency, SettingsMayChangeDuringCalls) {
  const auto calls = calls_with_scratch(backend());
  const std::string instruction_set = get_instruction_set();
  const Background changing([&, random = Random(1)]() mutable {
    const int count = random.small(1, 9);
    set_num_threads(count);
    EXPECT_EQ(get_num_threads(), count);
    // Another set would give other bits.
    set_instruction_set(instruction_set);
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  });
  run_side_by_side(calls, 2 * kRounds, expect_its_bits);
}

// All on one queue. cuda/stream_test.cpp gives each thread a stream.
NORMKIT_SUITE(SharedDevice, first_of({DeviceKind::cuda, DeviceKind::webgpu}));

TEST_P(SharedDevice, CallersShareNoScratch) {
  run_side_by_side(calls_with_scratch(backend(), 2), kRounds, expect_its_bits);
}

TEST_P(SharedDevice, ErrorsLeaveOthersAlone) { expect_errors_to_leave_others_alone(backend()); }

TEST_P(SharedDevice, NoBufferIsHandedOutTwice) { expect_no_buffer_handed_out_twice(device()); }

}  // namespace
}  // namespace normkit::test
