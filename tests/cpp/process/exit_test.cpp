// A process may end with work in flight.
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <thread>

#include "normkit/normkit.h"
#include "normkit/normkit.hpp"
#include "support/fixture.hpp"

namespace normkit::test {
namespace {

constexpr int kStatus = 7;

/// Made before `main`, so it ends after the statics that calls make, the drivers' among them. It
/// then gives other threads time to trip over those.
struct Lingering {
  bool is_wanted = false;
  ~Lingering() {
    if (is_wanted) std::this_thread::sleep_for(std::chrono::milliseconds(200));
  }
} lingering;

/// On WebGPU, each width needs a shader of its own.
void call_with_width(const Buffer& buffer, Index width) {
  const MutableTensorView x(buffer.data(), DType::float32, {64, width}, {}, buffer.device());
  layer_norm(x, x);
}

[[noreturn]] void exit_and_linger() {
  lingering.is_wanted = true;
  std::exit(kStatus);
}

[[noreturn]] void exit_after_queueing(Device device) {
  static const Buffer buffer(Index{1} << 20, device);
  for (Index i = 0; i < 50; ++i) call_with_width(buffer, 1000 + i % 2);
  exit_and_linger();
}

enum class WhenRefused : bool { stop, retry };

[[noreturn]] void exit_during(const std::function<void(Index turn)>& action, int threads = 2,
                              WhenRefused when_refused = WhenRefused::stop) {
  static std::atomic<Index> turns = 0;
  for (int i = 0; i < threads; ++i) {
    std::thread([action, when_refused] {
      for (;;) {
        try {
          action(turns++);
        } catch (const Error& error) {
          if (error.code() != ErrorCode::unavailable) throw;
          if (when_refused == WhenRefused::stop) return;
        }
      }
    }).detach();
  }
  // Each thread begins one turn at once; any more show that calls have finished.
  while (turns < threads + 2) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  exit_and_linger();
}

class Exit : public Fixture {
 protected:
  // This starts the program afresh, where a plain fork would lose the devices.
  Exit() { testing::GTEST_FLAG(death_test_style) = "threadsafe"; }
};
INSTANTIATE_TEST_SUITE_P(
    , Exit, testing::ValuesIn(first_of({DeviceKind::cpu, DeviceKind::cuda, DeviceKind::webgpu})),
    testing::PrintToStringParamName());

TEST_P(Exit, WorkNeedNotBeAwaited) {
  EXPECT_EXIT(exit_after_queueing(device()), testing::ExitedWithCode(kStatus), "");
}

TEST_P(Exit, OtherThreadsMayBeInsideCalls) {
  set_num_threads(3);
  const auto call = [](Index turn) {
    call_with_width(Buffer(Index{1} << 20, device()), 500 + turn % 1000);
  };
  EXPECT_EXIT(exit_during(call), testing::ExitedWithCode(kStatus), "");
}

NORMKIT_SUITE(ExitFromWebGpu, first_of({DeviceKind::webgpu}));

TEST_P(ExitFromWebGpu, OtherThreadsMayRetryWhenRefused) {
  testing::GTEST_FLAG(death_test_style) = "threadsafe";
  const auto call = [](Index /*turn*/) { call_with_width(Buffer(Index{1} << 20, device()), 500); };
  EXPECT_EXIT(exit_during(call, 16, WhenRefused::retry), testing::ExitedWithCode(kStatus), "");
}

bool has_loaded(const std::string& library) {
  std::ostringstream maps;
  maps << std::ifstream("/proc/self/maps").rdbuf();
  return maps.view().find(library) != std::string::npos;
}

/// Exits a little after the call has loaded `library`, or has turned out not to.
[[noreturn]] void exit_during_first_use(Device device, const std::string& library, int delay) {
  static std::atomic<bool> has_ended = false;
  std::thread([device] {
    try {
      call_with_width(Buffer(Index{1} << 20, device), 500);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unavailable) throw;
    }
    has_ended = true;
  }).detach();
  while (!has_ended && !has_loaded(library))
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  std::this_thread::sleep_for(std::chrono::milliseconds(delay));
  exit_and_linger();
}

// Not a `Fixture`, which would load the driver beforehand. The parameter is in milliseconds.
class ExitInFirstUse : public testing::TestWithParam<int> {
 protected:
  ExitInFirstUse() { testing::GTEST_FLAG(death_test_style) = "threadsafe"; }
};
INSTANTIATE_TEST_SUITE_P(, ExitInFirstUse, testing::Values(0, 15, 40, 60, 100));

TEST_P(ExitInFirstUse, OfWebGpu) {
  EXPECT_EXIT(exit_during_first_use(Device::webgpu(), "libvulkan.so", GetParam()),
              testing::ExitedWithCode(kStatus), "");
}

TEST_P(ExitInFirstUse, OfCuda) {
  EXPECT_EXIT(exit_during_first_use(Device::cuda(), "libcuda.so", GetParam()),
              testing::ExitedWithCode(kStatus), "");
}

NORMKIT_SUITE(ExitFromC, first_of({DeviceKind::cpu}));

TEST_P(ExitFromC, NamesStayValidForOtherThreads) {
  testing::GTEST_FLAG(death_test_style) = "threadsafe";
  const auto read_name = [expected = backend().name](Index /*turn*/) {
    const char* name = "";
    if (normkit_get_instruction_set(&name) != NORMKIT_OK || name != expected) std::abort();
  };
  EXPECT_EXIT(exit_during(read_name), testing::ExitedWithCode(kStatus), "");
}

}  // namespace
}  // namespace normkit::test
