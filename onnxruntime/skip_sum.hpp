// Normalizes x + skip + bias, as the runtime's Skip operators do, without first rounding the sum to
// x's type.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "normkit/context.hpp"
#include "normkit/tensor.hpp"

namespace normkit::ort {

/// Views of one type, no wider than float32, and one shape of rank 3 whose first axis is the batch.
/// Along the last axis they are dense, but the skip and the bias may repeat.
struct SkipSum {
  TensorView x;
  TensorView skip;
  std::optional<TensorView> bias;
  MutableTensorView y;
  std::optional<MutableTensorView> sum;
  /// Axis 1 or 2, which is cut into groups of `group_length` that are normalized apart.
  int axis = 1;
  std::int64_t group_length = 1;

  /// Some of one sample's groups.
  struct Tile {
    std::int64_t sample;
    std::int64_t first;
    std::int64_t count;
  };

  /// Gets a tile's sum and its result, with the two axes after the batch. Their type is float32, or
  /// float64 where that would overflow. Several threads call it at once.
  using Normalize =
      std::function<void(const Tile& tile, const TensorView& sum, const MutableTensorView& y)>;

  /// Writes y and the sum. Each thread needs memory for one tile.
  void run(const Normalize& normalize, const Context& context) const;
};

/// For the operators that `SkipSum::Normalize` calls, whose tiles already share the host's threads.
inline constexpr Context kOnThisThread = {
    .parallel_for = {
        .run = [](void*, int, ParallelFor::Task task, void* argument) { task(argument, 0); }}};

/// A dense parameter as float32, which the operators take beside an x of any type.
TensorView as_float32(const TensorView& parameter, std::vector<float>& storage);

}  // namespace normkit::ort
