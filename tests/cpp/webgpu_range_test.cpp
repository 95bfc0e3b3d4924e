// Numbers at the ends of float32's range, which a WebGPU device may flush to zero or let overflow,
// in each of the kernels' ways of reading and writing.
#include <bit>

#include "normkit/onnx.hpp"
#include "support/fixture.hpp"
#include "support/stored_tensor.hpp"

namespace normkit::test {
namespace {

using Values = std::vector<double>;

/// `values`, over and over.
Array filled(DType dtype, const Dims& shape, const Values& values) {
  Array array(dtype, shape);
  for (Index i = 0; i < array.size(); ++i) array.set(i, values[i % values.size()]);
  return array;
}

struct Geometry {
  DType dtype;
  std::array<Index, 2> lengths;
  Index axis = 1;
  Index step = 1;  ///< Between the elements of a row of x.

  [[nodiscard]] Dims shape() const { return {lengths[0], lengths[1]}; }
};

constexpr Geometry kQuads = {DType::float32, {3, 64}};
constexpr Geometry kNarrowQuads = {DType::bfloat16, {3, 64}};
constexpr Geometry kWords = {DType::bfloat16, {3, 67}};
constexpr Geometry kElements = {DType::float32, {3, 67}, 1, 2};
constexpr Geometry kColumns = {DType::float32, {23, 7}, 0};
constexpr Geometry kPairedColumns = {DType::bfloat16, {23, 14}, 0};
constexpr Geometry kPieces = {DType::float32, {1, 70'000}};

constexpr std::initializer_list<double> kSubnormal = {1.2e-38, 1.1e-38, -3e-40, 0, 7e-45};
constexpr std::initializer_list<double> kOrdinary = {1, -2, 0.5, 0, 9};

Call call_of(const Operator& op, const Geometry& geometry, const Values& x, double eps = 0) {
  Call call = {.op = &op, .options = {.axes = {geometry.axis}, .numbers = {{"eps", eps}}}};
  Layout layout = dense_layout(geometry.shape());
  for (const int axis : {0, 1}) layout.strides[axis] *= geometry.step;
  call.set_input("x", filled(geometry.dtype, geometry.shape(), x), layout);
  call.add_y();
  return call;
}

Call with(Call call, const char* parameter, const Values& values) {
  const Array& x = call.input("x");
  call.set_input(parameter,
                 filled(x.dtype, {x.shape[static_cast<int>(call.options.axes[0])]}, values));
  return call;
}

Call in_place(Call call) {
  call.outputs.at("y").in_place_of = "x";
  return call;
}

NORMKIT_SUITE(WebGpuRange, each_backend(DeviceKind::webgpu));

TEST_P(WebGpuRange, NothingUnderflowsBeforeTheResult) {
  for (const Geometry& geometry : {kQuads, kWords, kElements, kPairedColumns, kPieces}) {
    const auto rms = [&](const Values& x, const Values& weight, double eps = 0) {
      check(in_place(with(call_of(kRmsNorm, geometry, x, eps), "weight", weight)));
    };
    rms(kSubnormal, {1});
    rms(kSubnormal, {1e20}, 1e-5);
    rms({1e-5, 1e-40, 0, -3e-39, 2e-38}, {1});
    rms({1e30, 1e-20, 0, -1e-39, 1e-9}, {1, 1e30, 1, 3e38, 1e10});
    rms({3e38, 1e20, 0, -1e38, 1}, {3e38}, 1e200);
    rms({9, 0, 0, 0, 0}, {1.1e-38});
  }
}

TEST_P(WebGpuRange, CarefulStoresChangeTheType) {
  // Rounding it to bfloat16 would carry into the sign.
  const auto full_nan = std::bit_cast<double>(~std::uint64_t{0});
  for (const Geometry& geometry : {kQuads, kNarrowQuads, kWords, kColumns, kPairedColumns}) {
    const DType dtype = geometry.dtype == DType::float32 ? DType::bfloat16 : DType::float32;
    for (const auto& [x, weight] :
         {std::pair<Values, Values>{kSubnormal, {1, 1e20}}, {{1, -2, 9}, {1, full_nan, 3}}}) {
      Call call = with(call_of(kRmsNorm, geometry, x), "weight", weight);
      call.options.numbers["dtype"] = static_cast<int>(dtype);
      call.set_output("y", dtype, geometry.shape());
      check(call);
    }
  }
}

TEST_P(WebGpuRange, ATinyWeightOffsetCounts) {
  Call call = with(call_of(kRmsNorm, kQuads, {9, 0, 0, 0, 0}), "weight", {0, 1e-39});
  call.options.numbers["weight_offset"] = 9e-39;
  check(call);
}

TEST_P(WebGpuRange, CentredGroupsKeepTheirBound) {
  for (const Geometry& geometry : {kNarrowQuads, kColumns}) {
    const auto layer = [&](const Values& x, const Values& weight, const Values& bias) {
      check(with(with(call_of(kLayerNorm, geometry, x), "weight", weight), "bias", bias));
    };
    layer(kSubnormal, {1}, {0});
    layer({1.1e-38, 1.0e-38, 1.05e-38}, {1}, {0});
    layer(kOrdinary, {1e-38, 2e-38}, {1e-38, -5e-38, 0});
    layer(kOrdinary, {3e38}, {-3e38});
  }
}

TEST_P(WebGpuRange, GivenStatisticsMayBeSubnormal) {
  const auto given = [&](const Values& x, double mean, double variance, double eps, double weight) {
    Call call = with(call_of(kNormalize, kQuads, x, eps), "weight", {weight});
    call.set_input("mean", filled(DType::float32, {3}, {mean}));
    call.set_input("variance", filled(DType::float32, {3}, {variance}));
    check(call);
  };
  given(kSubnormal, 5e-39, 0, 1e-76, 1);
  given(kOrdinary, 0, 1e-42, 0, 1);
  given({1e9, -1e30}, 0, 1, 0, 1e-41);
}

TEST_P(WebGpuRange, SubnormalTermsAreAdded) {
  for (const Geometry& geometry : {kQuads, kNarrowQuads, kWords}) {
    Call call = call_of(kAddRmsNorm, geometry, {3e-38, 1e-39, 0, -2e-38, 1e-37});
    call.set_input("residual", filled(geometry.dtype, geometry.shape(), {-2.5e-38, 1e-38, 0}));
    call.set_output("sum", geometry.dtype, geometry.shape());
    call.outputs.at("sum").in_place_of = "residual";
    check(call);
  }
}

TEST_P(WebGpuRange, LrnMagnifiesSubnormalNumbers) {
  for (const double bias : {0.0, 1e-9}) {
    Call call = call_of(kLrn, kQuads, kSubnormal);
    call.options.numbers = {{"size", 3}, {"bias", bias}};
    check(call);
  }
}

TEST_P(WebGpuRange, SubnormalMomentsAndCountsAreMerged) {
  for (const auto& [count, on_host] :
       {std::pair{1e-40, false}, {1e-40, true}, {1e18, false}, {1e18, true}}) {
    Call call = {.op = &kMergeMoments, .options = {.axes = {0}}};
    call.set_input("means", Array(DType::float32, {2, 3}, {3e-38, 1, 1, 1e-38, 2, 1e30}));
    call.set_input("variances", Array(DType::float32, {2, 3}, {1e-38, 0, 0, 4e-38, 1e38, 0}));
    call.set_input("counts", Array(DType::float32, {2}, {count, 3e-40}));
    call.inputs.at("counts").on_host = on_host;
    for (const char* name : {"mean", "variance"}) call.set_output(name, DType::float32, {3});
    check(call);
  }
}

TEST_P(WebGpuRange, TrainingInPlaceSurvivesAHugeBatchVariance) {
  const auto stored = [](const Dims& shape, const Values& values) {
    const Array array(DType::float32, shape, values);
    return StoredTensor(DType::float32, shape, dense_layout(shape), device(), &array);
  };
  const StoredTensor x = stored({1, 2, 2}, {0x1p65, -0x1p65, 1, 5});
  const StoredTensor ones = stored({2}, {1, 1});
  const StoredTensor mean = stored({2}, {0, 0});
  const StoredTensor variance = stored({2}, {0, 16});
  const onnx::Node node(
      "BatchNormalization", 15,
      {.attributes = {{"training_mode", 1}, {"momentum", 0.875}}, .outputs = {true, true, true}});
  node.run({x.view(), ones.view(), ones.view(), mean.view(), variance.view()},
           {x.view(), mean.view(), variance.view()});
  const Array found = variance.read().values;
  EXPECT_NEAR(found[0], 0x1p127, 0x1p127 * backend().tolerance);
  EXPECT_NEAR(found[1], 14.5, 14.5 * backend().tolerance);
  EXPECT_NEAR(x.read().values[0], 2, 2 * backend().tolerance);
}

}  // namespace
}  // namespace normkit::test
