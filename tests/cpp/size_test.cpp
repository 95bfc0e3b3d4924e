// Tensors at sizes where sums stall, stores bypass the cache and 32-bit offsets wrap.
#include <algorithm>
#include <cmath>

#include "normkit/memory.hpp"
#include "support/fixture.hpp"
#include "support/samples.hpp"

namespace normkit::test {
namespace {

/// Fills the rest of `buffer` with copies of its first `period` bytes.
void repeat(const Buffer& buffer, std::size_t period) {
  auto* bytes = static_cast<std::byte*>(buffer.data());
  for (std::size_t done = period; done < buffer.size(); done *= 2) {
    copy_bytes(bytes + done, buffer.device(), bytes, buffer.device(),
               std::min(done, buffer.size() - done));
  }
}

/// A dense tensor too large for the oracles: a small block repeated along axis 0.
class Repeated {
 public:
  Repeated(const Array& block, Index times, Device device)
      : block_(block), buffer_(block.bytes.size() * times, device) {
    copy_bytes(buffer_.data(), device, block.bytes.data(), Device::cpu(), block.bytes.size());
    repeat(buffer_, block.bytes.size());
    Dims shape = block.shape;
    shape[0] *= times;
    view = MutableTensorView(buffer_.data(), block.dtype, shape, {}, device);
  }

  [[nodiscard]] Array block(Index number) const {
    Array array = block_;
    copy_bytes(array.bytes.data(), Device::cpu(),
               static_cast<std::byte*>(view.data) + number * array.bytes.size(), view.device,
               array.bytes.size());
    return array;
  }

  MutableTensorView view;

 private:
  Array block_;
  Buffer buffer_;
};

Call plain_call(const Operator& op, Array x, const Dims& axes) {
  Call call = {.op = &op, .options = {.axes = axes}};
  if (&op == &kLrn) call.options.numbers["size"] = 5;
  call.set_input("x", std::move(x));
  call.add_y();
  return call;
}

/// Runs `small` with its x repeated, and judges every `step`th repeat of y, and the last.
void check_repeated(const Call& small, Index times, Index step, bool in_place,
                    const Backend& backend) {
  const Array& block = small.input("x");
  const Repeated x(block, times, backend.device);
  std::optional<Repeated> separate;
  const Repeated& y =
      in_place ? x
               : separate.emplace(Array(block.dtype, block.shape, {kNan}), times, backend.device);
  Views views;
  views["x"] = x.view;
  views["y"] = y.view;
  small.op->invoke(views, small.options, {});

  Array accurate;
  for (Index number = times - 1; number >= 0; number -= step) {
    const Array found = y.block(number);
    if (found.bytes == accurate.bytes) continue;
    ASSERT_TRUE(is_accurate(small, {{"y", found}}, backend))
        << "in repeat " << number << " of " << times;
    accurate = found;
  }
}

NORMKIT_SUITE(LargeTensors, each_backend());

TEST_P(LargeTensors, RowOf2To25EqualValues) {
  constexpr Index kBlock = Index{1} << 12;
  constexpr Index kTimes = Index{1} << 13;
  for (const DType type : kFloatTypes) {
    if (!backend().has(type)) continue;
    SCOPED_TRACE(normkit::to_string(type));
    const Array block(type, {kBlock}, {0.7});
    const Repeated x(block, kTimes, device());
    const Repeated y(block, kTimes, device());
    const Allowance allowance(backend(), type, type);
    const auto expect_everywhere = [&](Real value, Real scale) {
      for (const Index number : {Index{0}, kTimes / 2, kTimes - 1}) {
        const Array found = y.block(number);
        for (Index i = 0; i < kBlock; ++i) {
          ASSERT_LE(allowance.share_used(found[i], {value, scale}), 1)
              << found[i] << " for " << value;
        }
      }
    };
    layer_norm(x.view, y.view, {.eps = 0});
    expect_everywhere(0, 1);
    lp_normalize(x.view, y.view, {.p = 1});
    expect_everywhere(0x1p-25, 0x1p-25);
    lp_normalize(x.view, y.view);
    expect_everywhere(std::sqrt(0x1p-25L), std::sqrt(0x1p-25L));
  }
}

TEST_P(LargeTensors, OutputsPast64Megabytes) {
  const std::array<std::pair<const Operator*, Scenario>, 6> cases = {{
      {&kLayerNorm, {.shape = {8, 4096}, .dtype = DType::bfloat16}},
      {&kLayerNorm, {.shape = {7, 1001}}},
      {&kLpNormalize, {.shape = {33, 100}, .dtype = DType::float16}},
      {&kLpNormalize, {.shape = {1, 24, 1027}, .axes = {1}, .dtype = DType::float64}},
      {&kLrn, {.shape = {1, 16, 729}, .axes = {1}}},
      {&kLrn, {.shape = {50, 96}, .axes = {1}, .dtype = DType::float16}},
  }};
  for_each_case(cases.size(), [&](Index i, Random& random) {
    const auto& [op, scenario] = cases.at(i);
    const Call call =
        plain_call(*op, random_normal(backend().nearest(scenario.dtype), scenario.shape, random),
                   scenario.axes);
    check_repeated(call, 70'000'000 / std::ssize(call.input("x").bytes), 1, false, backend());
  });
}

NORMKIT_SUITE(LargeGpuTensors, each_backend(DeviceKind::cuda));

TEST_P(LargeGpuTensors, Past2To32Elements) {
  const std::array<std::pair<const Operator*, Dims>, 4> cases = {{{&kLayerNorm, {7, 4096}},
                                                                  {&kLpNormalize, {1001, 3}},
                                                                  {&kLayerNorm, {3, 24, 1027}},
                                                                  {&kLrn, {3, 16, 729}}}};
  for_each_case(cases.size(), [&](Index i, Random& random) {
    const auto& [op, shape] = cases.at(i);
    const Call call = plain_call(*op, random_normal(DType::bfloat16, shape, random), {1});
    const Index times = (Index{1} << 32) / element_count(shape) + 100;
    check_repeated(call, times, times / 50, true, backend());
  });
}

}  // namespace
}  // namespace normkit::test
