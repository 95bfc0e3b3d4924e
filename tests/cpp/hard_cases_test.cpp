// tests/data/hard-cases.json: small inputs of the kinds that break other libraries.
#include <algorithm>
#include <cmath>

#include "support/fixture.hpp"
#include "support/json.hpp"

namespace normkit::test {
namespace {

constexpr const char* kHardCases =
#include "hard_cases.inc"
    ;

struct HardCase {
  std::string name;
  Call call;
  std::vector<double> expected;
};

Array read_array(const Json& json) {
  Dims shape;
  for (const double length : json["shape"].numbers()) shape.push_back(static_cast<Index>(length));
  for (const DType dtype : kFloatTypes) {
    if (normkit::to_string(dtype) == json["dtype"].text)
      return {dtype, shape, json["data"].numbers()};
  }
  throw std::runtime_error("a hard case has the unknown dtype " + json["dtype"].text);
}

HardCase read_case(const Operator& op, const Json& json) {
  Call call = {.op = &op, .options = {.axes = {op.axis_rule == AxisRule::one ? 1 : -1}}};
  const std::vector<Json>& inputs = json["inputs"].items;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].keys.empty()) {
      call.options.numbers[op.inputs.at(i)] = inputs[i].number;
    } else {
      call.set_input(op.inputs.at(i), read_array(inputs[i]));
    }
  }
  call.add_y();
  const Json& options = json["options"];
  for (const auto& [name, position] : options.keys) {
    if (name == "axis") {
      call.options.axes = {static_cast<Index>(options[name].number)};
    } else {
      call.options.numbers[name] = options[name].number;
    }
  }
  return {.name = json["name"].text, .call = call, .expected = json["expected"].numbers()};
}

std::vector<HardCase> hard_cases() {
  const Json file = Json::parse(kHardCases);
  std::vector<HardCase> cases;
  for (const Json& json : file["cases"].items) {
    const auto* op = std::ranges::find(kOperators, json["op"].text, &Operator::name);
    if (op == kOperators.end()) throw std::runtime_error("no operator is named " + json["op"].text);
    cases.push_back(read_case(**op, json));
  }
  return cases;
}

/// Repeats x along an axis counted from the end, and with it each input that spans that axis.
Call tile(Call call, int from_end, Index times) {
  const Dims shape = call.input("x").shape;
  for (auto& [name, input] : call.inputs) {
    const int axis = input.values.shape.size() - from_end;
    if (axis < 0 || input.values.shape[axis] != shape[shape.size() - from_end]) continue;
    call.set_input(name, input.values.tile(axis, times));
  }
  call.add_y();
  return call;
}

Call column_major(Call call) {
  const Dims shape = call.input("x").shape;
  Dims order;
  for (int axis = shape.size() - 1; axis >= 0; --axis) order.push_back(axis);
  call.inputs.at("x").layout = call.outputs.at("y").layout = permuted_layout(shape, order);
  return call;
}

/// A call of `op` in which each row of the matrix `rows` is a group.
Call with_rows_as_groups(const Operator& op, Array rows) {
  Call call = {.op = &op};
  if (&op == &kGroupNorm) call.options.numbers["groups"] = static_cast<double>(rows.shape[0]);
  rows.shape = {1, rows.shape[0], rows.shape[1]};
  call.set_input("x", rows);
  call.add_y();
  if (&op == &kAddLayerNorm || &op == &kAddRmsNorm) {
    call.set_input("residual", Array(rows.dtype, rows.shape));
    call.set_output("sum", rows.dtype, rows.shape);
  }
  return call;
}

TEST(HardCaseFile, AgreesWithTheOracles) {
  const std::vector<HardCase> cases = hard_cases();
  EXPECT_GE(cases.size(), 23U);
  for (const HardCase& hard : cases) {
    SCOPED_TRACE(std::string(hard.call.op->name) + ": " + hard.name);
    std::size_t compared = 0;
    const Sink compare = [&](Index index, const Expected& expected) {
      const double given = hard.expected.at(index);
      ++compared;
      EXPECT_EQ(isnan(given), isnan(expected.value)) << "at " << index;
      // The file's own arithmetic loses a few digits where the mean is far from zero.
      EXPECT_FALSE(abs(given - expected.value) > 1e-12 * expected.scale)
          << "at " << index << " the oracle is off by " << given - expected.value;
    };
    hard.call.op->oracle(hard.call, [&](const std::string& name) {
      return name == "y" ? compare : [](Index, const Expected&) {};
    });
    EXPECT_EQ(compared, hard.expected.size());
  }
}

NORMKIT_SUITE(HardCases, each_backend());

TEST_P(HardCases, AsGiven) {
  for (const HardCase& hard : hard_cases()) {
    SCOPED_TRACE(hard.name);
    check(hard.call);
  }
}

TEST_P(HardCases, TiledIntoWideRowsAndColumns) {
  const std::vector<HardCase> cases = hard_cases();
  for_each_case(std::ssize(cases), [&](Index i, Random&) {
    SCOPED_TRACE(cases[i].name);
    for (const auto& [across, down] : {std::pair{1, 67}, {16, 16}, {67, 1}, {256, 3}, {2501, 1}}) {
      const Call& small = cases[i].call;
      const Call call = tile(tile(small, 1, across), small.input("x").shape.size(), down);
      check(call);
      if (!HasFailure()) check(column_major(call));
      if (HasFailure()) return;
    }
  });
}

TEST_P(HardCases, RowsInTheRestOfTheFamily) {
  for (const HardCase& hard : hard_cases()) {
    const Array& rows = hard.call.input("x");
    if (rows.shape.size() != 2) continue;
    SCOPED_TRACE(hard.name);
    for (const Operator* op : {&kRmsNorm, &kAddLayerNorm, &kAddRmsNorm, &kGroupNorm, &kInstanceNorm,
                               &kBatchNorm, &kMeanVarianceNormalize}) {
      for (const auto& [across, down] : {std::pair{1, 1}, {67, 5}}) {
        const Call call = with_rows_as_groups(*op, rows.tile(1, across).tile(0, down));
        check(call);
        check(column_major(call));
      }
    }
  }
}

}  // namespace
}  // namespace normkit::test
