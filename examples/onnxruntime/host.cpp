// Runs a model with one float32 input and output in ONNX Runtime, with normkit's plug-in.
// Usage: host libnormkit_onnxruntime.so MODEL.onnx
#include <onnxruntime_cxx_api.h>

#include <cstdio>
#include <numeric>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace {

constexpr const char* kProvider = "NormkitExecutionProvider";

Ort::SessionOptions options_with_normkit(Ort::Env& env, const char* library) {
  env.RegisterExecutionProviderLibrary(kProvider, library);
  std::vector<Ort::ConstEpDevice> devices = env.GetEpDevices();
  std::erase_if(devices,
                [](auto device) { return std::string_view(device.EpName()) != kProvider; });
  Ort::SessionOptions options;
  // This pass comes before the plug-in, and takes for a LayerNorm what only looks like one.
  options.AddConfigEntry("optimization.disable_specified_optimizers", "LayerNormFusionL1");
  options.AppendExecutionProvider_V2(env, devices, std::unordered_map<std::string, std::string>());
  return options;
}

void run(const char* library, const char* model) {
  Ort::Env env;
  Ort::Session session(env, model, options_with_normkit(env, library));

  const auto shape = session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
  const Ort::AllocatorWithDefaultOptions allocator;
  Ort::Value x = Ort::Value::CreateTensor<float>(allocator, shape.data(), shape.size());
  auto* const values = x.GetTensorMutableData<float>();
  std::iota(values, values + x.GetTensorTypeAndShapeInfo().GetElementCount(), 1e7F);

  const std::string input = session.GetInputNames().at(0);
  const std::string output = session.GetOutputNames().at(0);
  const char* const input_name = input.c_str();
  const char* const output_name = output.c_str();
  const auto results = session.Run(Ort::RunOptions(), &input_name, &x, 1, &output_name, 1);
  for (std::size_t i = 0; i < results[0].GetTensorTypeAndShapeInfo().GetElementCount(); ++i) {
    std::printf("%.7g\n", results[0].GetTensorData<float>()[i]);
  }
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 3) {
    std::fputs("Usage: host libnormkit_onnxruntime.so MODEL.onnx\n", stderr);
    return 2;
  }
  try {
    run(arguments[1], arguments[2]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
