// The one reduce-then-transform kernel, over rows or over columns.
#pragma once

#include "cpu/simd/columns.hpp"
#include "cpu/simd/rows.hpp"

NORMKIT_SIMD_BEGIN

template <Statistic kStatistic, class Shape, class C>
HWY_INLINE void summarize(const Shape& shape, const Tile& tile, Batch<C>& batch) {
  shape.template start<kStatistic>(batch);
  int pass = 0;
  do {  // NOLINT(*-avoid-do-while)
    shape.template sum<kStatistic>(batch);
  } while (batch.refine(tile.length, tile.rule, pass++));
}

template <class Shape, class C>
HWY_INLINE void find_summaries(const Shape& shape, const Tile& tile, Batch<C>& batch) {
  switch (tile.rule.statistic) {
    case Statistic::l1_norm:
      return summarize<Statistic::l1_norm>(shape, tile, batch);
    case Statistic::l2_norm:
      return summarize<Statistic::l2_norm>(shape, tile, batch);
    case Statistic::moments:
      return summarize<Statistic::moments>(shape, tile, batch);
    case Statistic::given:
      return batch.take_given(tile);
  }
}

template <class T, class Shape>
void normalize_tile(const Tile& tile) {
  using C = Compute<T>;
  const Shape shape(tile);
  const Index batch_size = shape.batch_size();
  const Affine affine = affine_of<T>(tile, Shape::kAlongLine);
  Batch<C> batch;
  for (batch.first = 0; batch.first < tile.groups; batch.first += batch_size) {
    batch.count = std::min(batch_size, tile.groups - batch.first);
    if (const auto* transforms = static_cast<const Transform<C>*>(tile.transforms)) {
      for (Index i = 0; i < batch.count; ++i) batch.set_transform(i, transforms[batch.first + i]);
    } else {
      find_summaries(shape, tile, batch);
      if (tile.partials != nullptr) {
        for (Index i = 0; i < batch.count; ++i) {
          tile.partials[(batch.first + i) * tile.partial_stride] = {
              batch.summary_of(i, tile.rule), static_cast<double>(tile.length)};
        }
        continue;
      }
      batch.finish(tile);
    }
    if (tile.operands[kY].data == nullptr) continue;
    if (affine == Affine::none) shape.template apply<Affine::none>(batch);
    if (affine == Affine::dense) shape.template apply<Affine::dense>(batch);
    if (affine == Affine::any) shape.template apply<Affine::any>(batch);
  }
  finish_writing(tile.streams);
}

NORMKIT_SIMD_END
