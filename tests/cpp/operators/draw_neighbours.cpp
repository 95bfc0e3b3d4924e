#include "operators/draw_neighbours.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "operators/backward.hpp"
#include "operators/draw.hpp"
#include "operators/draw_backward.hpp"
#include "operators/epilogue.hpp"
#include "support/samples.hpp"

namespace normkit::test {
namespace {

/// What an operand has a value for.
enum class Per { nothing, element, sample, feature, row, all, any_axes };

struct OperandChoice {
  Per per = Per::nothing;
  double offset = 0;
  Activation activation = Activation::none;
};

struct Recipe {
  OperandChoice x_scale = {};
  OperandChoice scale = {};
  OperandChoice shift = {};
  std::optional<Activation> activation = Activation::none;  ///< Or the one that the call has.
  bool rotates = false;
  bool widens_residual = false;
};

bool adds(const Call& call) { return call.op->name.starts_with("add_"); }
bool is_of_channels(const Call& call) { return call.op->axis_rule == AxisRule::channels; }
bool has_x_scale(const Call& call) {
  return call.op->name.ends_with("layer_norm") || call.op->name.ends_with("rms_norm");
}

bool is_over_last_axis(const Call& call) {
  const Dims& axes = call.options.axes;
  return axes.size() == 1 && (axes[0] == -1 || axes[0] == call.input("x").shape.size() - 1);
}

Dims without_last(const Dims& shape) { return Groups(shape, {-1}).kept(shape); }

/// In a model, a tensor of x's shape is dense in x's order, and any other is row-major.
Layout layout_beside_x(const Call& call, const Dims& shape, Variety variety, Access access,
                       Random& random) {
  const Input& x = call.inputs.at("x");
  if (variety != Variety::dense && random.chance(0.6))
    return random_layout(shape, variety, access, random);
  if (shape != x.values.shape) return dense_layout(shape);
  return {.strides = dense_strides_like({nullptr, x.values.dtype, shape, x.layout.strides})};
}

void add_input(Call& call, const std::string& name, Array values, Variety variety, Random& random) {
  const Layout layout = layout_beside_x(call, values.shape, variety, Access::read, random);
  call.set_input(name, std::move(values), layout);
}

void add_output(Call& call, const std::string& name, DType dtype, const Dims& shape,
                Variety variety, Random& random) {
  call.outputs[name] = {dtype, shape, layout_beside_x(call, shape, variety, Access::write, random)};
}

Dims any_broadcast_shape(const Dims& x, Random& random) {
  Dims shape;
  for (int axis = random.chance(0.4) ? random.small(0, x.size()) : 0; axis < x.size(); ++axis)
    shape.push_back(random.chance(0.6) ? x[axis] : 1);
  return shape;
}

Dims operand_shape(const Call& call, Per per, Random& random) {
  Dims shape = call.input("x").shape;
  if (per == Per::all) return random.pick({Dims{}, Dims{1}});
  if (per == Per::any_axes) return any_broadcast_shape(shape, random);
  const Groups features(shape, is_of_channels(call) ? Dims{1} : call.options.axes);
  for (int axis = 0; axis < shape.size() && per != Per::element; ++axis) {
    const bool is_kept = per == Per::row
                             ? !features.is_reduced(axis)
                             : features.is_reduced(axis) || (per == Per::sample && axis == 0);
    if (!is_kept) shape[axis] = 1;
  }
  return shape;
}

void add_operand(Call& call, const std::string& name, const OperandChoice& choice, Variety variety,
                 Random& random) {
  if (choice.per == Per::nothing) return;
  const DType x = call.input("x").dtype;
  const DType dtype = random.pick({x, x, x, DType::float32});
  Array values = random_parameter(dtype, operand_shape(call, choice.per, random), random);
  // Factors that are nearly equal leave a large mean as large as it was.
  if (name == "x_scale" && random.chance(0.15))
    values = Array(dtype, values.shape, {1.7, 1.7, 1.7 + format_of(dtype).ulp(1.7)});
  add_input(call, name, std::move(values), variety, random);
  if (choice.offset != 0) call.options.numbers[name + "_offset"] = choice.offset;
  if (choice.activation != Activation::none)
    call.options.numbers[name + "_activation"] = static_cast<int>(choice.activation);
}

void add_positions(Call& call, const Dims& shape, Index count, Variety variety, Random& random) {
  Array positions(random.pick({DType::int32, DType::int64}), shape);
  const double outside = random.pick({0.0, 0.0, 0.0, 0.2});
  const Index far = positions.dtype == DType::int64 ? Index{1} << 32 : 1 << 30;
  for (Index i = 0; i < positions.size(); ++i) {
    const Index position = random.chance(outside) ? random.pick<Index>({-1, count, far, -far})
                                                  : random.between(0, count - 1);
    positions.set(i, static_cast<double>(position));
  }
  add_input(call, "positions", std::move(positions), variety, random);
}

void add_rope(Call& call, Variety variety, Random& random) {
  const Array& x = call.input("x");
  const Index half = x.shape[x.shape.size() - 1] / 2;
  const bool is_model = variety == Variety::dense;
  if (half == 0) return;
  const Index pairs = random.pick(
      {half, half, (half + 1) / 2, is_model ? (half + 3) / 4 : random.between(1, half)});
  Dims shape = without_last(x.shape);
  if (!is_model) shape = any_broadcast_shape(shape, random);
  // The heads of a token share its angles.
  if (is_model && shape.size() > 1) shape[random.pick({0, 1, 1, 1})] = 1;
  if (random.chance(0.6)) {
    const Index count = random.between(1, 40);
    add_positions(call, shape, count, variety, random);
    shape = {count};
  }
  shape.push_back(pairs);
  const DType dtype =
      random.pick({x.dtype, DType::float32, is_model ? x.dtype : random.pick(kFloatTypes)});
  Array cos(dtype, shape);
  Array sin(is_model || random.chance(0.8) ? dtype : random.pick(kFloatTypes), shape);
  const double length = random.pick({1.0, 1.0, 1.3});
  for (Index i = 0; i < cos.size(); ++i) {
    const double angle = random.chance(0.05) ? 0 : 7 * random.uniform();
    cos.set(i, length * std::cos(angle));
    sin.set(i, length * std::sin(angle));
  }
  add_input(call, "cos", std::move(cos), variety, random);
  add_input(call, "sin", std::move(sin), variety, random);
  if (is_model && shape.size() == 2 && random.chance(0.5)) {  // Halves of one table.
    for (const char* name : {"cos", "sin"}) call.inputs.at(name).layout.strides[0] *= 2;
  }
  if (random.chance(0.4)) call.options.numbers["interleaved"] = 1;
}

void widen_residual(Call& call, Random& random) {
  const DType x = call.input("x").dtype;
  const Input& narrow = call.inputs.at("residual");
  Array wide(DType::float32, narrow.values.shape);
  for (Index i = 0; i < wide.size(); ++i)
    wide.set(i, narrow.values[i] * (1 - random.uniform() / 256));
  if (random.chance(0.2)) wide = random_groups(wide.dtype, wide.shape, call.options.axes, random);
  call.set_input("residual", std::move(wide), Layout(narrow.layout));
  call.outputs.at("sum").dtype = DType::float32;
  const DType y = call.outputs.at("y").dtype = random.pick({x, x, DType::float32});
  call.options.numbers.erase("dtype");
  if (y == x) call.options.numbers["dtype"] = static_cast<int>(y);
  for (auto& [name, output] : call.outputs) {
    if (!output.in_place_of.empty() && call.input(output.in_place_of).dtype != output.dtype)
      output.in_place_of.clear();
  }
}

void write_over_an_operand(Call& call, Random& random) {
  Output& y = call.outputs.at("y");
  const std::string name = random.pick({"x_scale", "scale", "shift"});
  if (!call.inputs.contains(name)) return;
  Input& operand = call.inputs.at(name);
  if (operand.values.shape != y.shape || operand.values.dtype != y.dtype) return;
  operand.layout = y.layout;
  y.in_place_of = name;
}

void follow(Call& call, const Recipe& recipe, Variety variety, Random& random) {
  if (has_x_scale(call)) add_operand(call, "x_scale", recipe.x_scale, variety, random);
  add_operand(call, "scale", recipe.scale, variety, random);
  add_operand(call, "shift", recipe.shift, variety, random);
  if (recipe.activation) call.options.numbers["activation"] = static_cast<int>(*recipe.activation);
  if (recipe.rotates && has_x_scale(call) && !adds(call) && is_over_last_axis(call))
    add_rope(call, variety, random);
  if (recipe.widens_residual && adds(call) && size_of(call.input("x").dtype) == 2)
    widen_residual(call, random);
  if (!adds(call) && random.chance(0.25)) write_over_an_operand(call, random);
}

Recipe any_recipe(Random& random) {
  const auto operand = [&]() -> OperandChoice {
    if (random.chance(0.45)) return {};
    return {random.pick({Per::element, Per::element, Per::sample, Per::feature, Per::row, Per::all,
                         Per::any_axes}),
            random.pick({0.0, 0.0, 0.0, 1.0, 1.0, -0.1}),
            random.chance(0.35) ? random.pick(kActivations) : Activation::none};
  };
  return {operand(), operand(), operand(), std::nullopt, random.chance(0.5), random.chance(0.4)};
}

Recipe model_recipe(const Call& call, Random& random) {
  const OperandChoice gate = {.per = Per::element, .activation = Activation::silu};
  const OperandChoice gain = {.per = Per::sample, .offset = 1};
  if (is_of_channels(call)) {
    return random.pick<Recipe>(
        {{.shift = {Per::element}, .activation = Activation::relu},
         {.scale = gain, .shift = {Per::sample}, .activation = std::nullopt}});
  }
  if (adds(call)) {
    return random.pick<Recipe>({{.x_scale = {Per::sample}, .scale = gain, .shift = {Per::sample}},
                                {.x_scale = {Per::feature}, .widens_residual = random.chance(0.3)},
                                {.widens_residual = true}});
  }
  return random.pick(std::initializer_list<Recipe>{{.scale = gain, .shift = {Per::sample}},
                                                   {.scale = gate},
                                                   {.x_scale = gate},
                                                   {.shift = {Per::element}},
                                                   {.rotates = true},
                                                   {.rotates = true}});
}

/// Given statistics are only copied, whatever the neighbours are.
Call draw_plain(const Operator& op, const Scenario& scenario, Random& random) {
  Call call = random_call(op, scenario, random);
  if (call.inputs.contains("mean")) {
    for (const char* name : {"used_mean", "used_variance"}) call.outputs.erase(name);
  }
  return call;
}

/// Gives every tensor of x's shape that layout, and weight and bias that shape.
Call draw_aligned(const Operator& op, const Scenario& scenario, const Layout& layout,
                  const Dims& parameter, Random& random) {
  Call call = draw_plain(op, scenario, random);
  const auto aligned = [&](const Dims& shape) {
    return shape == scenario.shape ? layout : dense_layout(shape);
  };
  const bool is_ordinary = !call.inputs.contains("mean") && random.chance(0.6);
  const DType parameter_type = random.pick({scenario.dtype, scenario.dtype, DType::float32});
  for (auto& [name, input] : call.inputs) {
    if (name == "weight" || name == "bias") {
      input.values =
          (is_ordinary ? random_normal : random_parameter)(parameter_type, parameter, random);
    } else if (is_ordinary) {
      input.values = random_normal(scenario.dtype, scenario.shape, random);
    }
    input.layout = aligned(input.values.shape);
  }
  for (auto& [name, output] : call.outputs) output.layout = aligned(output.shape);
  if (is_ordinary) call.options.numbers.erase("eps");
  return call;
}

Call draw_image(const Operator& op, Scenario scenario, Random& random) {
  const Dims& shape = scenario.shape;
  scenario.axes = {1};
  const Layout layout =
      random.chance(0.5) ? permuted_layout(shape, channels_last_order(4)) : dense_layout(shape);
  return draw_aligned(op, scenario, layout, {shape[1]}, random);
}

}  // namespace

Call draw_any_neighbours(const Operator& op, const Scenario& scenario, Random& random) {
  Call call = draw_plain(op, scenario, random);
  follow(call, any_recipe(random), scenario.variety, random);
  return call;
}

Call draw_layer(const Operator& op, DType dtype, Index size, Random& random) {
  const auto fitting = [&](Index each) { return std::max<Index>(size / each, 1); };
  const auto about = [&](Index count) { return random.between((count + 1) / 2, count); };
  Scenario scenario = {.shape = {}, .dtype = dtype};
  if (random.chance(0.7)) scenario.changes_dtype = false;
  if (op.axis_rule == AxisRule::channels || random.chance(0.1)) {
    const Index side = random.pick({7, 14, 32, 35});
    Index channels = random.pick({8, 24, 64, 96, 256, 320, 1024});
    while (channels % 16 == 0 && channels * side * side > size) channels /= 2;
    scenario.shape = {about(fitting(channels * side * side)), channels, side, side};
    scenario.groups = random.pick<Index>({1, 4, 8, channels % 32 == 0 ? 32 : 2});
    return draw_image(op, scenario, random);
  }
  const bool has_heads = random.chance(0.35);
  const Index width =
      has_heads ? random.pick({64, 64, 128, 128, 128, 256, 512})
                : random.pick<Index>({8 * random.between(1, 32), 8 * random.between(1, 2048),
                                      Index{8} << random.small(0, 11), 128 * random.between(1, 64),
                                      random.pick<Index>({768, 1152, 3072, 4096, 5120, 7168})});
  const Index rows = random.chance(0.15) ? random.between(1, 4) : about(fitting(width));
  const Index outer = std::min<Index>(rows, has_heads ? random.pick({2, 8, 12, 40}) : 3);
  scenario.shape = has_heads            ? Dims{rows / outer, outer, width}
                   : random.chance(0.5) ? Dims{outer, rows / outer, width}
                                        : Dims{rows, width};
  Layout layout = dense_layout(scenario.shape);
  if (has_heads && random.chance(0.6)) layout.strides[0] += width * random.pick({2, 8});
  const Dims parameter = has_heads && random.chance(0.5) ? Dims{outer, width} : Dims{width};
  Call call = draw_aligned(op, scenario, layout, parameter, random);
  Output& y = call.outputs.at("y");
  if (y.in_place_of.empty()) y.layout = dense_layout(y.shape);
  return call;
}

Call draw_layer_of_long_groups(const Operator& op, DType dtype, Index size, Random& random) {
  const Index channels = &op == &kGroupNorm ? 8 : 2;
  const Index plane = &op == &kGroupNorm ? size / 4 : size;
  return draw_image(op,
                    {.shape = {1, channels, plane / 512, random.pick({512, 512, 511})},
                     .dtype = dtype,
                     .groups = 2,
                     .given_statistics = false},
                    random);
}

void add_model_neighbours(Call& call, Random& random) {
  follow(call, random.chance(0.7) ? model_recipe(call, random) : any_recipe(random), Variety::dense,
         random);
}

bool can_quantize(const Call& call) {
  return (has_x_scale(call) || call.op == &kLpNormalize) && is_over_last_axis(call);
}

QuantizingPair draw_quantizing(const Call& call, Variety variety, Random& random) {
  QuantizingPair pair = {call, call};
  Call& own = pair.quantizing;
  Output& y = pair.plain.outputs.at("y");
  if (random.chance(0.3)) {
    own.outputs["unquantized"] = y;
  } else {
    y = {y.dtype, y.shape, layout_beside_x(call, y.shape, Variety::dense, Access::write, random)};
  }
  const DType values =
      random.pick({DType::float8_e4m3fn, DType::float8_e4m3fn, DType::float8_e5m2, DType::int8});
  add_output(own, "y", values, y.shape, variety, random);
  own.options.numbers["block"] = 0;
  if (random.chance(0.2)) {
    const double scale = random.pick({1.0, 0.0123, 1e-3, random_magnitude(DType::float32, random)});
    own.set_input("given_scale", Array(DType::float32, random.pick({Dims{}, Dims{1}}), {scale}));
    return pair;
  }
  const Index block = random.pick({0, 0, 32, 64, 128, 128});
  own.options.numbers["block"] = static_cast<double>(block);
  if (random.chance(0.2)) own.options.numbers["min_amax"] = random.pick({0.0, 1e-4, 2.0});
  Dims shape = without_last(y.shape);
  shape.push_back(block == 0 ? 1 : (y.shape[y.shape.size() - 1] + block - 1) / block);
  add_output(own, "scales", random.chance(0.3) ? DType::float8_e8m0fnu : DType::float32, shape,
             variety, random);
  if (shape.size() == 2 && random.chance(0.3))
    own.outputs.at("scales").layout = permuted_layout(shape, {1, 0});
  return pair;
}

void add_running_statistics(Call& call, Variety variety, Random& random) {
  const double momentum = random.pick({0.1, 0.1, 0.01, 0.9, 1.0});
  if (momentum != 0.1) call.options.numbers["momentum"] = momentum;
  const Dims shape = {call.input("x").shape[1]};
  DType dtype = random.pick({DType::float32, random.pick(kFloatTypes)});
  for (const std::string name : {"running_mean", "running_variance"}) {
    Array old = random_normal(dtype, shape, random);
    for (Index i = 0; i < old.size(); ++i) {
      if (name == "running_variance") old.set(i, std::abs(old[i]));
      if (momentum == 1 && random.chance(0.2)) old.set(i, random.pick({kInfinity, kNan}));
    }
    add_output(call, name, dtype, shape, variety, random);
    call.set_input(name, std::move(old), call.outputs.at(name).layout);
    call.outputs.at(name).in_place_of = name;
    if (random.chance(0.2)) dtype = random.pick(kFloatTypes);
  }
}

void save_statistics(Call& call) {
  if (call.op == &kLpNormalize || call.inputs.contains("mean")) return;
  const Dims& x = call.input("x").shape;
  if (call.op == &kBatchNorm) {
    for (const char* name : {"used_mean", "used_variance"})
      call.set_output(name, DType::float64, {x[1]});
    return;
  }
  const Dims shape =
      is_of_channels(call)
          ? Dims{x[0], static_cast<Index>(call.options.get("groups", static_cast<double>(x[1])))}
          : Groups(x, call.options.axes).shape_with_reduced_ones();
  if (!call.op->name.ends_with("rms_norm")) call.set_output("mean", DType::float64, shape);
  call.set_output("rstd", DType::float64, shape);
}

Call draw_backward_of(const Call& forward, const Results& results, Variety variety,
                      Random& random) {
  Call call = {.inputs = forward.inputs, .options = forward.options};
  for (const Operator* op : backward_operators()) {
    if (op->name == std::string(forward.op->name) + "_backward") call.op = op;
  }
  const DType dtype = forward.input("x").dtype;
  const Dims& shape = forward.input("x").shape;
  const DType dy = forward.outputs.at("y").dtype;
  const double size = draw_gradient_scale(dy == DType::float16 ? dy : dtype, random);
  add_input(call, "dy", draw_gradient(dy, shape, size, random), variety, random);

  std::map<std::string, Output> all = {{"dx", {dtype, shape, {}}}};
  for (const std::string name : {"weight", "bias", "x_scale", "scale", "shift"}) {
    if (!call.inputs.contains(name)) continue;
    const Array& own = call.input(name);
    const DType other = variety == Variety::dense ? own.dtype : random.pick(kFloatTypes);
    all["d" + name] = {random.pick({own.dtype, own.dtype, DType::float32, other}), own.shape, {}};
  }
  if (adds(call)) {
    const Array& sum = results.at("sum");
    call.inputs.erase("residual");
    if (call.inputs.contains("x_scale")) call.inputs["addend"] = call.inputs.at("x");
    if (call.inputs.contains("x_scale") || sum.dtype != dtype || random.chance(0.2))
      all["dresidual"] = {sum.dtype, shape, {}};
    call.set_input("x", sum, forward.outputs.at("sum").layout);
    if (random.chance(0.7))
      add_input(call, "dsum", draw_gradient(sum.dtype, shape, size, random), variety, random);
  }
  for (const auto& [name, saved] : results) {
    if (name == "y" || name == "sum") continue;
    // A broadcast layout would put one group's statistics in place of the others'.
    add_input(call, "saved_" + name.substr(name.starts_with("used_") ? 5 : 0), saved,
              std::min(variety, Variety::padded), random);
  }

  const double share = random.pick({1.0, 1.0, 0.6, 0.0});
  const std::string sure =
      call.op == &kLpNormalizeBackward
          ? "dx"
          : std::next(all.begin(), random.between(0, std::ssize(all) - 1))->first;
  for (const auto& [name, output] : all) {
    if (name == sure || random.chance(share))
      add_output(call, name, output.dtype, output.shape, variety, random);
  }
  if (call.op == &kNormalizeBackward) {
    draw_group_sums(call, size,
                    {.shape = shape, .axes = call.options.axes, .dtype = dtype, .variety = variety},
                    random);
  }
  return call;
}

}  // namespace normkit::test
