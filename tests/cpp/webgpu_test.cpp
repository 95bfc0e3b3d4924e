// What only WebGPU has: limits on bindings and buffers, shared words, pipelines and encoders.
#include "normkit/webgpu.hpp"

#include "normkit/explain.hpp"
#include "normkit/memory.hpp"
#include "support/fixture.hpp"
#include "support/plain_call.hpp"
#include "support/refusal.hpp"

namespace normkit::test {
namespace {

Call dense_call(const Operator& op, DType dtype, const Dims& shape, const Dims& axes,
                Random& random) {
  return plain_call(op, {.shape = shape, .axes = axes, .dtype = dtype}, random);
}

NORMKIT_SUITE(WebGpu, each_backend(DeviceKind::webgpu));

TEST_P(WebGpu, RefusesFloat64) {
  Random random(1);
  const Call wide = dense_call(kLayerNorm, DType::float64, {4, 8}, {1}, random);
  EXPECT_TRUE(is_refused(PlacedCall(wide, device()), ErrorCode::invalid_type,
                         {"x has dtype float64", "WebGPU"}));
  Call narrow = dense_call(kLayerNorm, DType::float32, {4, 8}, {1}, random);
  narrow.set_output("mean", DType::float64, {4});
  EXPECT_TRUE(is_refused(PlacedCall(narrow, device()), ErrorCode::invalid_type,
                         {"mean has dtype float64", "WebGPU"}));
}

TEST_P(WebGpu, NamesTheLimitOfABuffer) {
  EXPECT_TRUE(throws([] { (void)Buffer(std::size_t{1} << 45, device()); }, ErrorCode::out_of_memory,
                     {"maxBufferSize"}));
}

TEST_P(WebGpu, RefusesATensorOutsideItsBuffer) {
  Random random(1);
  const Call call = dense_call(kLayerNorm, DType::float32, {4, 8}, {1}, random);
  for (const Index stride : {1000, -1000}) {
    PlacedCall placed(call, device());
    placed.views.at("y").strides[0] = stride;
    EXPECT_TRUE(is_refused(placed, ErrorCode::invalid_value, {"its buffer"}));
  }
  PlacedCall placed(call, device());
  std::array<float, 32> on_host{};
  placed.views.at("x").data = on_host.data();
  EXPECT_TRUE(is_refused(placed, ErrorCode::invalid_value, {"no buffer"}));
}

TEST_P(WebGpu, ANewBatchSizeCompilesNothing) {
  const std::array<std::pair<const Operator*, Dims>, 5> cases = {{{&kLayerNorm, {1, 768}},
                                                                  {&kLayerNorm, {1, 1001}},
                                                                  {&kLpNormalize, {1, 40'000}},
                                                                  {&kLpNormalize, {1, 24, 30}},
                                                                  {&kLrn, {1, 9, 30}}}};
  for_each_case(cases.size(), [&](Index i, Random& random) {
    auto [op, shape] = cases.at(i);
    check(dense_call(*op, DType::float16, shape, {1}, random));
    const std::size_t compiled = webgpu::pipeline_count(device());
    for (const Index batch : {2, 7, 33}) {
      shape[0] = batch;
      check(dense_call(*op, DType::float16, shape, {1}, random));
    }
    EXPECT_EQ(webgpu::pipeline_count(device()), compiled);
  });
}

TEST_P(WebGpu, ExplainsForItsOwnDeviceAndRunsNothing) {
  Random random(1);
  const Call call = dense_call(kLayerNorm, DType::float32, {3, 768}, {1}, random);
  const PlacedCall placed(call, device());
  const Explanation explanation = explain([&](const Context& context) { placed.run(context); });
  EXPECT_EQ(explanation.model, "");
  ASSERT_EQ(explanation.kernels.size(), 1U);
  EXPECT_EQ(explanation.kernels[0].name, "packed_rows");
  EXPECT_TRUE(placed.is_untouched());
}

TEST(WebGpuModels, AKernelIsListedOnceHoweverManyBindingsItTakes) {
  const MutableTensorView x(placeholder(0), DType::float32, {65'536, 1024}, {}, Device::webgpu());
  const auto call = [&](const Context& context) { layer_norm(x, x, {}, context); };
  for (const auto& [model, is_cut] : {std::pair{"default", true}, {"desktop", false}}) {
    const Explanation explanation = explain(call, model);
    ASSERT_EQ(explanation.kernels.size(), 1U);
    EXPECT_EQ(explanation.passes(), 1);
    EXPECT_EQ(explanation.kernels[0].details.ends_with("dispatches"), is_cut);
  }
}

TEST(WebGpuModels, CountsOnTheHostAreNotRead) {
  const auto tensor = [](int number, const Dims& shape, Device device = Device::webgpu()) {
    return MutableTensorView(placeholder(number), DType::float32, shape, {}, device);
  };
  const auto call = [&](const Context& context) {
    merge_moments(tensor(0, {4, 9}), tensor(1, {4, 9}), tensor(2, {4}, Device::cpu()),
                  tensor(3, {9}), tensor(4, {9}), context);
  };
  EXPECT_EQ(explain(call, "default").kernels.at(0).name, "merge_moments");
}

TEST_P(WebGpu, RecordedCallsRunWhenSubmitted) {
  Random random(1);
  const Call first = dense_call(kLayerNorm, DType::float32, {3, 50'000}, {1}, random);
  const Call second = dense_call(kLpNormalize, DType::float32, {2, 70'000}, {1}, random);
  const PlacedCall placed_first(first, device());
  const PlacedCall placed_second(second, device());
  webgpu::Recording recording(device());
  placed_first.run({.stream = recording.stream()});
  placed_second.run({.stream = recording.stream()});
  EXPECT_TRUE(placed_first.is_untouched());
  recording.submit();
  EXPECT_TRUE(is_accurate(first, placed_first.results(), backend()));
  EXPECT_TRUE(is_accurate(second, placed_second.results(), backend()));
  EXPECT_TRUE(throws([&] { recording.submit(); }, ErrorCode::invalid_value, {"submitted"}));
}

TEST_P(WebGpu, WorksOnTheCallersDeviceAndBuffer) {
  Buffer buffer(16, device());
  const Device adopted = webgpu::adopt_device(webgpu::device_handle(device()));
  const webgpu::ImportedBuffer imported(webgpu::locate(buffer.data(), device()).buffer, adopted);
  buffer = Buffer();

  std::array<float, 4> values = {7, 3, -4, 7};
  copy_bytes(imported.data(), adopted, values.data(), Device::cpu(), sizeof values);
  const MutableTensorView middle(static_cast<float*>(imported.data()) + 1, {2}, {}, adopted);
  EXPECT_EQ(webgpu::locate(middle.data, adopted).offset, sizeof(float));
  lp_normalize(middle, middle);
  copy_bytes(values.data(), Device::cpu(), imported.data(), adopted, sizeof values);
  EXPECT_EQ(values[0], 7);
  EXPECT_NEAR(values[1], 0.6, 0.6 * backend().tolerance);
  EXPECT_NEAR(values[2], -0.8, 0.8 * backend().tolerance);
  EXPECT_EQ(values[3], 7);

  webgpu::close_device(adopted);
  EXPECT_TRUE(throws([&] { lp_normalize(middle, middle); }, ErrorCode::invalid_value,
                     {"open webgpu device"}));
}

// The portable device is never probed, so it widens them in integers.
TEST_P(WebGpu, EveryFiniteFloat16IsReadExactly) {
  std::vector<double> values;
  for (double value = 0; value <= 65504;) {
    values.insert(values.end(), {value, -value});
    value += format_of(DType::float16).ulp(value);
  }
  const Array x(DType::float16, {std::ssize(values), 1}, values);
  Call call = {.op = &kMoments};
  call.set_input("x", x);
  for (const char* name : {"mean", "variance"}) call.set_output(name, DType::float32, x.shape);
  const Array means = execute(call, device(), {}).at("mean");
  for (Index i = 0; i < x.size(); ++i) ASSERT_EQ(means[i], values[i]);
}

// Strides spread a small tensor over 200 MB, which the default limit cuts along each axis in turn.
TEST_P(WebGpu, LargeExtentsAreTakenInPieces) {
  const std::array<std::tuple<const Operator*, Dims, Dims, int>, 7> cases = {{
      {&kLayerNorm, {9, 96}, {1}, 0},
      {&kLayerNorm, {90, 40}, {0}, 0},
      {&kLpNormalize, {5, 3, 200}, {0, 2}, 0},
      {&kLayerNorm, {70, 4, 10}, {0, 2}, 0},
      {&kLayerNorm, {3, 20'000}, {1}, 0},
      {&kLrn, {6, 11, 30}, {1}, 0},
      {&kLrn, {2, 21, 30}, {1}, 1},
  }};
  for_each_case(cases.size(), [&](Index i, Random& random) {
    const auto& [op, shape, axes, spread] = cases.at(i);
    Call call = dense_call(*op, DType::float32, shape, axes, random);
    Layout layout = dense_layout(shape);
    layout.strides[spread] = 50'000'000 / (shape[spread] - 1);
    call.inputs.at("x").layout = layout;
    call.outputs.at("y").in_place_of = "x";
    check(call);
  });
}

}  // namespace
}  // namespace normkit::test
