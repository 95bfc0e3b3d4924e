// Exhausting and leaking a CUDA device's memory. These need the device to themselves.
#include <cuda_runtime_api.h>

#include <vector>

#include "normkit/backward.hpp"
#include "normkit/memory.hpp"
#include "process/small_calls.hpp"
#include "support/fixture.hpp"
#include "support/refusal.hpp"

namespace normkit::test {
namespace {

Index free_device_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  EXPECT_EQ(cudaMemGetInfo(&free, &total), cudaSuccess);
  return static_cast<Index>(free);
}

/// Leaves less than about 16 MiB.
std::vector<Buffer> take_all_memory(Device device) {
  std::vector<Buffer> taken;
  for (std::size_t bytes = std::size_t{1} << 36; bytes >= std::size_t{1} << 24;) {
    try {
      taken.emplace_back(bytes, device);
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::out_of_memory) << error.what();
      bytes /= 2;
    }
  }
  return taken;
}

NORMKIT_SUITE(SlowDeviceMemory, each_backend(DeviceKind::cuda));

TEST_P(SlowDeviceMemory, RunningOutOfScratchIsAnErrorAndTheNextCallWorks) {
  const auto calls = calls_with_scratch(backend());
  // The gradients of so many groups need tables larger than what normkit's pool keeps.
  const Dims shape = {Index{1} << 24, 2};
  const std::size_t bytes = element_count(shape) * sizeof(float);
  const Buffer input(bytes, device());
  const Buffer output(bytes, device());
  ASSERT_EQ(cudaMemset(input.data(), 0, bytes), cudaSuccess);
  ASSERT_EQ(cudaMemset(output.data(), 0xff, bytes), cudaSuccess);
  const TensorView zeros(input.data(), DType::float32, shape, {}, device());
  const MutableTensorView dx(output.data(), DType::float32, shape, {}, device());
  const auto call = [&](const Context& context) {
    layer_norm_backward(zeros, zeros, dx, {}, context);
  };
  std::size_t required = 0;
  call({.required_scratch_bytes = &required});
  ASSERT_GT(required, std::size_t{256} << 20);
  {
    const std::vector<Buffer> taken = take_all_memory(device());
    EXPECT_TRUE(throws([&] { call({}); }, ErrorCode::out_of_memory,
                       {"layer_norm_backward: ", "device memory"}));
  }
  call({});
  float last = -1;
  copy_bytes(&last, Device::cpu(), static_cast<float*>(dx.data) + element_count(shape) - 1,
             device(), sizeof last);
  EXPECT_EQ(last, 0);
  for (const RepeatableCall& other : calls) EXPECT_TRUE(other.gives_its_bits());
}

TEST_P(SlowDeviceMemory, AMillionCallsLeakNone) {
  const SmallCalls calls(backend());
  calls.make(20'000);
  const Index before = free_device_bytes();
  calls.make(1'000'000);
  // A quarter of the calls take scratch memory, in blocks of at least 256 bytes.
  EXPECT_LT(before - free_device_bytes(), Index{8} << 20);
}

}  // namespace
}  // namespace normkit::test
