// Offsets and counts past 2^31 and 2^32, where 32-bit ones wrap.
#include <memory>

#include "normkit/memory.hpp"
#include "support/backward_suite.hpp"
#include "support/pages.hpp"
#include "support/plain_call.hpp"
#include "support/repeated_tensor.hpp"
#include "support/samples.hpp"

namespace normkit::test {
namespace {

constexpr Index k2To31 = Index{1} << 31;
constexpr Index k2To32 = Index{1} << 32;

/// On the host, only the pages that are touched take memory.
std::shared_ptr<void> reserve(std::size_t bytes, Device device) {
  if (device != Device::cpu()) {
    const auto buffer = std::make_shared<Buffer>(bytes, device);
    return {buffer, buffer->data()};
  }
  std::shared_ptr<std::byte> pages = reserve_pages(bytes);
  open_pages(pages.get(), bytes);
  return pages;
}

/// 16-bit tensors whose entries of axis 0 lie so far apart that the last is past 2^32 elements.
/// They share one stretch of memory, side by side.
class FarApart {
 public:
  explicit FarApart(Device device) : device_(device), memory_(reserve(kBytes, device)) {}

  [[nodiscard]] MutableTensorView put(const Array& values, Index place) const {
    MutableTensorView view(static_cast<std::byte*>(memory_.get()) + 2 * place * kRoom, values.dtype,
                           values.shape, row_major(values.shape), device_);
    view.strides[0] = (k2To32 / (values.shape[0] - 1) / kRoom + 1) * kRoom;
    const std::size_t bytes = values.bytes.size() / values.shape[0];
    for (Index i = 0; i < values.shape[0]; ++i)
      copy_bytes(entry(view, i), device_, &values.bytes[i * bytes], Device::cpu(), bytes);
    return view;
  }

  [[nodiscard]] static Array get(const MutableTensorView& view) {
    Array values(view.dtype, view.shape);
    const std::size_t bytes = values.bytes.size() / values.shape[0];
    for (Index i = 0; i < values.shape[0]; ++i)
      copy_bytes(&values.bytes[i * bytes], Device::cpu(), entry(view, i), view.device, bytes);
    return values;
  }

 private:
  static std::byte* entry(const MutableTensorView& view, Index i) {
    return static_cast<std::byte*>(view.data) + 2 * i * view.strides[0];
  }

  /// The most elements in an entry of axis 0.
  static constexpr Index kRoom = 65'536;
  static constexpr std::size_t kBytes = 2 * (k2To32 + 1024 * kRoom);

  Device device_;
  std::shared_ptr<void> memory_;
};

NORMKIT_SUITE(LargeOffsets, each_operator(each_backend_with_gradients(), AxisRule::channels));
NORMKIT_BACKWARD_SUITE(LargeOffsets, each_of(backward_operators(), each_backend_with_gradients()));

TEST_P(LargeOffsets, ReachPast2To32Elements) {
  const std::array<Scenario, 7> scenarios = {{{.shape = {2, 768}},
                                              {.shape = {70, 7}},
                                              {.shape = {3, 20'001}},
                                              {.shape = {3, 24, 40}, .axes = {1}},
                                              {.shape = {2, 1024}, .axes = {0}},
                                              {.shape = {300, 33}, .axes = {0}},
                                              {.shape = {5, 6, 304}, .axes = {0, 2}}}};
  const FarApart memory(device());
  for_each_case(scenarios.size(), [&](Index i, Random& random) {
    Scenario scenario = scenarios.at(i);
    scenario.dtype = random.pick({DType::float16, DType::bfloat16});
    const Call call = draw(scenario, random);
    PlacedCall placed(call, device());
    std::map<std::string, MutableTensorView> moved;
    const auto move = [&](const std::string& name, const Array& values) {
      if (values.shape != scenario.shape || values.dtype != scenario.dtype) return;
      const MutableTensorView view = memory.put(values, std::ssize(moved));
      moved[name] = placed.views[name] = view;
    };
    for (const auto& [name, input] : call.inputs) move(name, input.values);
    for (const auto& [name, output] : call.outputs) {
      if (output.in_place_of.empty()) {
        move(name, Array(output.dtype, output.shape, {kNan}));
      } else {
        moved[name] = placed.views[name] = placed.views.at(output.in_place_of);
      }
    }
    placed.run();
    Results results = placed.results();
    for (auto& [name, values] : results) {
      if (moved.contains(name)) values = FarApart::get(moved.at(name));
    }
    EXPECT_TRUE(is_accurate(call, results, backend()));
  });
}

/// Dense tensors of bfloat16. On the host no case takes more than 9 GB.
class SlowLargeCounts : public Fixture {
 protected:
  /// Repeats a block until it is past `elements`, in place if the operator allows it.
  static void check_past(Index elements, Call call) {
    if (call.outputs.contains("y")) call.outputs.at("y").in_place_of = "x";
    if (call.outputs.contains("sum")) call.outputs.at("sum").in_place_of = "residual";
    const Index times = elements / call.input("x").size() + 100;
    check_repeated(call, times, times / 50, backend());
  }

  static Call block_of(const Operator& op, const Dims& shape, Random& random) {
    return plain_call(op, {.shape = shape, .axes = {1}, .dtype = DType::bfloat16}, random);
  }

  /// A count between the two limits would show a signed 32-bit index that larger ones don't use.
  static void check_past_both(const Operator& op, const Dims& shape) {
    Random random(1);
    for (const Index limit : {k2To31, k2To32}) check_past(limit, block_of(op, shape, random));
  }

  /// For the calls that need two whole tensors.
  static std::vector<Index> affordable_limits() {
    return device() == Device::cpu() ? std::vector{k2To31} : std::vector{k2To31, k2To32};
  }
};
INSTANTIATE_TEST_SUITE_P(, SlowLargeCounts,
                         testing::ValuesIn(first_of({DeviceKind::cpu, DeviceKind::cuda})),
                         testing::PrintToStringParamName());

TEST_P(SlowLargeCounts, Rows) { check_past_both(kLayerNorm, {7, 4096}); }

TEST_P(SlowLargeCounts, ShortRows) {
  Random random(1);
  check_past(k2To31, block_of(kLpNormalize, {1001, 3}, random));
  // So the number of rows passes 2^31 too.
  check_past(k2To32, block_of(kLpNormalize, {1001, 2}, random));
}

TEST_P(SlowLargeCounts, Columns) { check_past_both(kLayerNorm, {3, 24, 1027}); }

TEST_P(SlowLargeCounts, Lrn) {
  for_each_case(2, [](Index i, Random& random) {
    Call call = block_of(kLrn, i == 0 ? Dims{3, 16, 729} : Dims{301, 96}, random);
    // By default y would round to x, and so be right without being written.
    call.options.numbers["alpha"] = 1;
    check_past(k2To32, call);
  });
}

TEST_P(SlowLargeCounts, FusedAdd) {
  Random random(1);
  for (const Index limit : affordable_limits())
    check_past(limit, block_of(kAddRmsNorm, {7, 4096}, random));
}

TEST_P(SlowLargeCounts, Gradients) {
  Random random(1);
  // Fused rows, and the stages.
  for (const Dims& shape : {Dims{7, 4096}, Dims{3, 1000, 72}}) {
    Call call = block_of(kLayerNormBackward, shape, random);
    if (device() == Device::cpu()) {
      // One entry of dy serves all, which saves a third tensor.
      Layout repeating = dense_layout(shape);
      repeating.strides[0] = 0;
      call.set_input("dy", call.input("dy"), repeating);
    }
    for (const Index limit : affordable_limits()) check_past(limit, call);
  }
}

/// A `normalize` of `x`, with the moments of each column of `times - 1` of `block` and then `last`.
Call with_column_moments(const Array& x, const Array& block, const Array& last, Index times) {
  const Index columns = x.shape[1];
  const auto mean_of = [&](Index column, const auto& term) {
    Real total = 0;
    for (Index i = column; i < x.size(); i += columns)
      total += term(block[i]) * static_cast<Real>(times - 1) + term(last[i]);
    return total / static_cast<Real>(times * x.shape[0]);
  };
  Array means(DType::float64, {1, columns});
  Array variances = means;
  for (Index column = 0; column < columns; ++column) {
    const Real mean = mean_of(column, [](Real value) { return value; });
    const auto square = [&](Real value) { return (value - mean) * (value - mean); };
    means.set(column, static_cast<double>(mean));
    variances.set(column, static_cast<double>(mean_of(column, square)));
  }
  Call call = {.op = &kNormalize, .options = {.axes = {0}}};
  call.set_input("x", x);
  call.set_input("mean", means);
  call.set_input("variance", variances);
  call.add_y();
  return call;
}

TEST_P(SlowLargeCounts, LongGroups) {
  const std::array<std::pair<Index, Dims>, 3> cases = {
      {{k2To31, {10'007, 1}}, {k2To32, {10'008, 1}}, {k2To32, {101, 96}}}};
  for_each_case(cases.size(), [&](Index i, Random& random) {
    const auto& [limit, shape] = cases.at(i);
    const Array block = random_normal(DType::bfloat16, shape, random);
    // Most of the variance lies in the far end, so a sum that stops short of it shows everywhere.
    Array last = random_normal(DType::bfloat16, shape, random);
    for (Index j = 0; j < last.size(); ++j) last.set(j, 2048 * last[j]);
    const Index times = limit / block.size() + 100;
    const RepeatedTensor x(block, times, device());
    x.set_block(times - 1, last);
    layer_norm(x.view, x.view, {.axes = {0}});
    for (const Index number : {Index{0}, times / 2, times - 2, times - 1}) {
      const Call expected =
          with_column_moments(number == times - 1 ? last : block, block, last, times);
      ASSERT_TRUE(is_accurate(expected, {{"y", x.block(number)}}, backend()))
          << "in repeat " << number << " of " << times;
    }
  });
}

}  // namespace
}  // namespace normkit::test
