// The one reduce-then-transform kernel, over rows or over columns.
#pragma once

#include "cpu/simd/blend.hpp"
#include "cpu/simd/columns.hpp"
#include "cpu/simd/rows.hpp"

NORMKIT_SIMD_BEGIN

/// Summarizes a batch, and finishes it unless the tile wants partials.
template <Statistic kStatistic, class Shape, class C>
NORMKIT_INLINE void find_statistics(const Shape& shape, const Tile& tile, Batch<C>& batch) {
  if constexpr (kStatistic == Statistic::given) {
    batch.take_given(tile);
  } else {
    shape.template start<kStatistic>(batch);
    for (int pass = 0;; ++pass) {
      if (batch.has_frames) {
        shape.template sum<kStatistic, true>(batch);
      } else {
        shape.template sum<kStatistic, false>(batch);
      }
      if (!batch.template refine<kStatistic>(tile.length * tile.bundle, tile.rule, pass)) break;
    }
  }
  if (tile.partials == nullptr) {
    batch.template finish<kStatistic>(tile);
    return;
  }
  for (Index i = 0; i < batch.count; ++i) {
    tile.partials[(batch.first + i) * tile.partial_stride] = {
        batch.summary_of(i, tile.rule), static_cast<double>(tile.length * tile.bundle)};
  }
}

template <class Shape, class C>
NORMKIT_INLINE void find_transforms(const Shape& shape, const Tile& tile, Batch<C>& batch) {
  if (const auto* transforms = static_cast<const Transform<C>*>(tile.transforms)) {
    for (Index i = 0; i < batch.count; ++i) batch.set_transform(i, transforms[batch.first + i]);
    return;
  }
  switch (tile.rule.statistic) {
    case Statistic::l1_norm:
      return find_statistics<Statistic::l1_norm>(shape, tile, batch);
    case Statistic::l2_norm:
      return find_statistics<Statistic::l2_norm>(shape, tile, batch);
    case Statistic::moments:
      return find_statistics<Statistic::moments>(shape, tile, batch);
    case Statistic::given:
      return find_statistics<Statistic::given>(shape, tile, batch);
  }
}

/// Leaves the sums of a batch of rows in L1, for the passes that follow.
template <class T>
NORMKIT_INLINE void add_rows(const Tile& tile, Index first, Index count) {
  const auto& operands = tile.operands;
  const auto lies_end_to_end = [&](int operand) {
    return operands[operand].group_stride == tile.length;
  };
  const Index together =
      lies_end_to_end(kX) && lies_end_to_end(kAddend) && lies_end_to_end(kResidual) ? count : 1;
  for (Index row = first; row < first + count; row += together) {
    add_line(operands[kAddend].at<T>(row, 0), operands[kResidual].at<T>(row, 0),
             operands[kX].at<T>(row, 0), together * tile.length);
  }
}

/// Whether a result keeps x's NaN or the gain's depends on how each loop was compiled, so a group
/// of NaN is written again with the gain's.
template <class T, class C>
HWY_NOINLINE void unify_nans(const Tile& tile, const Batch<C>& batch) {
  std::array<T, kLanes<C>> nan{};
  store(splat(std::numeric_limits<C>::quiet_NaN()), nan.data());
  for (Index lane = 0; lane < batch.count; ++lane) {
    if (!std::isnan(batch.gain[lane])) continue;
    for (Index i = 0; i < tile.length; ++i)
      *tile.operands[kY].at<T>(batch.first + lane, i) = nan[0];
  }
}

template <class T, class Shape>
void normalize_tile(const Tile& tile) {
  using C = Compute<T>;
  const Shape shape(tile);
  const Index batch_size = shape.batch_size();
  const Affine affine = affine_of<T>(tile, Shape::kAlongLine);
  const Ending ending = ending_of<T>(tile);
  Batch<C> batch;
  for (batch.first = 0; batch.first < tile.groups; batch.first += batch_size) {
    batch.count = std::min(batch_size, tile.groups - batch.first);
    if (tile.operands[kResidual].data != nullptr) add_rows<T>(tile, batch.first, batch.count);
    batch.has_frames = batch.has_nan = false;
    find_transforms(shape, tile, batch);
    if (tile.operands[kY].data == nullptr) continue;
    shape.apply(batch, {affine, batch.has_frames, ending});
    if (batch.has_nan && tile.rule.statistic != Statistic::given) unify_nans<T>(tile, batch);
  }
  finish_writing(tile.streams);
}

NORMKIT_SIMD_END
