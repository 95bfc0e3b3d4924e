// Tensor helpers, settings, back-end information and memory.
#include <cstdint>
#include <cstring>

#include "normkit/normkit.hpp"
#include "support/fixture.hpp"
#include "support/refusal.hpp"

namespace normkit::test {
namespace {

constexpr ErrorCode kBadValue = ErrorCode::invalid_value;

TEST(Tensor, RankIsLimitedTo16) {
  const std::vector<Index> ones(17, 1);
  EXPECT_TRUE(throws([&] { (void)Dims(ones, "lrn", "x"); }, kBadValue, {"lrn: x", "17", "16"}));
  Dims full(std::span<const Index>(ones).first(16));
  EXPECT_TRUE(throws([&] { full.push_back(1); }, kBadValue, {"17", "16"}));
}

TEST(Tensor, ViewsAreRowMajorByDefault) {
  std::array<double, 24> values{};
  const TensorView view(values.data(), {2, 3, 4});
  EXPECT_EQ(view.dtype, DType::float64);
  EXPECT_EQ(view.strides, (Dims{12, 4, 1}));
  EXPECT_EQ(view.device, Device::cpu());
}

TEST(Tensor, DenseStridesKeepTheMemoryOrder) {
  const auto like = [](const Dims& strides) {
    return normkit::to_string(dense_strides_like({nullptr, DType::float32, {2, 3, 4}, strides}));
  };
  EXPECT_EQ(like({12, 1, 3}), "(12, 1, 3)");
  EXPECT_EQ(like({100, 2, -10}), "(12, 1, 3)");
  EXPECT_EQ(like({0, 0, 1}), "(12, 4, 1)");
}

TEST(Tensor, StatisticsKeepTheReducedAxes) {
  EXPECT_EQ(statistics_shape({2, 3, 4}, {-1, 0}), (Dims{1, 3, 1}));
  EXPECT_EQ(statistics_shape({2, 3}, {}), (Dims{2, 3}));
  EXPECT_TRUE(
      throws([] { statistics_shape({2, 3}, {2}, "moments"); }, kBadValue, {"moments: ", "2"}));
}

TEST(Backends, EachHasDevicesOrAReason) {
  const std::vector<BackendInfo> list = backends();
  ASSERT_GE(list.size(), 2U);
  EXPECT_EQ(list[0].name, "cpu");
  EXPECT_EQ(list[0].devices.size(), 1U);
  for (const BackendInfo& info : list) {
    EXPECT_NE(info.devices.empty(), info.unavailable_reason.empty()) << info.name;
  }
}

TEST(Backends, AMissingDeviceIsAnErrorAndNeverTheCpu) {
  std::array<float, 2> values = {3, 4};
  const MutableTensorView view(values.data(), {2}, {}, Device::cuda(999));
  EXPECT_THROW(lp_normalize(view, view), Error);
  EXPECT_THROW(Buffer(16, view.device), Error);
  EXPECT_EQ(values[0], 3);
}

NORMKIT_SUITE(Settings, each_backend(DeviceKind::cpu));

TEST_P(Settings, ABadOneChangesNothing) {
  set_num_threads(5);
  EXPECT_TRUE(throws([] { set_num_threads(0); }, kBadValue, {"set_num_threads: ", "0", "1"}));
  EXPECT_EQ(get_num_threads(), 5);
  EXPECT_THROW(set_instruction_set("mmx"), Error);
  EXPECT_EQ(get_instruction_set(), backend().name);
}

NORMKIT_SUITE(Memory, each_backend());

TEST_P(Memory, BuffersAreAlignedAndHoldTheirBytes) {
  for (const std::size_t size : {1, 1000, 5'000'001}) {
    std::vector<std::uint8_t> sent(size);
    for (std::size_t i = 0; i < size; ++i) sent[i] = i % 251;
    Buffer first(size, device());
    copy_bytes(first.data(), device(), sent.data(), Device::cpu(), size);
    const Buffer moved = std::move(first);
    const Buffer second(size, device());
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(second.data()) % 64, 0U);
    EXPECT_EQ(moved.size(), size);
    copy_bytes(second.data(), device(), moved.data(), moved.device(), size);
    synchronize(device());
    std::vector<std::uint8_t> received(size);
    copy_bytes(received.data(), Device::cpu(), second.data(), device(), size);
    EXPECT_TRUE(received == sent);
  }
}

TEST_P(Memory, RunningOutIsAnErrorAndTheNextCallWorks) {
  for (const std::size_t size : {std::size_t{1} << 60, SIZE_MAX}) {
    EXPECT_TRUE(throws([&] { (void)Buffer(size, device()); }, ErrorCode::out_of_memory, {}));
  }
  Random random(1);
  check(random_call(kLayerNorm, {.shape = {4, 100}}, random));
}

}  // namespace
}  // namespace normkit::test
