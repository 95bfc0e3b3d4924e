// The suite's own instruments: a judge that passed everything would hide every fault.
#include <cmath>
#include <cstring>

#include "support/fixture.hpp"

namespace normkit::test {
namespace {

const Backend& cpu() { return all_backends().front(); }

bool allows(DType dtype, double found, Real exact) {
  return Allowance(cpu(), dtype, dtype).share_used(found, {exact, abs(exact)}) <= 1;
}

TEST(Formats, EverySixteenBitNumberSurvivesARoundTrip) {
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    for (unsigned pattern = 0; pattern <= 0xffff; ++pattern) {
      const auto bytes =
          std::bit_cast<std::array<std::byte, 2>>(static_cast<std::uint16_t>(pattern));
      const double value = load(dtype, bytes.data());
      std::array<std::byte, 2> again{};
      store(dtype, again.data(), value);
      ASSERT_TRUE(std::isnan(value) ? std::isnan(load(dtype, again.data())) : again == bytes)
          << pattern;
      if (dtype == DType::bfloat16 && !std::isnan(value)) {
        ASSERT_EQ(value, std::bit_cast<float>(pattern << 16));
      }
    }
  }
}

TEST(Formats, Float16RoundsToNearestEven) {
  const Array array(DType::float16, {6}, {2049, 2051, 65519, 65520, 0x1p-25, 0x3p-25});
  const std::array<double, 6> expected = {2048, 2052, 65504, kInfinity, 0, 0x1p-23};
  for (Index i = 0; i < array.size(); ++i) EXPECT_EQ(array[i], expected.at(i));
}

TEST(Judge, AllowsWhatTheContractDoesAndNoMore) {
  EXPECT_TRUE(allows(DType::float32, 1 + 0.99e-6, 1));
  EXPECT_FALSE(allows(DType::float32, 1 + 1.01e-6, 1));
  EXPECT_TRUE(allows(DType::float64, 1 + 1.8e-15, 1));
  EXPECT_FALSE(allows(DType::float64, 1 + 2.3e-15, 1));
  EXPECT_TRUE(allows(DType::bfloat16, 128, 128.5));
  EXPECT_FALSE(allows(DType::bfloat16, 128, 128.501));
  EXPECT_TRUE(allows(DType::float32, 0, 1e-38));
  EXPECT_FALSE(allows(DType::float32, 0, 2e-38));
  EXPECT_FALSE(allows(DType::float16, 0, 0x1p-24));
  EXPECT_FALSE(allows(DType::float32, kNan, 1));
  EXPECT_FALSE(allows(DType::float32, 0, kNan));
  EXPECT_FALSE(allows(DType::float32, kInfinity, 3e38));
}

TEST(Judge, KnowsTheCentreOfAFloat64RowNear1e15) {
  Call call = {.op = &kLayerNorm, .options = {.numbers = {{"eps", 0}}}};
  call.set_input("x", Array(DType::float64, {3}, {1e15, 1e15, 1e15 + 1}));
  call.add_y();
  const auto passes = [&](double error) {
    const double half = std::sqrt(0.5);
    const Array y(DType::float64, {3}, {-half, -half + error, 2 * half});
    return static_cast<bool>(is_accurate(call, {{"y", y}}, cpu()));
  };
  EXPECT_TRUE(passes(0));
  EXPECT_FALSE(passes(3e-15));
}

TEST(Guards, SeeAWriteBeforeBetweenAndAfterTheRows) {
  for (const Index element : {-1, 3, 7}) {
    const StoredTensor tensor(DType::float32, {2, 3}, {.strides = {4, 1}}, Device::cpu());
    EXPECT_FALSE(tensor.read().stray_write);
    EXPECT_TRUE(is_poison(tensor.read().values, 5));
    static_cast<float*>(tensor.view().data)[element] = 0;
    EXPECT_EQ(tensor.read().stray_write, 4 * element);
    EXPECT_FALSE(tensor.is_unchanged());
  }
}

}  // namespace
}  // namespace normkit::test
