// The one reduce-then-transform kernel, over a `Shape` of rows or of columns. It takes a tile's
// groups in batches, each in four phases: the prologue, the sums (again, while any frame moves),
// the transforms, and the epilogue.
#pragma once

#include "cpu/kernels/epilogue.hpp"
#include "cpu/kernels/prologue.hpp"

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

/// Whether a result keeps x's NaN or the gain's depends on how each loop was compiled, so a group
/// of NaN is written again with the gain's.
template <class C>
HWY_NOINLINE void unify_nans(const Tile& tile, const Batch<C>& batch) {
  const TileOperand& y = tile.operands[kY];
  std::array<C, kLanes<C>> nans;
  std::array<C, kLanes<C>> rounded{};
  nans.fill(std::numeric_limits<C>::quiet_NaN());
  store_results(Epilogue(), nans.data(), kLanes<C>, y.dtype, rounded.data(), false);
  for (Index lane = 0; lane < batch.count; ++lane) {
    if (!std::isnan(batch.gain[lane])) continue;
    for (Index i = 0; i < tile.length; ++i)
      std::memcpy(y.address(batch.first + lane, i), rounded.data(), size_of(y.dtype));
  }
}

template <class T, class Shape>
void normalize_tile(const Tile& tile) {
  using C = Compute<T>;
  const Shape shape(tile);
  const Index batch_size = shape.batch_size();
  Form form = form_of<T>(tile, Shape::kAlongLine);
  Batch<C> batch;
  for (batch.first = 0; batch.first < tile.groups; batch.first += batch_size) {
    batch.count = std::min(batch_size, tile.groups - batch.first);
    run_prologue<T>(tile, batch.first, batch.count);
    batch.has_frames = batch.has_nan = false;
    find_transforms(shape, tile, batch);
    if (tile.operands[kY].data == nullptr) continue;
    form.has_frame = batch.has_frames;
    shape.apply(batch, form);
    if (batch.has_nan && tile.rule.statistic != Statistic::given) unify_nans(tile, batch);
  }
  finish_writing(tile.streams);
}

NORMKIT_SIMD_END
