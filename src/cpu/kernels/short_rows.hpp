// Transforms rows of up to two vectors that follow one another, as whole vectors.
#pragma once

#include "cpu/kernels/epilogue.hpp"
#include "cpu/kernels/stretch.hpp"

NORMKIT_SIMD_BEGIN

template <class T>
class ShortRows {
  using C = Compute<T>;
  using V = Vector<C>;
  static constexpr Index kStep = kLanes<C>;

 public:
  NORMKIT_INLINE explicit ShortRows(const Tile& tile)
      : tile_(tile),
        suits_(tile.groups >= kStep && tile.length < Stretcher<C>::kMaxWidth &&
               tile.length != kStep && tile.operands[kY].data != nullptr &&
               tile.operands[kX].group_stride == tile.length &&
               tile.operands[kY].group_stride == tile.length &&
               tile.parameters_ignore(&TileOperand::group_stride)) {
    if (!suits_) return;
    stretcher_.prepare(tile.length);
    parameters_.template fill<T>(tile, {}, &TileOperand::element_stride, tile.length, kStep);
  }

  /// Transforms the batch's first rows, if they suit, and returns their number.
  NORMKIT_INLINE Index apply(Batch<C>& batch, Form wanted) const {
    if (!suits_) return 0;
    if (!wanted.is_bare()) wanted.affine = Affine::widened;
    with_form<T, Form{Affine::none, false}, Form{Affine::none, true}, checked(Affine::widened),
              buffered(Affine::widened)>(
        wanted, [&](auto form) NORMKIT_INLINE_LAMBDA { apply_in<form()>(batch, wanted); });
    return batch.count / kStep * kStep;
  }

 private:
  template <Form kForm>
  HWY_NOINLINE void apply_in(Batch<C>& batch, const Form& wanted) const {
    if constexpr (kForm.has_frame) batch.make_frames();
    const Index length = tile_.length;
    const Index ahead = batch.count * length * static_cast<Index>(sizeof(T));
    const T* x = tile_.operands[kX].at<T>(batch.first, 0);
    const TileOperand y = tile_.operands[kY];
    const bool checks = wanted.checks;
    alignas(kMaxVectorBytes) std::array<C, (Stretcher<C>::kMaxWidth + 1) * kStep> results;
    for (Index lane = 0, first = batch.first, count = batch.count; lane + kStep <= count;
         lane += kStep) {
      const auto [scale, pivot, gain, shift] = batch.transforms_from(lane);
      for (Index i = 0; i < length * kStep; i += kStep, x += kStep) {
        prefetch(x, ahead);
        const auto rows = stretcher_.at(i);
        const Transform<V> transform = {
            hn::TableLookupLanes(scale, rows), hn::TableLookupLanes(pivot, rows),
            hn::TableLookupLanes(gain, rows), hn::TableLookupLanes(shift, rows)};
        const V result = transform_lanes<kForm>(load(x), transform, parameters_.at(i, Whole()),
                                                checks, {&tile_, first + lane, i, length});
        if constexpr (kForm.is_buffered) {
          store(result, &results[i]);
        } else {
          store(result, y.at<T>(first + lane, 0) + i);
        }
      }
      if constexpr (kForm.is_buffered) {
        store_results(tile_.epilogue, results.data(), length * kStep, y.dtype,
                      y.address(first + lane, 0), false);
      }
    }
  }

  const Tile& tile_;
  bool suits_;
  Stretcher<C> stretcher_;
  WidenedParameters<C, Stretcher<C>::kMaxWidth * kStep> parameters_;
};

NORMKIT_SIMD_END
