// The same call gives the same bits, however it is divided and wherever its rows lie.
#include <algorithm>
#include <thread>

#include "normkit/runtime.hpp"
#include "support/backward_suite.hpp"
#include "support/fixture.hpp"
#include "support/samples.hpp"

namespace normkit::test {
namespace {

/// A host's threads: one for each task or, to show that none waits for another, the caller's alone,
/// last task first.
struct LentThreads {
  int threads;
  bool one_by_one;
  int calls = 0;

  static void run(void* user, int count, ParallelFor::Task task, void* argument) {
    auto& self = *static_cast<LentThreads*>(user);
    ++self.calls;
    EXPECT_LE(count, self.threads);
    std::vector<std::thread> workers;
    for (int i = count - 1; i >= 0; --i) {
      if (self.one_by_one) {
        task(argument, i);
      } else {
        workers.emplace_back(task, argument, i);
      }
    }
    for (std::thread& worker : workers) worker.join();
  }

  Context context() { return {.parallel_for = {.run = run, .user = this, .threads = threads}}; }
};

void expect_same_bits_at_any_count(const Call& call, Random& random) {
  const Device device = Device::cpu();
  set_num_threads(1);
  const Results alone = execute(call, device);
  for (const int threads : {2, 3, 7}) {
    set_num_threads(threads);
    ASSERT_TRUE(has_same_bits(execute(call, device), alone))
        << "on " << threads << " threads, " << to_string(call);
  }
  LentThreads lent = {.threads = random.small(2, 9), .one_by_one = random.chance(0.5)};
  ASSERT_TRUE(has_same_bits(execute(call, device, lent.context()), alone))
      << "on " << lent.threads << " lent threads, " << to_string(call);
}

NORMKIT_SUITE(Threads, each_operator(each_backend(DeviceKind::cpu)));
NORMKIT_BACKWARD_SUITE(Threads,
                       each_of(typical_backward_operators(), each_backend(DeviceKind::cpu)));

TEST_P(Threads, LargeCallsGiveTheSameBitsAtAnyCount) {
  for_each_case(kScheduleCount, [](Index i, Random& random) {
    expect_same_bits_at_any_count(draw_schedule(i, random), random);
  });
}

// Sliding windows: each row shares most of its elements with the next.
TEST_P(Threads, OverlappingInputGivesTheSameBitsAtAnyCount) {
  for_each_case(kFloatTypes.size(), [](Index i, Random& random) {
    Call call = draw({.shape = {300, 400}, .axes = {0}, .dtype = kFloatTypes.at(i)}, random);
    for (auto& [name, output] : call.outputs) output.in_place_of.clear();
    Input& x = call.inputs.at(op().inputs.front());
    x.layout = {.strides = {64, 1}};
    x.values.gather(random_normal(x.values.dtype, {299 * 64 + 400}, random).element(0),
                    x.layout.strides);
    expect_same_bits_at_any_count(call, random);
  });
}

TEST_P(Threads, LentOnesServeLargeCallsOnly) {
  for_each_case(1, [](Index, Random& random) {
    LentThreads lent = {.threads = 4, .one_by_one = false};
    check(draw({2, 16}, {1}, Variety::dense, random), lent.context());
    EXPECT_EQ(lent.calls, 0);
    execute(draw({256, 4096}, {1}, Variety::dense, random), device(), lent.context());
    EXPECT_GT(lent.calls, 0);
  });
}

NORMKIT_SUITE(Repeats, each_operator(each_backend()));
NORMKIT_BACKWARD_SUITE(Repeats,
                       each_of(typical_backward_operators(), each_backend_with_gradients()));

TEST_P(Repeats, ConcurrentCallersGetTheBitsOfLoneOnes) {
  for_each_case(1, [](Index, Random& random) {
    set_num_threads(3);
    std::vector<std::pair<Call, Results>> jobs;
    for (const Index schedule : {1, 3, 5}) {
      const Call call = draw_schedule(schedule, random);
      jobs.emplace_back(call, execute(call, device()));
    }
    std::vector<std::thread> callers;
    callers.reserve(jobs.size());
    for (const auto& job : jobs) {
      callers.emplace_back([&job] {
        for (int i = 0; i < 4; ++i) {
          EXPECT_NO_THROW(ASSERT_TRUE(has_same_bits(execute(job.first, device()), job.second)));
        }
      });
    }
    for (std::thread& caller : callers) caller.join();
  });
}

/// The same call on some of its rows, each tensor at a new address and perhaps padded.
Call rows_elsewhere(Call call, Index first, Index count, Random& random) {
  const Index rows = call.input("x").shape[0];
  const auto new_layout = [&](const Dims& shape) {
    const Variety variety =
        shape.size() == 2 && random.chance(0.3) ? Variety::padded : Variety::dense;
    Layout layout = random_layout(shape, variety, Access::write, random);
    layout.misalignment = random.pick<Index>({0, 1, random.between(2, 33)});
    return layout;
  };
  const auto spans_rows = [&](const Dims& shape) { return shape.size() == 2 && shape[0] == rows; };
  for (auto& [name, input] : call.inputs) {
    if (spans_rows(input.values.shape)) input.values = input.values.slice(first, count);
    input.layout = new_layout(input.values.shape);
  }
  for (auto& [name, output] : call.outputs) {
    output.shape[0] = count;
    output.layout = new_layout(output.shape);
    if (name == "y" && output.dtype == call.input("x").dtype)
      output.in_place_of = random.pick({"", "", "x"});
    if (name == "sum") output.in_place_of = random.pick({"", "residual"});
  }
  return call;
}

void expect_rows_independent(const Call& batch, Device device, Random& random) {
  const Results whole = execute(batch, device);
  const Index rows = batch.input("x").shape[0];
  for (const Index count : {Index{1}, Index{1}, random.between(1, rows), rows}) {
    const Index first = random.between(0, rows - count);
    Results expected;
    for (const auto& [name, values] : whole) expected[name] = values.slice(first, count);
    const Call part = rows_elsewhere(batch, first, count, random);
    ASSERT_TRUE(has_same_bits(execute(part, device), expected))
        << to_string(part) << "\nagainst the rows from " << first << " of " << to_string(batch);
  }
}

NORMKIT_SUITE(RowAlone, each_dtype(each_operator(each_backend(), AxisRule::one)));

TEST_P(RowAlone, ShortAndOrdinary) {
  for_each_case(28, [](Index i, Random& random) {
    const Index power = Index{1} << (i / 2);
    const Index width = i % 2 == 0 ? power : random.between(power + 1, 2 * power);
    const Index rows = random.between(2, 3 + std::min<Index>(200, 20'000 / width));
    expect_rows_independent(draw({rows, width}, {-1}, Variety::dense, random), device(), random);
  });
}

NORMKIT_SUITE(LargeRowAlone, each_operator(each_backend(), AxisRule::one));

TEST_P(LargeRowAlone, LongRowsAndBigBatches) {
  const std::array<Dims, 5> shapes = {
      {{40'000, 24}, {1200, 1024}, {70, 20'001}, {9, 131'072}, {2, 1'100'009}}};
  for_each_case(shapes.size(), [&](Index i, Random& random) {
    set_num_threads(4);
    expect_rows_independent(draw(shapes.at(i), {-1}, Variety::dense, random), device(), random);
  });
}

NORMKIT_SUITE(LargeRowsInTurns, each_operator(each_backend(DeviceKind::cpu), AxisRule::one));

TEST_P(LargeRowsInTurns, MoreThanShareALongWeightAtOnce) {
  for_each_case(2, [](Index i, Random& random) {
    set_num_threads(static_cast<int>(i) + 1);
    expect_rows_independent(draw({11, 270'001}, {-1}, Variety::dense, random), device(), random);
  });
}

NORMKIT_SUITE(LargeAlignedRowAlone, each_operator(each_backend(DeviceKind::cuda), AxisRule::one));

TEST_P(LargeAlignedRowAlone, MoreThanTheChipHoldsAtOnce) {
  for_each_case(1, [](Index, Random& random) {
    expect_rows_independent(draw({40, 393'216}, {-1}, Variety::dense, random), device(), random);
  });
}

}  // namespace
}  // namespace normkit::test
