// The plans of real models' layers. Planning needs no device, so a layer that falls to a slow
// kernel or takes another pass over memory fails here, on any machine.
#include "normkit/explain.hpp"

#include <algorithm>
#include <map>

#include "normkit/table.hpp"
#include "operators/epilogue.hpp"
#include "support/backward_suite.hpp"
#include "support/refusal.hpp"

namespace normkit::test {
namespace {

using enum DType;

constexpr int kThreads = 8;

struct Target {
  Device device;
  std::string_view model;
};

constexpr std::array<Target, 5> kTargets = {{{Device::cpu(), ""},
                                             {Device::cuda(), "h100"},
                                             {Device::cuda(), "a100"},
                                             {Device::webgpu(), "default"},
                                             {Device::webgpu(), "desktop"}}};

struct Layer {
  std::string op;
  Dims shape;
  DType dtype = bfloat16;
  bool channels_last = false;
  Index axis = -1;
  bool given_statistics = false;
  Dims x_strides = {};  ///< If x is a slice.
  Activation activation = Activation::none;
  std::optional<DType> y_dtype = std::nullopt;
};

/// With a weight and a bias if the operator has them, and all of a gradient's outputs.
void run_layer(const Layer& layer, Device device, const Context& context) {
  const normkit::Operator& op = *find_operator(layer.op);
  Arguments arguments(op);
  Settings& settings = arguments.settings;
  settings.groups = 32;
  settings.size = 5;
  settings.axes = {layer.axis};
  settings.activation = static_cast<int>(layer.activation);
  if (layer.y_dtype) settings.dtype = static_cast<int>(*layer.y_dtype);
  const Dims strides =
      layer.channels_last
          ? permuted_layout(layer.shape, channels_last_order(layer.shape.size())).strides
          : layer.x_strides;
  const TensorView x(placeholder(op.lead().role), layer.dtype, layer.shape, strides, device);
  arguments.set(op.lead().role, x);

  std::map<Role, MutableTensorView> views;
  for (const Parameter& tensor : op.tensors) {
    const Role role = tensor.role;
    const bool is_given = layer.given_statistics && !tensor.is_output();
    if (&tensor == &op.lead() || (kRoles[role].extent == Extent::statistic && !is_given)) continue;
    MutableTensorView& view = views[role] = describe_result(arguments, role == kDy ? kY : role);
    view.data = placeholder(role);
    if (kRoles[role].extent == Extent::statistic) view.dtype = float32;
    arguments.set(role, view);
  }
  run(arguments, context);
}

Explanation explain_layer(const Layer& layer, const Target& target) {
  const auto never = [](void*, int, ParallelFor::Task, void*) { ADD_FAILURE() << "a task ran"; };
  return explain([&](const Context& context) { run_layer(layer, target.device, context); },
                 target.model, {.parallel_for = {.run = never, .threads = kThreads}});
}

std::string without(std::string name, std::string_view part) {
  if (const std::size_t at = name.find(part); at != std::string::npos) name.erase(at, part.size());
  return name;
}

/// For each target that can run the layer, the kernels that go through x, once for each pass and
/// with a "!" if they are slow. packed_rows is "packed", and gradient_tiles is "tiles".
std::string plans_of(const Layer& layer) {
  std::string text;
  for (const Target& target : kTargets) {
    if (layer.op.ends_with("_backward") && target.device.kind == DeviceKind::webgpu) continue;
    if (!text.empty()) text += " |";
    for (const Explanation::Kernel& kernel : explain_layer(layer, target).kernels) {
      const std::string name = without(without(kernel.name, "_rows"), "gradient_");
      for (int pass = 0; pass < kernel.passes; ++pass)
        text += ' ' + name + (kernel.is_slow ? "!" : "");
    }
  }
  return text.substr(1);
}

struct Model {
  Layer layer;
  std::string forward;
  std::string backward;
  /// With a y of another type, if that differs from `forward`.
  std::string converting = {};
};

// The columns are those of kTargets. A plan that gets better is to be entered here.
const std::vector<Model>& models() {
  static const std::vector<Model> list = {
      {{.op = "rms_norm", .shape = {1, 4096}},
       "rows | quick | quick | packed | packed",
       "gradient | gradient | gradient",
       "rows | register | register | packed | packed"},
      {{.op = "rms_norm", .shape = {8, 4096}},
       "rows | quick | quick | packed | packed",
       "gradient | gradient | gradient",
       "rows | register | register | packed | packed"},
      {{.op = "rms_norm", .shape = {256, 8192}},
       "rows | quick | quick | packed | packed",
       "gradient | gradient | gradient",
       "rows | register | packed | packed | packed"},
      {{.op = "rms_norm", .shape = {4096, 2304}},
       "rows | quick | quick | packed | packed",
       "gradient | gradient | gradient",
       "rows | packed | packed | packed | packed"},
      {{.op = "rms_norm", .shape = {8192, 4096}},
       "rows | quick | quick | packed | packed",
       "gradient | gradient | gradient",
       "rows | packed | packed | packed | packed"},
      {{.op = "rms_norm", .shape = {4096, 16384}},
       "rows | quick | quick | packed | packed",
       "gradient | gradient | gradient",
       "rows | packed | packed | packed | packed"},
      {{.op = "rms_norm", .shape = {131072, 128}},
       "rows | fused | fused | packed | packed",
       "gradient | gradient | gradient",
       "rows | packed | packed | packed | packed"},
      {{.op = "add_rms_norm", .shape = {1, 4096}},
       "rows | quick | quick | packed | packed",
       "gradient | gradient | gradient",
       "rows | register | register | packed | packed"},
      {{.op = "add_rms_norm", .shape = {64, 8192}},
       "rows | quick | quick | packed | packed",
       "gradient | gradient | gradient",
       "rows | register | register | packed | packed"},
      {{.op = "add_rms_norm", .shape = {8192, 7168}},
       "rows | fused | fused | packed | packed",
       "gradient | gradient | gradient",
       "rows | packed | packed | packed | packed"},
      {{.op = "rms_norm", .shape = {32, 40, 128}, .x_strides = {6144, 128, 1}},
       "rows | fused | fused | packed | packed",
       "gradient | gradient | gradient",
       "rows | register | register | packed | packed"},
      {{.op = "layer_norm", .shape = {128, 768}},
       "rows | quick | quick | packed | packed",
       "gradient | gradient | gradient",
       "rows | register | register | packed | packed"},
      {{.op = "layer_norm", .shape = {4096, 1152}},
       "rows | quick | quick | packed | packed",
       "gradient | gradient | gradient",
       "rows | packed | packed | packed | packed"},
      {{.op = "layer_norm", .shape = {50432, 768}},
       "rows | quick | quick | packed | packed",
       "gradient | gradient | gradient",
       "rows | packed | packed | packed | packed"},
      {{.op = "layer_norm", .shape = {401408, 96}},
       "rows | packed | packed | packed | packed",
       "gradient | gradient | gradient"},
      {{.op = "layer_norm", .shape = {1024, 12288}},
       "rows | quick | quick | packed | packed",
       "gradient | gradient | gradient",
       "rows | packed | packed | packed | packed"},
      {{.op = "layer_norm", .shape = {4096, 767}},
       "rows | ragged | ragged | ragged | ragged",
       "gradient | fused_gradient! | fused_gradient!",
       "rows | ragged | ragged | ragged! | ragged!"},
      {{.op = "layer_norm", .shape = {4096, 1001}},
       "rows | ragged | ragged | ragged | ragged",
       "gradient | fused_gradient! | fused_gradient!",
       "rows | ragged | ragged | ragged! | ragged!"},
      {{.op = "layer_norm", .shape = {1, 4194304}},
       "rows rows | packed packed | packed packed | packed packed | packed packed",
       "gradient gradient | tiles sums! | tiles tiles tiles sums!"},
      {{.op = "layer_norm", .shape = {50432, 768}, .dtype = float32},
       "rows | quick | quick | packed | packed",
       "gradient | gradient | gradient",
       "rows | packed | packed | packed | packed"},
      {{.op = "lp_normalize", .shape = {16384, 512}, .dtype = float32},
       "rows | quick | quick | packed | packed",
       "gradient | gradient | gradient",
       "rows | packed | packed | packed | packed"},
      {{.op = "lp_normalize", .shape = {16, 3, 512, 512}, .dtype = float32, .axis = 1},
       "columns | short_groups | short_groups | columns | columns",
       "columns | short_gradients | short_gradients",
       "columns | columns | columns | columns! | columns!"},
      {{.op = "layer_norm", .shape = {128, 96, 56, 56}, .axis = 1},
       "columns | columns | columns | columns | columns",
       "columns | tiles tiles tiles | tiles"},
      {{.op = "layer_norm", .shape = {128, 96, 56, 56}, .channels_last = true, .axis = 1},
       "rows | packed | packed | packed | packed",
       "gradient | gradient | gradient"},
      {{.op = "layer_norm", .shape = {128, 384, 14, 14}, .axis = 1},
       "columns | columns | columns | columns | columns",
       "columns | tiles | tiles tiles tiles"},
      {{.op = "layer_norm", .shape = {128, 384, 14, 14}, .channels_last = true, .axis = 1},
       "rows | quick | quick | packed | packed",
       "gradient | gradient | gradient",
       "rows | packed | packed | packed | packed"},
      {{.op = "layer_norm", .shape = {64, 192, 28, 28}, .axis = 1},
       "columns | columns | columns | columns | columns",
       "columns | tiles | tiles tiles tiles"},
      {{.op = "layer_norm", .shape = {64, 192, 28, 28}, .channels_last = true, .axis = 1},
       "rows | packed | packed | packed | packed",
       "gradient | gradient | gradient"},
      {{.op = "rms_norm", .shape = {1, 96, 4, 480, 832}, .axis = 1},
       "columns | columns | columns | columns columns | columns",
       "columns | tiles tiles tiles | tiles"},
      {{.op = "rms_norm", .shape = {1, 96, 4, 480, 832}, .channels_last = true, .axis = 1},
       "rows | packed | packed | packed | packed",
       "gradient | gradient | gradient"},
      {{.op = "batch_norm", .shape = {256, 64, 112, 112}},
       "rows rows | tiles | tiles | packed packed | packed packed",
       "gradient gradient | tiles | tiles"},
      {{.op = "batch_norm", .shape = {256, 64, 112, 112}, .channels_last = true},
       "columns columns | tiles tiles | tiles tiles | columns columns | columns columns",
       "columns columns | tiles tiles tiles | tiles tiles tiles"},
      {{.op = "batch_norm", .shape = {256, 256, 56, 56}},
       "rows rows | tiles | tiles | packed packed | packed packed",
       "gradient | tiles | tiles"},
      {{.op = "batch_norm", .shape = {256, 256, 56, 56}, .channels_last = true},
       "columns columns | tiles tiles | tiles tiles | columns columns | columns columns",
       "columns columns | tiles tiles tiles | tiles tiles tiles"},
      {{.op = "batch_norm", .shape = {256, 128, 28, 28}},
       "rows rows | tiles tiles | tiles | packed packed | packed packed",
       "gradient | tiles | tiles"},
      {{.op = "batch_norm", .shape = {256, 128, 28, 28}, .channels_last = true},
       "columns columns | tiles tiles | tiles tiles | columns columns | columns columns",
       "columns columns | tiles tiles tiles | tiles tiles tiles"},
      {{.op = "batch_norm", .shape = {256, 1024, 14, 14}},
       "rows rows | tiles tiles | tiles | ragged! | ragged!",
       "gradient | tiles tiles tiles | tiles",
       "rows rows | tiles tiles | tiles | ragged! ragged! | ragged!"},
      {{.op = "batch_norm", .shape = {256, 1024, 14, 14}, .channels_last = true},
       "columns columns | tiles tiles | tiles tiles | columns columns | columns columns",
       "columns columns | tiles tiles tiles | tiles tiles tiles"},
      {{.op = "batch_norm", .shape = {256, 512, 7, 7}},
       "columns | tiles | tiles tiles | columns columns! | columns columns!",
       "columns | tiles tiles tiles | tiles tiles tiles",
       "columns | tiles | tiles tiles | columns columns | columns columns"},
      {{.op = "batch_norm", .shape = {256, 512, 7, 7}, .channels_last = true},
       "columns columns | tiles | tiles tiles | columns columns | columns columns",
       "columns columns | tiles tiles tiles | tiles tiles tiles"},
      {{.op = "batch_norm", .shape = {128, 96, 56, 56}, .dtype = float32, .channels_last = true},
       "columns columns | tiles tiles | tiles tiles | columns columns | columns columns",
       "columns columns | tiles tiles tiles | tiles tiles tiles",
       "columns columns | tiles tiles | tiles tiles | columns columns! | columns columns!"},
      {{.op = "batch_norm", .shape = {128, 960, 7, 7}, .dtype = float32, .channels_last = true},
       "columns columns | tiles | tiles tiles | columns columns | columns columns",
       "columns columns | tiles tiles tiles | tiles tiles tiles",
       "columns columns | tiles | tiles tiles | columns columns! | columns columns!"},
      {{.op = "batch_norm", .shape = {8192, 256}, .dtype = float32},
       "columns columns | tiles | tiles | columns columns | columns columns",
       "columns columns | tiles | tiles tiles tiles",
       "columns columns | tiles | tiles | columns columns! | columns columns!"},
      {{.op = "batch_norm",
        .shape = {32, 64, 112, 112},
        .dtype = float16,
        .given_statistics = true},
       "rows | given | given | packed | packed",
       "gradient | tiles | tiles",
       "rows | tiles | tiles | packed | packed"},
      {{.op = "batch_norm",
        .shape = {32, 64, 112, 112},
        .dtype = float16,
        .channels_last = true,
        .given_statistics = true},
       "columns | given | given | columns | columns",
       "columns | tiles tiles | tiles tiles",
       "columns | tiles | tiles | columns | columns"},
      {{.op = "batch_norm",
        .shape = {32, 1024, 14, 14},
        .dtype = float16,
        .given_statistics = true},
       "rows | given | given | ragged | ragged",
       "gradient | tiles | tiles",
       "rows | tiles | tiles | ragged! | ragged!"},
      {{.op = "batch_norm",
        .shape = {32, 1024, 14, 14},
        .dtype = float16,
        .channels_last = true,
        .given_statistics = true},
       "columns | given | given | columns | columns",
       "columns | tiles tiles | tiles tiles",
       "columns | tiles | tiles | columns | columns"},
      {{.op = "batch_norm", .shape = {32, 512, 7, 7}, .dtype = float16, .given_statistics = true},
       "rows | given | given | ragged | ragged",
       "columns | tiles | tiles tiles",
       "rows | tiles | tiles | ragged! | ragged!"},
      {{.op = "batch_norm",
        .shape = {32, 512, 7, 7},
        .dtype = float16,
        .channels_last = true,
        .given_statistics = true},
       "columns | given | given | columns | columns",
       "columns | tiles | tiles",
       "columns | tiles | tiles | columns | columns"},
      {{.op = "group_norm", .shape = {8, 320, 64, 64}},
       "rows rows | packed | packed | packed | packed",
       "gradient | tiles tiles tiles | tiles tiles tiles"},
      {{.op = "group_norm", .shape = {8, 320, 64, 64}, .channels_last = true},
       "columns columns | tiles | tiles tiles | columns columns | columns columns",
       "columns | tiles tiles tiles | tiles tiles tiles"},
      {{.op = "group_norm", .shape = {8, 640, 32, 32}},
       "rows rows | tiles | tiles tiles | packed | packed",
       "gradient | tiles | tiles tiles tiles"},
      {{.op = "group_norm", .shape = {8, 640, 32, 32}, .channels_last = true},
       "columns | tiles | tiles | columns columns | columns columns",
       "columns | tiles tiles tiles | tiles tiles tiles"},
      {{.op = "group_norm", .shape = {8, 1280, 8, 8}},
       "rows | tiles | tiles | packed | packed",
       "gradient | tiles | tiles"},
      {{.op = "group_norm", .shape = {8, 1280, 8, 8}, .channels_last = true},
       "columns | tiles | tiles | columns columns | columns columns",
       "columns | tiles | tiles"},
      {{.op = "group_norm", .shape = {4, 256, 256, 256}},
       "rows rows | grid | packed packed | packed packed | packed packed",
       "gradient | tiles | tiles"},
      {{.op = "group_norm", .shape = {4, 256, 256, 256}, .channels_last = true},
       "columns columns | tiles tiles | tiles tiles | columns columns | columns columns",
       "columns columns | tiles tiles tiles | tiles tiles tiles"},
      {{.op = "group_norm", .shape = {2, 320, 128, 128}},
       "rows rows | packed | packed packed | packed packed | packed packed",
       "gradient | tiles tiles tiles | tiles tiles tiles"},
      {{.op = "group_norm", .shape = {2, 320, 128, 128}, .channels_last = true},
       "columns columns | tiles | tiles tiles | columns columns | columns columns",
       "columns columns | tiles tiles tiles | tiles tiles tiles"},
      {{.op = "group_norm", .shape = {2, 960, 64, 64}},
       "rows rows | packed | packed packed | packed | packed",
       "gradient | tiles tiles tiles | tiles tiles tiles"},
      {{.op = "group_norm", .shape = {2, 960, 64, 64}, .channels_last = true},
       "columns columns | tiles | tiles tiles | columns columns | columns columns",
       "columns columns | tiles tiles tiles | tiles tiles tiles"},
      {{.op = "group_norm", .shape = {2, 1920, 32, 32}},
       "rows rows | packed | packed packed | packed | packed",
       "gradient | tiles | tiles tiles tiles"},
      {{.op = "group_norm", .shape = {2, 1920, 32, 32}, .channels_last = true},
       "columns columns | tiles | tiles | columns columns | columns columns",
       "columns | tiles | tiles tiles tiles"},
      {{.op = "group_norm", .shape = {1, 512, 256, 256}},
       "rows rows | grid | packed packed | packed packed | packed packed",
       "gradient | tiles | tiles"},
      {{.op = "group_norm", .shape = {1, 512, 256, 256}, .channels_last = true},
       "columns columns | tiles tiles | tiles tiles | columns columns | columns columns",
       "columns columns | tiles tiles tiles | tiles tiles tiles"},
      {{.op = "group_norm", .shape = {1, 128, 1024, 1024}},
       "rows rows | grid | packed packed | packed packed | packed packed",
       "gradient gradient | tiles tiles tiles | tiles tiles tiles"},
      {{.op = "group_norm", .shape = {1, 128, 1024, 1024}, .channels_last = true},
       "columns columns | tiles tiles | tiles tiles | columns columns | columns columns",
       "columns columns | tiles tiles tiles | tiles tiles tiles"},
      {{.op = "instance_norm", .shape = {2, 32, 128, 128, 128}, .dtype = float16},
       "rows rows | grid | packed packed | packed packed | packed packed",
       "gradient | tiles | tiles tiles tiles"},
      {{.op = "instance_norm",
        .shape = {2, 32, 128, 128, 128},
        .dtype = float16,
        .channels_last = true},
       "columns columns | tiles tiles | tiles tiles | columns columns | columns columns",
       "columns columns | tiles tiles tiles | tiles tiles tiles"},
      {{.op = "instance_norm", .shape = {2, 320, 8, 8, 8}, .dtype = float16},
       "rows | register | register | packed | packed",
       "gradient | tiles | tiles"},
      {{.op = "instance_norm", .shape = {2, 320, 8, 8, 8}, .dtype = float16, .channels_last = true},
       "columns | tiles | tiles | columns | columns",
       "columns | tiles | tiles"},
      {{.op = "lrn", .shape = {256, 256, 27, 27}, .dtype = float32},
       "lrn_across_lines | lrn_sliding | lrn_sliding | lrn | lrn",
       "lrn_gradients | lrn_gradients | lrn_gradients"},
  };
  return list;
}

std::ostream& operator<<(std::ostream& stream, const Layer& layer) {
  return stream << layer.op << ' ' << normkit::to_string(layer.shape) << ' '
                << normkit::to_string(layer.dtype) << (layer.channels_last ? " channels-last" : "");
}

Layer converting(Layer layer) {
  if (layer.op != "lrn") layer.y_dtype = layer.dtype == float32 ? bfloat16 : float32;
  return layer;
}

TEST(Explain, LayersOfModels) {
  for (const Model& model : models())
    EXPECT_EQ(plans_of(model.layer), model.forward) << model.layer;
}

TEST(Explain, TheirGradients) {
  for (Model model : models()) {
    model.layer.op += "_backward";
    EXPECT_EQ(plans_of(model.layer), model.backward) << model.layer;
  }
}

TEST(Explain, WithAnotherTypeOfY) {
  for (const Model& model : models()) {
    EXPECT_EQ(plans_of(converting(model.layer)),
              model.converting.empty() ? model.forward : model.converting)
        << model.layer;
  }
}

TEST(Explain, AnActivationAddsNoPassAndNoSlowKernel) {
  const auto costs = [](const Explanation& plan) {
    return std::pair(plan.passes(),
                     std::ranges::count(plan.kernels, true, &Explanation::Kernel::is_slow));
  };
  for (const Model& model : models()) {
    for (const Target& target : kTargets) {
      for (Layer layer = model.layer; const Activation activation : kActivations) {
        layer.activation = activation;
        EXPECT_EQ(costs(explain_layer(layer, target)), costs(explain_layer(model.layer, target)))
            << layer << " on " << target.model;
      }
    }
  }
}

TEST(Explain, TuringsSmallSharedMemoryAddsNoSlowKernel) {
  const auto slow = [](const Layer& layer, std::string_view model) {
    return std::ranges::count(explain_layer(layer, {Device::cuda(), model}).kernels, true,
                              &Explanation::Kernel::is_slow);
  };
  for (const Model& model : models()) {
    Layer backward = model.layer;
    backward.op += "_backward";
    EXPECT_LE(slow(model.layer, "t4"), slow(model.layer, "a100")) << model.layer;
    // A row's two buffers don't fit.
    if (backward.shape[backward.shape.size() - 1] >= 8192) continue;
    EXPECT_LE(slow(backward, "t4"), slow(backward, "a100")) << backward;
  }
}

TEST(Explain, WorkspaceIsUnderTwoPercentAndAMegabyteAThread) {
  for (const Model& model : models()) {
    for (const Target& target : kTargets) {
      const Layer& plain = model.layer;
      // WebGPU's default limits leave these columns of 96 no room on the chip.
      if (target.model == "default" && plain.shape == Dims{1, 96, 4, 480, 832} &&
          !plain.channels_last)
        continue;
      const std::size_t threads = target.device == Device::cpu() ? kThreads : 1;
      const std::size_t bound =
          element_count(plain.shape) * size_of(plain.dtype) / 50 + threads * 1'000'000;
      Layer fused = converting(plain);
      fused.activation = Activation::gelu;
      for (const Layer& layer : {plain, fused})
        EXPECT_LT(explain_layer(layer, target).workspace_bytes, bound)
            << layer << " on " << target.model;
    }
  }
}

TEST(Explain, GradientsOnTheCpuTakeUnderFivePercentAndAMegabyteAThread) {
  std::vector<Layer> layers = {{.op = "layer_norm", .shape = {5'000'000, 3}},
                               {.op = "layer_norm", .shape = {200, 100'003}, .dtype = float32},
                               {.op = "lp_normalize", .shape = {2, 8'000'000}, .axis = 0},
                               {.op = "lrn", .shape = {2, 3'000'000}}};
  for (const char* op : {"group_norm", "instance_norm", "batch_norm"}) {
    for (const bool channels_last : {false, true})
      layers.push_back({.op = op, .shape = {4096, 512, 2, 2}, .channels_last = channels_last});
  }
  for (const Model& model : models()) layers.push_back(model.layer);
  for (Layer layer : layers) {
    // Two float64 sums for each parameter, in up to 16 copies.
    const Index parameters = layer.op == "layer_norm" || layer.op == "rms_norm"
                                 ? layer.shape[layer.axis < 0 ? layer.shape.size() - 1 : layer.axis]
                                 : 0;
    const std::size_t bound = element_count(layer.shape) * size_of(layer.dtype) / 20 +
                              kThreads * 1'000'000UL + parameters * 16 * 16;
    Layer fused = converting(layer);
    fused.activation = Activation::gelu;
    for (Layer each : {layer, fused}) {
      each.op += "_backward";
      EXPECT_LT(explain_layer(each, kTargets[0]).workspace_bytes, bound) << each;
    }
  }
}

TEST(Explain, NamesItsModel) {
  const Layer layer = {.op = "layer_norm", .shape = {4096, 768}};
  EXPECT_EQ(explain_layer(layer, {Device::cuda(63), ""}).model, "h100");
  const std::string text = normkit::to_string(explain_layer(layer, {Device::cuda(), "a100"}));
  EXPECT_TRUE(text.starts_with("quick_rows: ")) << text;
  EXPECT_TRUE(text.ends_with("1 pass over memory and 0 bytes of workspace, for a100")) << text;
  for (const Target& target : kTargets) {
    EXPECT_TRUE(throws([&] { explain_layer(layer, {target.device, "abacus"}); },
                       ErrorCode::invalid_value, {"layer_norm: model is 'abacus'"}));
  }
}

TEST(Explain, ChecksTheArguments) {
  for (const Target& target : kTargets) {
    EXPECT_TRUE(throws([&] { explain_layer({.op = "group_norm", .shape = {2, 33, 8}}, target); },
                       ErrorCode::invalid_value, {"groups is 32"}));
  }
}

NORMKIT_SUITE(ExplainedCall, each_operator(each_backend()));
NORMKIT_BACKWARD_SUITE(ExplainedCall, each_of(backward_operators(), each_backend_with_gradients()));

TEST_P(ExplainedCall, WritesNothingAndAgreesWithTheScratchQuery) {
  for_each_case(4, [](Index, Random& random) {
    const Call call = draw_schedule(random.between(0, kScheduleCount - 1), random);
    SCOPED_TRACE(to_string(call));
    const PlacedCall placed(call, device());
    const Explanation plan = explain([&](const Context& context) { placed.run(context); });
    EXPECT_TRUE(placed.is_untouched());
    EXPECT_FALSE(plan.kernels.empty());
    const std::size_t aligned = plan.workspace_bytes == 0 ? 0 : plan.workspace_bytes + 63;
    // WebGPU keeps its kernels' own share out of the query.
    if (device().kind == DeviceKind::webgpu) {
      EXPECT_LE(placed.required_scratch_bytes(), aligned);
    } else {
      EXPECT_EQ(placed.required_scratch_bytes(), aligned);
    }
  });
}

}  // namespace
}  // namespace normkit::test
