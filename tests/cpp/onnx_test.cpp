// What only C++ callers of ONNX nodes meet: names, inference, scratch and their own outputs. The
// Python suite checks the nodes' values.
#include "normkit/onnx.hpp"

#include <cstdint>

#include "normkit/memory.hpp"
#include "support/fixture.hpp"
#include "support/refusal.hpp"
#include "support/stored_tensor.hpp"

namespace normkit::test {
namespace {

using Names = std::vector<std::string>;

onnx::Node training_node() {
  return {"BatchNormalization",
          15,
          {.attributes = {{"training_mode", 1}, {"momentum", 0.75}, {"epsilon", 0.0}},
           .outputs = {true, true, true}}};
}

TEST(OnnxNode, HasTheNamesOfItsOpset) {
  EXPECT_EQ(onnx::op_types().size(), 11U);
  EXPECT_EQ(onnx::Node("LpNormalization", 22).input_names(), Names{"input"});
  EXPECT_EQ(onnx::Node("BatchNormalization", 9).output_names(),
            (Names{"Y", "mean", "var", "saved_mean", "saved_var"}));
  EXPECT_EQ(training_node().input_names(), (Names{"X", "scale", "B", "input_mean", "input_var"}));
}

TEST(OnnxNode, InfersWithoutMemory) {
  const onnx::Node node(
      "LayerNormalization", 17,
      {.attributes = {{"axis", 1}, {"stash_type", 16}}, .outputs = {true, false, true}});
  const TensorView x(nullptr, DType::float16, {2, 3, 4}, {12, 1, 3}, Device::cuda(1));
  const onnx::Outputs outputs = node.infer({x, TensorView(nullptr, DType::float16, {12})});
  ASSERT_EQ(outputs.size(), 3U);
  const MutableTensorView y = outputs[0].value_or(MutableTensorView());
  const MutableTensorView rstd = outputs[2].value_or(MutableTensorView());
  EXPECT_TRUE(y.dtype == x.dtype && y.shape == x.shape && y.strides == x.strides);
  EXPECT_FALSE(outputs[1].has_value());
  EXPECT_TRUE(rstd.dtype == DType::bfloat16 && rstd.shape == Dims({2, 1, 1}));
  EXPECT_TRUE(y.device == x.device && rstd.device == x.device);
}

class OnnxTraining : public Fixture {
 protected:
  static StoredTensor stored(DType dtype, const Dims& shape, const std::vector<double>& values) {
    const Array array(dtype, shape, values);
    return {dtype, shape, dense_layout(shape), device(), &array};
  }

  static std::vector<double> values_of(const StoredTensor& tensor) {
    const StoredTensor::Contents contents = tensor.read();
    EXPECT_FALSE(contents.stray_write.has_value());
    std::vector<double> values;
    values.reserve(contents.values.size());
    for (Index i = 0; i < contents.values.size(); ++i) values.push_back(contents.values[i]);
    return values;
  }

  static DType parameter_dtype() { return backend().nearest(DType::float64); }

  /// The parameters' type needs temporaries, and so do the batch's statistics.
  struct Tensors {
    StoredTensor x = stored(DType::float16, {2, 2}, {1, 10, 3, 18});
    StoredTensor scale = stored(parameter_dtype(), {2}, {2, 3});
    StoredTensor bias = stored(parameter_dtype(), {2}, {0, 1});
    StoredTensor mean = stored(DType::bfloat16, {2}, {4, 8});
    StoredTensor variance = stored(DType::bfloat16, {2}, {1, 4});
    onnx::Inputs inputs = {x.view(), scale.view(), bias.view(), mean.view(), variance.view()};
    onnx::Outputs in_place = {x.view(), mean.view(), variance.view()};

    [[nodiscard]] bool are_unchanged() const {
      return x.is_unchanged() && mean.is_unchanged() && variance.is_unchanged();
    }

    void expect_trained() const {
      EXPECT_EQ(values_of(x), (std::vector<double>{-2, -2, 2, 4}));
      EXPECT_EQ(values_of(mean), (std::vector<double>{3.5, 9.5}));
      EXPECT_EQ(values_of(variance), (std::vector<double>{1, 7}));
    }
  };
};
INSTANTIATE_TEST_SUITE_P(, OnnxTraining, testing::ValuesIn(each_backend()),
                         testing::PrintToStringParamName());

TEST_P(OnnxTraining, NeedsTheScratchThatItAsksForAndNoMore) {
  const Tensors tensors;
  const onnx::Node node = training_node();
  std::size_t bytes = 0;
  node.run(tensors.inputs, tensors.in_place, {.required_scratch_bytes = &bytes});
  ASSERT_GT(bytes, 0U);

  constexpr std::size_t kGuard = 513;
  const std::vector fill(kGuard + bytes + kGuard, std::byte{0xff});
  const Buffer buffer(fill.size(), device());
  copy_bytes(buffer.data(), device(), fill.data(), Device::cpu(), fill.size());
  Context context{.scratch = static_cast<std::byte*>(buffer.data()) + kGuard,
                  .scratch_bytes = bytes - 1};
  EXPECT_TRUE(throws([&] { node.run(tensors.inputs, tensors.in_place, context); },
                     ErrorCode::invalid_value,
                     {"BatchNormalization", "scratch", std::to_string(bytes)}));
  EXPECT_TRUE(tensors.are_unchanged());

  context.scratch_bytes = bytes;
  node.run(tensors.inputs, tensors.in_place, context);
  tensors.expect_trained();
  std::vector<std::byte> after(fill.size());
  copy_bytes(after.data(), Device::cpu(), buffer.data(), device(), after.size());
  after.erase(after.begin() + kGuard, after.end() - kGuard);
  EXPECT_EQ(after, std::vector(2 * kGuard, std::byte{0xff}));
}

TEST_P(OnnxTraining, AllocatesItsTemporariesWithoutScratch) {
  const Tensors tensors;
  training_node().run(tensors.inputs, tensors.in_place);
  tensors.expect_trained();
}

TEST_P(OnnxTraining, RefusesBadOutputsBeforeWritingAny) {
  const Tensors tensors;
  const auto refuses = [&](const onnx::Outputs& outputs, ErrorCode code, const char* words) {
    EXPECT_TRUE(throws([&] { training_node().run(tensors.inputs, outputs); }, code,
                       {"BatchNormalization", words}));
    EXPECT_TRUE(tensors.are_unchanged()) << words;
  };
  const MutableTensorView y = tensors.x.view();
  const MutableTensorView mean = tensors.mean.view();
  const MutableTensorView variance = tensors.variance.view();
  const MutableTensorView within_y(y.data, DType::bfloat16, {2}, {}, device());
  const MutableTensorView too_short(variance.data, DType::bfloat16, {1}, {}, device());
  refuses({y, mean}, ErrorCode::invalid_value, "running_var is omitted");
  refuses({y, mean, variance, variance}, ErrorCode::invalid_value, "output 3 is given");
  refuses({y, mean, tensors.bias.view()}, ErrorCode::invalid_type, "running_var has dtype float");
  refuses({y, mean, too_short}, ErrorCode::invalid_value, "running_var has shape (1,)");
  refuses({y, variance, mean}, ErrorCode::invalid_value, "running_mean overlaps input_var");
  refuses({y, mean, within_y}, ErrorCode::invalid_value, "running_var overlaps X");
}

}  // namespace
}  // namespace normkit::test
