#include "support/fixture.hpp"

#include <cstdint>
#include <cstdlib>

#include "normkit/runtime.hpp"

namespace normkit::test {
namespace {

std::optional<std::uint64_t> environment_number(const char* name) {
  const char* text = std::getenv(name);
  if (text == nullptr || *text == '\0') return std::nullopt;
  return std::stoull(text);
}

/// From the test's name, so that filters, shards and new tests change no test's cases.
std::uint64_t first_seed() {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  std::uint64_t hash = 0;
  for (const char letter : std::string(test.test_suite_name()) + test.name()) {
    hash = Random(hash + static_cast<unsigned char>(letter)).bits();
  }
  return hash % 1'000'000 * 1'000'000;
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Subject& subject) {
  stream << subject.backend->name;
  if (subject.op != nullptr) stream << '_' << subject.op->name;
  if (subject.dtype) stream << '_' << normkit::to_string(*subject.dtype);
  return stream;
}

Subjects each_backend() {
  Subjects subjects;
  for (const Backend& backend : all_backends()) subjects.push_back({.backend = &backend});
  return subjects;
}

Subjects each_backend(DeviceKind kind) {
  Subjects subjects = each_backend();
  std::erase_if(subjects, [&](const Subject& one) { return one.backend->device.kind != kind; });
  return subjects;
}

Subjects first_of(const std::vector<DeviceKind>& kinds) {
  Subjects subjects;
  subjects.reserve(kinds.size());
  for (const DeviceKind kind : kinds) subjects.push_back(each_backend(kind).front());
  return subjects;
}

Subjects each_operator(const Subjects& subjects, AxisRule strictest) {
  std::vector<const Operator*> operators(kOperators.begin(), kOperators.end());
  std::erase_if(operators, [&](const Operator* op) { return op->axis_rule > strictest; });
  return each_of(operators, subjects);
}

Subjects each_of(const std::vector<const Operator*>& operators, const Subjects& subjects) {
  Subjects product;
  for (Subject subject : subjects) {
    for (const Operator* op : operators) {
      subject.op = op;
      product.push_back(subject);
    }
  }
  return product;
}

Subjects each_dtype(const Subjects& subjects) {
  Subjects product;
  for (Subject subject : subjects) {
    for (const DType dtype : kFloatTypes) {
      subject.dtype = dtype;
      if (subject.backend->has(dtype)) product.push_back(subject);
    }
  }
  return product;
}

void Fixture::SetUp() {
  threads_ = get_num_threads();
  instruction_set_ = get_instruction_set();
  if (const std::string obstacle = backend().select(); !obstacle.empty()) GTEST_SKIP() << obstacle;
}

void Fixture::TearDown() {
  set_num_threads(threads_);
  set_instruction_set(instruction_set_);
}

void Fixture::for_each_case(Index count, const std::function<void(Index, Random&)>& body) {
  const std::uint64_t first = first_seed();
  std::uint64_t begin = first;
  std::uint64_t end = first + count * environment_number("NORMKIT_TEST_ROUNDS").value_or(1);
  if (const auto only = environment_number("NORMKIT_TEST_SEED")) {
    begin = *only;
    end = begin + 1;
  }
  for (std::uint64_t seed = begin; seed < end && !HasFailure(); ++seed) {
    SCOPED_TRACE("NORMKIT_TEST_SEED=" + std::to_string(seed));
    Random random(Random(seed).bits());
    try {
      body(static_cast<Index>((seed - first) % count), random);
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
  }
}

Call Fixture::draw(const Dims& shape, const Dims& axes, Variety variety, Random& random) {
  return draw_in_any_dtype({.shape = shape, .axes = axes, .variety = variety}, random);
}

Call Fixture::draw(Scenario scenario, Random& random) {
  if (op().axis_rule == AxisRule::first) scenario.axes = {0};
  if (op().axis_rule == AxisRule::one)
    scenario.axes = {scenario.axes.empty() ? 1 : scenario.axes[0]};
  scenario.dtype = backend().nearest(scenario.dtype);
  return backend().fit(random_call(op(), scenario, random));
}

Call Fixture::draw_in_any_dtype(Scenario scenario, Random& random) {
  scenario.dtype = dtype(random);
  return draw(scenario, random);
}

Call Fixture::draw_schedule(Index which, Random& random) {
  static const std::array<Scenario, kScheduleCount> scenarios = {{
      {.shape = {30'011, 7}},
      {.shape = {301, 768}},
      {.shape = {5, 50'021}, .variety = Variety::padded},
      {.shape = {1, 300'007}},
      {.shape = {3, 24, 3001}, .axes = {1}},
      {.shape = {70'001, 3}, .axes = {0}},
      {.shape = {21, 3, 3136}, .axes = {0, 2}},
      {.shape = {2, 2500, 4, 10}, .axes = {1, 3}},
      {.shape = {11, 13, 7, 9, 17}, .axes = {0, 2, 4}, .variety = Variety::any},
      {.shape = {1, 368'640}},
  }};
  static const std::array<Scenario, kScheduleCount> over_channels = {{
      {.shape = {300, 96, 7}, .channels_last = false, .groups = 32},
      {.shape = {4, 64, 28, 28}, .channels_last = false, .groups = 32},
      {.shape = {2, 6, 20'011}, .variety = Variety::padded, .channels_last = false, .groups = 2},
      {.shape = {1, 2, 150'001}, .channels_last = false, .groups = 1},
      {.shape = {2, 320, 20, 20}, .channels_last = true, .groups = 32},
      {.shape = {1, 3, 70'001}, .channels_last = true, .groups = 3},
      {.shape = {1, 160, 1500}, .channels_last = true, .groups = 2},
      {.shape = {2001, 96}, .groups = 4},
      {.shape = {11, 12, 7, 9, 17}, .variety = Variety::any},
      {.shape = {1, 4, 92'160}, .channels_last = false, .groups = 1},
  }};
  return draw_in_any_dtype(
      (op().axis_rule == AxisRule::channels ? over_channels : scenarios).at(which), random);
}

void Fixture::check(const Call& any_call, const Context& context) {
  const Call call = backend().fit(any_call);
  const testing::AssertionResult verdict =
      is_accurate(call, execute(call, device(), context), backend());
  if (!verdict) ADD_FAILURE() << verdict.message();
}

}  // namespace normkit::test
