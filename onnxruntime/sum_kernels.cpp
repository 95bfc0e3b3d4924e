// Defines the table that NORMKIT_KERNEL_TABLE names.
#include "sum_kernels.hpp"

#include "cpu/simd/elements.hpp"

NORMKIT_SIMD_BEGIN

template <class T>
NORMKIT_INLINE T* row_of(const ort::Lines& lines, Index row) {
  return static_cast<T*>(lines.data) + (row * lines.row_stride);
}

/// One row of a skip or a bias.
template <class T>
class Term {
 public:
  NORMKIT_INLINE Term(const ort::Lines& lines, Index row)
      : elements_(row_of<T>(lines, row)), repeats_(lines.repeats) {
    if (repeats_) repeated_ = widen(*elements_);
  }

  template <class Extent>
  [[nodiscard]] NORMKIT_INLINE Vector<float> at(Index i, Extent extent) const {
    if (repeats_) return splat(repeated_);
    prefetch(elements_ + i, kAhead);
    return load(elements_ + i, extent);
  }

 private:
  static constexpr Index kAhead = 2048;

  const T* elements_;
  bool repeats_;
  float repeated_ = 0;
};

/// What rounding has taken from sum = a + b, exactly (Knuth's two-sum).
NORMKIT_INLINE Vector<float> lost_from(Vector<float> sum, Vector<float> a, Vector<float> b) {
  const auto b_share = hn::Sub(sum, a);
  return hn::Add(hn::Sub(a, hn::Sub(sum, b_share)), hn::Sub(b, b_share));
}

template <class T, bool kHasBias>
bool add_rows(const ort::SumBlock& given, float* wide) {
  const ort::SumBlock block = given;  // No store can alias a copy.
  auto nan_unless_finite = splat(0.0F);
  for (Index row = 0; row < block.rows; ++row, wide += block.length) {
    const Term<T> x(block.x, row);
    const Term<T> skip(block.skip, row);
    const Term<T> bias(kHasBias ? block.bias : block.skip, row);
    T* const sum = block.sum.data != nullptr ? row_of<T>(block.sum, row) : nullptr;
    for_each_vector<float>(0, block.length, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
      const auto a = x.at(i, extent);
      const auto b = skip.at(i, extent);
      auto total = hn::Add(a, b);
      if constexpr (kHasBias) {
        // Any two of the terms may cancel, so no order of plain additions would do.
        const auto c = bias.at(i, extent);
        const auto rough = hn::Add(total, c);
        total = hn::Add(rough, hn::Add(lost_from(total, a, b), lost_from(rough, total, c)));
      }
      nan_unless_finite = hn::Or(nan_unless_finite, hn::Mul(total, splat(0.0F)));
      store(total, wide + i, extent);
      if (sum != nullptr) store(total, sum + i, extent);
    });
  }
  return hn::AllFalse(Tag<float>(), hn::IsNaN(nan_unless_finite));
}

template <class T>
bool add_block(const ort::SumBlock& block, float* wide) {
  return (block.bias.data != nullptr ? add_rows<T, true> : add_rows<T, false>)(block, wide);
}

template <class From, class To>
NORMKIT_INLINE void convert_row(const From* from, Index length, To* to) {
  for_each_vector<float>(0, length, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
    store(load(from + i, extent), to + i, extent);
  });
}

template <class T>
void widen_row(const void* from, Index length, float* to) {
  convert_row(static_cast<const T*>(from), length, to);
}

template <class T>
void narrow_rows(const float* from, Index rows, Index length, const ort::Lines& to) {
  for (Index row = 0; row < rows; ++row) {
    convert_row(from + (row * length), length, row_of<T>(to, row));
  }
}

template <class T>
constexpr ort::SumKernels kSumKernels = {add_block<T>, widen_row<T>, narrow_rows<T>};

NORMKIT_SIMD_END

namespace normkit::ort {

constinit const SumKernelTable NORMKIT_KERNEL_TABLE = {
    cpu::kSumKernels<Float16>, cpu::kSumKernels<BFloat16>, cpu::kSumKernels<float>};

}  // namespace normkit::ort
