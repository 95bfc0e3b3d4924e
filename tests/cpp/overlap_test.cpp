// An output may be exactly x, or share no element with any other tensor.
#include <set>

#include "support/fixture.hpp"
#include "support/refusal.hpp"
#include "support/samples.hpp"

namespace normkit::test {
namespace {

NORMKIT_SUITE(Overlap, each_operator(each_backend()));

TEST_P(Overlap, OfAnOutputWithAnyOtherTensorIsRefused) {
  for_each_case(6, [](Index, Random& random) {
    Call call = draw({4, 6, 8}, {1}, Variety::dense, random);
    for (auto& [name, output] : call.outputs) output.in_place_of.clear();
    PlacedCall placed(call, device());
    const Views valid = placed.views;
    for (const auto& [name, output] : call.outputs) {
      for (const auto& [other_name, other] : valid) {
        if (other_name == name || other.device != device()) continue;
        placed.views = valid;
        // The other tensor's last element, rounded down to suit any type.
        auto* last = static_cast<std::byte*>(other.data) +
                     (element_count(other.shape) - 1) * size_of(other.dtype);
        placed.views.at(name).data = last - reinterpret_cast<std::uintptr_t>(last) % 8;
        EXPECT_TRUE(is_refused(placed, ErrorCode::invalid_value, {"overlap"}))
            << name << " on the end of " << other_name;
      }
    }
  });
}

TEST_P(Overlap, OfAnOutputWithItselfIsRefused) {
  for_each_case(4, [](Index i, Random& random) {
    const Call call = draw({4, 6, 8}, {1}, Variety::dense, random);
    for (const auto& [name, output] : call.outputs) {
      PlacedCall placed(call, device());
      MutableTensorView& view = placed.views.at(name);
      view.strides[0] = std::array<Index, 4>{0, 1, 7, -1}.at(i);
      const std::vector<Index> places = offsets(view.shape, view.strides);
      if (std::set(places.begin(), places.end()).size() == places.size()) continue;
      EXPECT_TRUE(is_refused(placed, ErrorCode::invalid_value, {"overlap", "strides"})) << name;
    }
  });
}

NORMKIT_SUITE(OneAllocation, each_backend());

/// x and y as views of one flat tensor.
struct Slices {
  Dims shape;
  Index x_start;
  Dims x_strides;
  Index y_start;
  Dims y_strides;
};

std::vector<Index> positions(const Dims& shape, const Dims& strides, Index start) {
  std::vector<Index> result = offsets(shape, strides);
  for (Index& position : result) position += start;
  return result;
}

/// Decides by listing the elements whether the call must work or be refused, and checks that.
void check_slices(const Slices& slices, Index size, DType dtype, const Backend& backend,
                  Random& random) {
  const std::vector<Index> in_x = positions(slices.shape, slices.x_strides, slices.x_start);
  const std::vector<Index> in_y = positions(slices.shape, slices.y_strides, slices.y_start);
  std::set<Index> taken(in_y.begin(), in_y.end());
  bool allowed = taken.size() == in_y.size();
  for (const Index position : in_x) allowed &= in_x == in_y || !taken.contains(position);

  const Array before = random_normal(dtype, {size}, random);
  const StoredTensor whole(dtype, {size}, dense_layout({size}), backend.device, &before);
  const auto view = [&](Index start, const Dims& strides) {
    void* data = static_cast<std::byte*>(whole.view().data) + start * size_of(dtype);
    return MutableTensorView(data, dtype, slices.shape, strides, backend.device);
  };
  const auto run = [&] {
    layer_norm(view(slices.x_start, slices.x_strides), view(slices.y_start, slices.y_strides));
  };
  SCOPED_TRACE(normkit::to_string(slices.shape) + ": x at " + std::to_string(slices.x_start) +
               " by " + normkit::to_string(slices.x_strides) + ", y at " +
               std::to_string(slices.y_start) + " by " + normkit::to_string(slices.y_strides));
  if (!allowed) {
    EXPECT_TRUE(throws(run, ErrorCode::invalid_value, {"layer_norm: out", "overlap"}));
    EXPECT_TRUE(whole.is_unchanged());
    return;
  }
  ASSERT_NO_THROW(run());

  const Array after = whole.read().values;
  Array x(dtype, slices.shape);
  Array y = x;
  x.gather(before.element(slices.x_start), slices.x_strides);
  y.gather(after.element(slices.y_start), slices.y_strides);
  Call call = {.op = &kLayerNorm};
  call.set_input("x", x);
  EXPECT_TRUE(is_accurate(call, {{"y", y}}, backend));
  for (Index i = 0; i < size; ++i) {
    ASSERT_TRUE(taken.contains(i) || after[i] == before[i]) << "element " << i << " was changed";
  }
}

TEST_P(OneAllocation, SlicesOfRealModels) {
  const std::array<Slices, 8> cases = {{
      {{9, 4, 20}, 0, {240, 20, 1}, 80, {240, 20, 1}},  // qkv[:, 0] into qkv[:, 1]
      {{9, 4, 20}, 0, {240, 20, 1}, 79, {240, 20, 1}},  // one element short of that
      {{9, 67}, 0, {134, 2}, 1, {134, 2}},              // even elements into odd ones
      {{9, 67}, 0, {67, 1}, 603, {67, 1}},              // end to end
      {{9, 67}, 0, {67, 1}, 67, {67, 1}},               // a row further on
      {{16, 16}, 0, {16, 1}, 0, {1, 16}},               // its own transpose
      {{9, 67}, 0, {67, 1}, 66, {67, -1}},              // its own mirror image
      {{1, 67}, 0, {67, 1}, 0, {5, 1}},                 // in place, but for a stride that is unused
  }};
  for_each_case(4 * cases.size(), [&](Index i, Random& random) {
    check_slices(cases.at(i / 4), 2200, backend().nearest(kFloatTypes.at(i % 4)), backend(),
                 random);
  });
}

TEST_P(OneAllocation, RandomSlices) {
  for_each_case(1500, [](Index, Random& random) {
    Slices slices = {{}, random.between(140, 160), {}, random.between(140, 160), {}};
    const bool same_strides = random.chance(0.5);
    for (int rank = random.small(1, 3); rank > 0; --rank) {
      const Index stride = random.between(-15, 15);
      slices.shape.push_back(random.between(1, 4));
      slices.x_strides.push_back(stride);
      slices.y_strides.push_back(same_strides ? stride : random.between(-15, 15));
    }
    check_slices(slices, 300, dtype(random), backend(), random);
  });
}

}  // namespace
}  // namespace normkit::test
