// A norm's neighbours, their gradients, and saved and running statistics, against the oracles.
#include <algorithm>
#include <cmath>

#include "normkit/explain.hpp"
#include "operators/draw_backward.hpp"
#include "operators/draw_neighbours.hpp"
#include "operators/judge_neighbours.hpp"
#include "support/backward_suite.hpp"
#include "support/plain_call.hpp"
#include "support/refusal.hpp"

namespace normkit::test {
namespace {

constexpr Index kSmall = 12'000;
constexpr Index kLarge = 1'500'000;
constexpr Index kLongGroup = Index{1} << 20;

std::vector<const Operator*> operators_with_saved_statistics() {
  return {&kLayerNorm, &kRmsNorm,      &kAddLayerNorm, &kAddRmsNorm,
          &kGroupNorm, &kInstanceNorm, &kBatchNorm};
}

std::vector<const Operator*> operators_with_gradients() {
  std::vector<const Operator*> operators = operators_with_saved_statistics();
  operators.insert(operators.end(), {&kLpNormalize, &kNormalize});
  return operators;
}

std::vector<const Operator*> operators_with_neighbours() {
  std::vector<const Operator*> operators = operators_with_gradients();
  operators.push_back(&kMeanVarianceNormalize);
  return operators;
}

/// The CPU's schedules are the same on every instruction set.
Subjects on_each_device(const std::vector<DeviceKind>& kinds) {
  Subjects subjects = each_of({&kAddRmsNorm, &kGroupNorm}, first_of({DeviceKind::cpu}));
  for (const Subject& subject : each_of(operators_with_saved_statistics(), first_of(kinds)))
    subjects.push_back(subject);
  return subjects;
}

/// Which NaN an operation gives is the hardware's choice.
Results with_one_nan(Results results) {
  for (const char* name : {"sum", "unquantized"}) {
    if (!results.contains(name)) continue;
    Array& values = results.at(name);
    for (Index i = 0; i < values.size(); ++i) {
      if (std::isnan(values[i])) values.set(i, kNan);
    }
  }
  return results;
}

class WithNeighbours : public Fixture {
 protected:
  /// Nearly every call on WebGPU compiles a shader, and instruction sets share all but some loops.
  static void for_some_cases(Index on_cpu, Index on_cuda,
                             const std::function<void(Index, Random&)>& body) {
    const bool is_best = &backend() == &all_backends().front();
    const Index count = device().kind == DeviceKind::webgpu ? std::min<Index>(on_cpu, 2)
                        : is_best                           ? on_cpu
                                                            : (on_cpu + 2) / 3;
    for_each_case(device().kind == DeviceKind::cuda ? on_cuda : count, body);
  }

  static Scenario any_scenario(Random& random) {
    Scenario scenario = {.shape = {},
                         .dtype = dtype(random),
                         .variety = random.pick({Variety::padded, Variety::any, Variety::any})};
    const int rank = random.small(op().axis_rule == AxisRule::channels ? 2 : 1, 4);
    scenario.shape = random_permutation(rank, random);
    Index budget = 3000;
    for (const Index axis : random_permutation(rank, random)) {
      const auto wanted = random.pick<Index>(
          {1, 2, random.between(2, 9), random.between(2, 40), random.between(30, 300)});
      budget /= scenario.shape[static_cast<int>(axis)] = std::min(wanted, budget);
    }
    if (random.chance(0.5)) return scenario;
    const Dims order = random_permutation(rank, random);
    scenario.axes = {};
    for (int i = random.small(1, rank); i > 0; --i) scenario.axes.push_back(order[i - 1]);
    return scenario;
  }

  static Call draw_empty(Random& random) {
    Scenario scenario = any_scenario(random);
    scenario.shape[random.small(0, scenario.shape.size() - 1)] = 0;
    return draw_any_neighbours(op(), scenario, random);
  }

  static Call draw_large_layer(Index i, Random& random) {
    if (op().axis_rule == AxisRule::channels && i % 4 == 3)
      return draw_layer_of_long_groups(op(), dtype(random), kLongGroup, random);
    return draw_layer(op(), dtype(random), device() == Device::cpu() ? kLarge / 3 : kLarge, random);
  }

  /// Runs a call, and names its kernels if it throws or `judge` finds fault.
  static Results run(const Call& call,
                     const std::function<testing::AssertionResult(const Results&)>& judge) {
    const PlacedCall placed(call, device());
    std::string kernels;
    try {
      kernels = to_string(explain([&](const Context& context) { placed.run(context); }));
      SCOPED_TRACE(kernels);
      placed.run();
      Results results = placed.results();
      if (const testing::AssertionResult verdict = judge(results); !verdict)
        ADD_FAILURE() << verdict.message();
      return results;
    } catch (const std::exception& error) {
      throw std::runtime_error(error.what() + ("\nthrown by " + to_string(call) + '\n' + kernels));
    }
  }

  static Results check_y(const Call& any_call) {
    const Call call = backend().fit(any_call);
    return run(call, [&](const Results& results) {
      return is_accurate_with_neighbours(call, results, backend());
    });
  }

  static void check_quantized(const Call& call, Variety variety, Random& random) {
    const QuantizingPair pair = draw_quantizing(backend().fit(call), variety, random);
    Results plain = check_y(pair.plain);
    const Array y = plain.at("y");
    std::erase_if(plain, [](const auto& result) { return result.first != "sum"; });
    if (pair.quantizing.outputs.contains("unquantized")) plain["unquantized"] = y;
    run(pair.quantizing, [&](Results results) {
      if (testing::AssertionResult same = has_same_bits(with_one_nan(results), with_one_nan(plain));
          !same)
        return same << " with and without quantize, in " << to_string(pair.quantizing);
      const testing::AssertionResult verdict = is_quantized_from(y, pair.quantizing, results);
      if (!verdict || !results.contains("rstd")) return verdict;
      for (const char* name : {"scales", "unquantized"}) results.erase(name);
      results["y"] = y;
      return is_accurate_with_neighbours(pair.plain, results, backend()) << "\nwith quantize";
    });
  }

  static void check_forward(Call call, Variety variety, Random& random) {
    const bool is_training = &op() == &kBatchNorm && !call.inputs.contains("mean");
    if (is_training && call.input("x").size() != call.input("x").shape[1] && random.chance(0.5))
      add_running_statistics(call, variety, random);
    if (can_quantize(call) && random.chance(0.4)) return check_quantized(call, variety, random);
    check_y(call);
  }

  static void check_gradients(Call forward, bool saves, Variety variety, Random& random) {
    // One NaN would leave nothing of the sums to judge.
    if (random.chance(0.85)) {
      for (auto& [name, input] : forward.inputs) make_finite(input.values);
    }
    std::erase_if(forward.outputs,
                  [](const auto& output) { return output.first != "y" && output.first != "sum"; });
    if (saves) save_statistics(forward);
    Results results;
    if (forward.outputs.size() > 1)
      results = run(forward, [](const Results&) { return testing::AssertionSuccess(); });
    const Call call = draw_backward_of(forward, results, variety, random);
    run(call, [&](const Results& found) { return is_accurate(call, found, backend()); });
  }

  /// Statistics that float32 can't hold, or whose squares it can't.
  static void make_statistics_hard(Call& call, Random& random) {
    if (call.inputs.contains("mean")) return;
    Array& x = call.inputs.at("x").values;
    const Format& format = format_of(x.dtype);
    const auto [mean, spread] =
        random.pick<std::pair<double, double>>({{std::min(1e7, power_of_two(format.digits - 1)), 1},
                                                {std::min(1e7, power_of_two(format.digits - 1)), 1},
                                                {0, format.largest() / 64},
                                                {0, format.smallest_normal() * 1e4}});
    for (Index i = 0; i < x.size(); ++i) x.set(i, mean + spread * random.normal());
    if (spread < 1) call.options.numbers["eps"] = 0;
    if (call.inputs.contains("residual"))
      call.inputs.at("residual").values = Array(x.dtype, x.shape);
  }

  static void check_saved(Call call, Random& random) {
    if (random.chance(0.6)) make_statistics_hard(call, random);
    if (random.chance(0.3)) add_model_neighbours(call, random);
    check_gradients(call, true, Variety::dense, random);
  }
};

// NOLINTBEGIN(bugprone-macro-parentheses): `name` names a class.
#define NORMKIT_NEIGHBOURS_SUITE(name, subjects) \
  class name : public WithNeighbours {};         \
  INSTANTIATE_TEST_SUITE_P(, name, testing::ValuesIn(subjects), testing::PrintToStringParamName())
// NOLINTEND(bugprone-macro-parentheses)

NORMKIT_NEIGHBOURS_SUITE(Neighbours,
                         each_dtype(each_of(operators_with_neighbours(), each_backend())));

TEST_P(Neighbours, AnyCombination) {
  for_some_cases(25, 50, [](Index, Random& random) {
    const Scenario scenario = any_scenario(random);
    check_forward(draw_any_neighbours(op(), scenario, random), scenario.variety, random);
  });
}

TEST_P(Neighbours, LayersOfModels) {
  for_some_cases(6, 60, [](Index i, Random& random) {
    Call call = draw_layer(op(), dtype(random), i % 10 == 9 ? 16 * kSmall : kSmall, random);
    if (can_quantize(call) && random.chance(0.15))
      return check_quantized(call, Variety::dense, random);
    add_model_neighbours(call, random);
    check_forward(call, Variety::dense, random);
  });
}

TEST_P(Neighbours, EmptyTensors) {
  for_some_cases(
      8, 8, [](Index, Random& random) { check_forward(draw_empty(random), Variety::any, random); });
}

NORMKIT_NEIGHBOURS_SUITE(NeighboursLarge, on_each_device({DeviceKind::cuda, DeviceKind::webgpu}));

TEST_P(NeighboursLarge, LayersOfModels) {
  for_some_cases(2, 16, [](Index i, Random& random) {
    Call call = draw_large_layer(i, random);
    add_model_neighbours(call, random);
    check_forward(call, Variety::dense, random);
  });
}

NORMKIT_NEIGHBOURS_SUITE(NeighboursRunningStatistics, each_of({&kBatchNorm}, each_backend()));

TEST_P(NeighboursRunningStatistics, MoveByTheMomentum) {
  for_some_cases(30, 120, [](Index i, Random& random) {
    Scenario scenario = any_scenario(random);
    scenario.shape[0] += 1;
    Call call = i % 2 == 0 ? draw_layer(op(), dtype(random), kSmall, random)
                           : random_call(op(), scenario, random);
    for (const char* name : {"mean", "variance"}) call.inputs.erase(name);
    add_running_statistics(call, i % 2 == 0 ? Variety::dense : Variety::any, random);
    check_y(call);
  });
}

NORMKIT_NEIGHBOURS_SUITE(NeighbourGradients, each_dtype(each_of(operators_with_gradients(),
                                                                each_backend_with_gradients())));

TEST_P(NeighbourGradients, AnyCombination) {
  for_some_cases(25, 50, [](Index, Random& random) {
    const Scenario scenario = any_scenario(random);
    const Call call = draw_any_neighbours(op(), scenario, random);
    check_gradients(call, random.chance(0.3), scenario.variety, random);
  });
}

TEST_P(NeighbourGradients, LayersOfModels) {
  for_some_cases(5, 50, [](Index i, Random& random) {
    Call call = draw_layer(op(), dtype(random), i % 10 == 9 ? 16 * kSmall : kSmall, random);
    add_model_neighbours(call, random);
    check_gradients(call, random.chance(0.5), Variety::dense, random);
  });
}

TEST_P(NeighbourGradients, EmptyTensors) {
  for_some_cases(8, 8, [](Index, Random& random) {
    const Call call = draw_empty(random);
    check_gradients(call, random.chance(0.3), Variety::any, random);
  });
}

NORMKIT_NEIGHBOURS_SUITE(NeighbourGradientsSaved,
                         each_dtype(each_of(operators_with_saved_statistics(),
                                            each_backend_with_gradients())));

TEST_P(NeighbourGradientsSaved, LayersOfModels) {
  for_some_cases(4, 30, [](Index i, Random& random) {
    check_saved(draw_layer(op(), dtype(random), i % 5 == 4 ? 16 * kSmall : kSmall, random), random);
  });
}

NORMKIT_NEIGHBOURS_SUITE(NeighbourGradientsLarge, on_each_device({DeviceKind::cuda}));

TEST_P(NeighbourGradientsLarge, LayersOfModels) {
  for_some_cases(1, 12, [](Index i, Random& random) {
    Call call = draw_large_layer(i, random);
    if (random.chance(0.6)) add_model_neighbours(call, random);
    check_gradients(call, random.chance(0.5), Variety::dense, random);
  });
}

TEST_P(NeighbourGradientsLarge, SavedStatistics) {
  for_some_cases(1, 12,
                 [](Index i, Random& random) { check_saved(draw_large_layer(i, random), random); });
}

/// What is wrong with a call on a float16 x of shape (4, 64), and the words that must say so.
struct Mistake {
  const Operator* op;
  std::map<std::string, Array> inputs;
  std::map<std::string, Array> outputs;
  std::map<std::string, double> numbers;
  std::vector<std::string> words;
  ErrorCode code = ErrorCode::invalid_value;
  Dims axes = {-1};
};

void expect_refusals(const std::vector<Mistake>& mistakes, Device device) {
  for (const Mistake& mistake : mistakes) {
    Random random(1);
    Call call = plain_call(
        *mistake.op, {.shape = {4, 64}, .axes = mistake.axes, .dtype = DType::float16}, random);
    for (const auto& [name, values] : mistake.inputs) call.set_input(name, values);
    for (const auto& [name, like] : mistake.outputs) call.set_output(name, like.dtype, like.shape);
    call.options.numbers = mistake.numbers;
    EXPECT_TRUE(is_refused(PlacedCall(call, device), mistake.code, mistake.words));
  }
}

constexpr ErrorCode kBadType = ErrorCode::invalid_type;
constexpr ErrorCode kBadValue = ErrorCode::invalid_value;

Array floats(const Dims& shape) { return {DType::float32, shape}; }

NORMKIT_SUITE(NeighboursBadInput,
              first_of({DeviceKind::cpu, DeviceKind::cuda, DeviceKind::webgpu}));

TEST_P(NeighboursBadInput, IsRefusedByName) {
  const Array row = floats({64});
  const Array table = floats({4, 32});
  const Array other_type(DType::bfloat16, {4, 64});
  const Array values(DType::float8_e4m3fn, {4, 64});
  const Array scales = floats({4, 1});
  // clang-format off
  expect_refusals({
      {&kLayerNorm, {{"scale", floats({63})}}, {}, {}, {"scale", "(63,)", "(4, 64)"}},
      {&kRmsNorm, {{"x_scale", floats({2, 4, 64})}}, {}, {}, {"x_scale", "(2, 4, 64)"}},
      {&kInstanceNorm, {{"shift", other_type}}, {}, {}, {"shift", "bfloat16"}, kBadType},
      {&kLayerNorm, {{"scale", row}}, {}, {{"scale_offset", kNan}}, {"scale_offset"}},
      {&kLayerNorm, {{"shift", row}}, {}, {{"shift_activation", 9}}, {"shift_activation"}},
      {&kAddRmsNorm, {{"residual", other_type}}, {}, {}, {"residual", "bfloat16"}, kBadType},
      {&kAddRmsNorm, {{"residual", floats({4, 64})}}, {}, {{"dtype", 1}}, {"sum", "float32"}, kBadType},
      {&kAddRmsNorm, {{"cos", table}, {"sin", table}}, {}, {}, {"cos", "no such"}},
      {&kRmsNorm, {{"cos", floats({4, 33})}, {"sin", floats({4, 33})}}, {}, {}, {"cos", "half"}},
      {&kRmsNorm, {{"cos", floats({3, 32})}, {"sin", floats({3, 32})}}, {}, {}, {"cos", "(3,"}},
      {&kRmsNorm, {{"cos", table}, {"sin", floats({4, 16})}}, {}, {}, {"sin", "(4, 16)"}},
      {&kRmsNorm, {{"cos", table}, {"sin", table}}, {}, {}, {"rope", "the last"}, kBadValue, {0}},
      {&kRmsNorm, {{"cos", table}, {"sin", table}, {"positions", floats({4})}}, {}, {},
       {"positions", "int32"}, kBadType},
      {&kRmsNorm, {{"cos", table}, {"sin", table}, {"positions", {DType::int32, {5}}}}, {}, {},
       {"positions", "(5,)"}},
      {&kRmsNorm, {}, {{"y", values}}, {{"block", 0}}, {"quantize", "scales"}},
      {&kRmsNorm, {}, {{"scales", scales}}, {{"block", 0}}, {"float16"}, kBadType},
      {&kRmsNorm, {}, {{"y", values}, {"scales", scales}}, {{"block", 48}}, {"block", "48"}},
      {&kRmsNorm, {}, {{"y", values}, {"scales", scales}}, {{"block", 32}}, {"scales", "(4, 2)"}},
      {&kRmsNorm, {}, {{"y", values}, {"scales", scales}}, {{"block", 0}, {"min_amax", -1}},
       {"min_amax"}},
      {&kLpNormalize, {}, {{"y", values}, {"scales", scales}}, {{"block", 0}},
       {"quantize", "the last"}, kBadValue, {0}},
      {&kLayerNorm, {{"given_scale", floats({2})}}, {{"y", values}}, {{"block", 0}},
       {"scale", "one value"}},
      {&kBatchNorm, {}, {{"running_mean", row}}, {}, {"running_mean", "running_variance"}},
      {&kBatchNorm, {}, {{"running_mean", row}, {"running_variance", floats({4})}}, {},
       {"running_variance", "(4,)"}},
      {&kBatchNorm, {}, {{"running_mean", row}, {"running_variance", row}}, {{"momentum", kNan}},
       {"momentum"}},
      {&kBatchNorm, {{"mean", row}, {"variance", row}},
       {{"running_mean", row}, {"running_variance", row}}, {}, {"running_mean", "mean"}},
  }, device());
  // clang-format on
}

NORMKIT_SUITE(NeighbourGradientsBadInput, first_of({DeviceKind::cpu, DeviceKind::cuda}));

TEST_P(NeighbourGradientsBadInput, IsRefusedByName) {
  const Array row = floats({64});
  const Array saved(DType::float64, {4, 1});
  // clang-format off
  expect_refusals({
      {&kRmsNormBackward, {}, {{"dscale", row}}, {}, {"dscale", "needs scale"}},
      {&kRmsNormBackward, {{"shift", row}}, {{"dshift", floats({4, 64})}}, {}, {"dshift", "(4, 64)"}},
      {&kAddRmsNormBackward, {{"x_scale", row}}, {{"dx_scale", row}}, {}, {"dx_scale", "addend"}},
      {&kAddRmsNormBackward, {}, {{"dresidual", floats({4, 64})}}, {}, {"dresidual"}, kBadType},
      {&kRmsNormBackward, {}, {{"dresidual", {DType::float16, {4, 64}}}}, {}, {"dresidual"}},
      {&kRmsNormBackward, {{"saved_rstd", floats({4, 1})}}, {}, {}, {"saved_rstd", "float64"}, kBadType},
      {&kRmsNormBackward, {{"saved_rstd", {DType::float64, {5, 1}}}}, {}, {}, {"saved_rstd", "(5, 1)"}},
      {&kLayerNormBackward, {{"saved_mean", saved}}, {}, {}, {"saved_mean", "saved_rstd"}},
  }, device());
  // clang-format on
}

}  // namespace
}  // namespace normkit::test
