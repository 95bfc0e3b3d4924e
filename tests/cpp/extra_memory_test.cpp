// A call's working memory is under 2% of x, plus a megabyte a thread.
#include <cstdint>

#include "normkit/memory.hpp"
#include "normkit/runtime.hpp"
#include "support/fixture.hpp"

namespace normkit::test {
namespace {

/// WebGPU keeps its own, so its answer to a query tells nothing.
Subjects those_that_take_scratch() {
  Subjects subjects = each_backend(DeviceKind::cpu);
  subjects.push_back(each_backend(DeviceKind::cuda).front());
  return subjects;
}

/// A small scenario whose distinct lengths tell which of x's axes each other tensor spans.
struct StandIn {
  explicit StandIn(const Scenario& full) : scenario(full) {
    constexpr Index kGroups = 7;
    scenario.groups = kGroups;
    full_length[kGroups] = full.groups.value_or(1);
    for (int axis = 0; axis < full.shape.size(); ++axis) {
      scenario.shape[axis] = axis == 1 ? 2 * kGroups : axis + 2;
      full_length[scenario.shape[axis]] = full.shape[axis];
    }
  }

  Scenario scenario;
  std::map<Index, Index> full_length = {{1, 1}};
};

class MemoryBound : public Fixture {
 protected:
  /// Dense or padded, and apart or in place.
  static constexpr Index kVariants = 4;

  void expect_within_bound(const Scenario& scenario, Index variant, Random& random) {
    const bool in_place = variant >= 2;
    StandIn stand_in(scenario);
    // A float32 y of the largest 16-bit x would outgrow its room.
    if (in_place || element_count(scenario.shape) > Index{kRoom / 8})
      stand_in.scenario.changes_dtype = false;
    Call small = draw(stand_in.scenario, random);
    if (scenario.groups) small.options.numbers["groups"] = static_cast<double>(*scenario.groups);
    Views views = PlacedCall(small, device()).views;
    for (auto& [name, view] : views) {
      Dims enlarged;
      for (const Index length : view.shape) enlarged.push_back(stand_in.full_length.at(length));
      view.shape = enlarged;
      const bool is_like_x = name == "x" || name == "y" || name == "residual" || name == "sum";
      view.strides = is_like_x ? strides_of_x(scenario, variant % 2 == 1) : row_major(enlarged);
      view.data = rooms_.try_emplace(name, kRoom, device()).first->second.data();
    }
    // A float32 weight or bias of x's whole shape can outgrow its room.
    std::erase_if(views, [](const auto& entry) {
      return element_count(entry.second.shape) * size_of(entry.second.dtype) > kRoom;
    });
    if (in_place && views.contains("y")) views["y"] = views["x"];
    if (in_place && views.contains("sum")) views["sum"] = views["residual"];

    const int threads = device() == Device::cpu() ? random.pick({1, 2, 16}) : 1;
    set_num_threads(threads);
    std::size_t bytes = SIZE_MAX;
    op().invoke(views, small.options, {.required_scratch_bytes = &bytes});
    const MutableTensorView& x = views.at("x");
    EXPECT_LT(bytes, element_count(x.shape) * size_of(x.dtype) / 50 + threads * 1'000'000UL)
        << "on " << threads << " threads, with x enlarged to " << normkit::to_string(x.shape)
        << (in_place ? " in place" : "") << ", strides " << normkit::to_string(x.strides) << ", in "
        << to_string(small);
  }

  void expect_within_bound_in_any_dtype(const std::vector<Scenario>& scenarios) {
    for_each_case(kVariants * std::ssize(scenarios), [&](Index i, Random& random) {
      Scenario scenario = scenarios.at(i / kVariants);
      scenario.dtype = dtype(random);
      expect_within_bound(scenario, i % kVariants, random);
    });
  }

 private:
  static Dims strides_of_x(const Scenario& scenario, bool is_padded) {
    const bool channels_last = scenario.channels_last.value_or(false);
    Dims shape = scenario.shape;
    if (is_padded) ++shape[channels_last ? 1 : shape.size() - 1];
    return channels_last ? permuted_layout(shape, channels_last_order(shape.size())).strides
                         : row_major(shape);
  }

  // A query touches no element, so the tensors are room in a buffer that is never written.
  static constexpr std::size_t kRoom = 400'000'000;
  std::map<std::string, Buffer> rooms_;
};

class ExtraMemory : public MemoryBound {};
INSTANTIATE_TEST_SUITE_P(, ExtraMemory,
                         testing::ValuesIn(each_operator(those_that_take_scratch(), AxisRule::one)),
                         testing::PrintToStringParamName());

TEST_P(ExtraMemory, IsUnderTwoPercentAndAMegabyteAThread) {
  expect_within_bound_in_any_dtype({
      {.shape = {5'000'000, 3}},
      {.shape = {16'384, 1024}},
      {.shape = {200, 100'003}},
      {.shape = {1, 20'000'000}},
      {.shape = {8, 96, 25'000}, .axes = {1}},
      {.shape = {2, 8'000'000}, .axes = {0}},
      {.shape = {64, 300'000}, .axes = {0}},
      {.shape = {4096, 4096}, .axes = {0}},
      {.shape = {5'000'000, 3}, .axes = {0}},
      {.shape = {64, 100, 3136}, .axes = {0, 2}},
      {.shape = {2, 2'000'000, 4}, .axes = {0, 2}},
      {.shape = {2, 30'000, 32, 10}, .axes = {1, 3}},
  });
}

TEST_P(ExtraMemory, ManyFloat16ColumnsOf1500) {
  for_each_case(2 * kVariants, [&](Index i, Random& random) {
    expect_within_bound({.shape = {1500, 130'000}, .axes = {0}, .dtype = DType::float16},
                        i % kVariants, random);
  });
}

class ExtraMemoryOverChannels : public MemoryBound {};
INSTANTIATE_TEST_SUITE_P(, ExtraMemoryOverChannels,
                         testing::ValuesIn(each_of({&kGroupNorm, &kInstanceNorm, &kBatchNorm},
                                                   those_that_take_scratch())),
                         testing::PrintToStringParamName());

TEST_P(ExtraMemoryOverChannels, IsUnderTwoPercentAndAMegabyteAThread) {
  std::vector<Scenario> scenarios;
  for (const auto& [shape, groups] : {std::pair<Dims, Index>{{1, 128, 512, 256}, 32},
                                      {{1, 3, 6'000'000}, 1},
                                      {{16, 320, 64, 64}, 32},
                                      {{8, 2560, 1024}, 8},
                                      {{256, 2048, 7, 7}, 32},
                                      {{50'000, 64, 6}, 32},
                                      {{2, 4'000'000, 2}, 1'000'000},
                                      {{20'000, 1000}, 10}}) {
    for (const bool channels_last : {false, true}) {
      scenarios.push_back({.shape = shape, .channels_last = channels_last, .groups = groups});
    }
  }
  expect_within_bound_in_any_dtype(scenarios);
}

}  // namespace
}  // namespace normkit::test
