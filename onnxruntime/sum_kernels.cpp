// Compiled once for each instruction set, which NORMKIT_SET names.
#include "sum_kernels.hpp"

#include "cpu/kernels/elements.hpp"

NORMKIT_SIMD_BEGIN

template <class T>
NORMKIT_INLINE T* row_of(const ort::Lines& lines, Index row) {
  return static_cast<T*>(lines.data) + (row * lines.row_stride);
}

/// One row of an operand, whose use fetches what will be needed soon.
template <class T, bool kMayRepeat = false>
class Line {
 public:
  NORMKIT_INLINE Line(const ort::Lines& lines, Index row, Index length)
      : elements_(row_of<T>(lines, row)),
        repeats_(lines.repeats),
        ahead_(lines.row_stride > length ? kRowsAhead * lines.row_stride * Index{sizeof(T)}
                                         : kBytesAhead) {
    if (kMayRepeat && repeats_) repeated_ = widen(*elements_);
  }

  template <class Extent>
  [[nodiscard]] NORMKIT_INLINE Vector<float> read(Index i, Extent extent) const {
    if (kMayRepeat && repeats_) return splat(repeated_);
    prefetch(elements_ + i, ahead_);
    return load(elements_ + i, extent);
  }

  template <class Extent>
  NORMKIT_INLINE void write(Vector<float> values, Index i, Extent extent) const {
    prefetch(elements_ + i, ahead_);
    store(values, elements_ + i, extent);
  }

 private:
  static constexpr Index kBytesAhead = 2048;
  /// For rows with gaps between them.
  static constexpr Index kRowsAhead = 8;

  T* elements_;
  bool repeats_;
  Index ahead_;
  float repeated_ = 0;
};

/// What rounding has taken from sum = a + b, exactly (Knuth's two-sum).
NORMKIT_INLINE Vector<float> lost_from(Vector<float> sum, Vector<float> a, Vector<float> b) {
  const auto b_share = hn::Sub(sum, a);
  return hn::Add(hn::Sub(a, hn::Sub(sum, b_share)), hn::Sub(b, b_share));
}

template <class T, bool kHasBias, bool kMayRepeat>
bool add_rows(const ort::SumBlock& given, float* wide) {
  const ort::SumBlock block = given;  // No store can alias a copy.
  auto nan_unless_finite = splat(0.0F);
  for (Index row = 0; row < block.rows; ++row, wide += block.length) {
    const Line<T> x(block.x, row, block.length);
    const Line<T, kMayRepeat> skip(block.skip, row, block.length);
    const Line<T, kMayRepeat> bias(block.bias, row, block.length);
    const Line<T> sum(block.sum, row, block.length);
    const T* const y = row_of<T>(block.y, row);
    for_each_vector<float>(0, block.length, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
      const auto a = x.read(i, extent);
      const auto b = skip.read(i, extent);
      auto total = hn::Add(a, b);
      if constexpr (kHasBias) {
        // Any two of the terms may cancel, so no order of plain additions would do.
        const auto c = bias.read(i, extent);
        const auto rough = hn::Add(total, c);
        total = hn::Add(rough, hn::Add(lost_from(total, a, b), lost_from(rough, total, c)));
      }
      nan_unless_finite = hn::Or(nan_unless_finite, hn::Mul(total, splat(0.0F)));
      store(total, wide + i, extent);
      if (block.sum.data != nullptr) sum.write(total, i, extent);
      prefetch(y + i, 0);
    });
  }
  return hn::AllFalse(Tag<float>(), hn::IsNaN(nan_unless_finite));
}

template <class T>
bool add_block(const ort::SumBlock& block, float* wide) {
  const bool repeats = block.skip.repeats || block.bias.repeats;
  if (block.bias.data == nullptr) {
    return repeats ? add_rows<T, false, true>(block, wide) : add_rows<T, false, false>(block, wide);
  }
  return repeats ? add_rows<T, true, true>(block, wide) : add_rows<T, true, false>(block, wide);
}

template <class T>
void widen_row(const void* from, Index length, float* to) {
  for_each_vector<float>(0, length, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
    store(load(static_cast<const T*>(from) + i, extent), to + i, extent);
  });
}

template <class T>
void narrow_block(const ort::SumBlock& block, const float* wide) {
  for (Index row = 0; row < block.rows; ++row, wide += block.length) {
    const Line<T> y(block.y, row, block.length);
    for_each_vector<float>(0, block.length, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
      y.write(load(wide + i, extent), i, extent);
    });
  }
}

template <class T>
constexpr ort::SumKernels kSumKernels = {add_block<T>, narrow_block<T>, widen_row<T>};

NORMKIT_SIMD_END

namespace normkit::ort {

constinit const SumKernelTable NORMKIT_SET::kKernels = {
    cpu::kSumKernels<Float16>, cpu::kSumKernels<BFloat16>, cpu::kSumKernels<float>};

}  // namespace normkit::ort
