// Moves contiguous elements between global and shared memory in packs, and any ragged ends singly.
#pragma once

#include "cuda/kernels/prologue.cuh"

namespace normkit::cuda {

/// How many elements into a pack an address lies. A staged segment is shifted by as many.
template <class T>
NORMKIT_DEVICE int misalignment(const T* address) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(address) % kPackBytes / sizeof(T));
}

template <bool kStages, class T>
NORMKIT_DEVICE void copy_pack(T* staged, T* global) {
  if constexpr (kStages) {
    start_copy<kPackBytes>(staged, global);
  } else {
    Pack<T, kPackWidth<T>>::load(staged).store(global);
  }
}

/// One thread's share of `count` staged elements. Their places in global memory must be just as
/// misaligned.
template <class T, bool kIsPacked>
class Segment {
  static constexpr int kWidth = kPackWidth<T>;
  using Unit = Pack<T, kWidth>;

 public:
  NORMKIT_DEVICE Segment(T* staged, int count, int lane, int threads)
      : staged_(staged),
        count_(count),
        lane_(lane),
        threads_(threads),
        head_(kIsPacked ? 0 : min(count, (kWidth - misalignment(staged)) % kWidth)),
        body_end_(kIsPacked ? count : head_ + ((count - head_) / kWidth * kWidth)) {}

  template <bool kStages>
  NORMKIT_DEVICE void copy(T* global) const {
    const int step = threads_ * kWidth;
    int i = head_ + (lane_ * kWidth);
#pragma unroll 1
    for (; i + step < body_end_; i += 2 * step) {
      copy_pack<kStages>(staged_ + i, global + i);
      copy_pack<kStages>(staged_ + i + step, global + i + step);
    }
    if (i < body_end_) copy_pack<kStages>(staged_ + i, global + i);
    for_each_end(
        [&](int at) { (kStages ? staged_ : global)[at] = (kStages ? global : staged_)[at]; });
  }

  /// Adds `residual` to what this thread has begun to stage, and stores the sum too.
  NORMKIT_DEVICE void add(const T* residual, T* sum) const {
    constexpr int kAtOnce = 4;
    const int step = threads_ * kWidth;
#pragma unroll 1
    for (int first = head_ + (lane_ * kWidth); first < body_end_; first += kAtOnce * step) {
      std::array<Unit, kAtOnce> terms{};
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k) {
        if (const int i = first + (k * step); i < body_end_)
          terms[k] = Unit::load_once(residual + i);
      }
      finish_copies();
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k) {
        const int i = first + (k * step);
        if (i >= body_end_) break;
        const Unit total = prologue(Unit::load(staged_ + i), terms[k]);
        total.store(staged_ + i);
        total.store(sum + i);
      }
    }
    for_each_end([&](int at) { sum[at] = staged_[at] = prologue(staged_[at], residual[at]); });
  }

 private:
  template <class Visit>
  NORMKIT_DEVICE void for_each_end(const Visit& visit) const {
#pragma unroll 1
    for (int end = lane_; !kIsPacked && end < head_ + count_ - body_end_; end += threads_)
      visit(end < head_ ? end : end - head_ + body_end_);
  }

  T* staged_;
  int count_;
  int lane_;
  int threads_;
  int head_;
  int body_end_;
};

}  // namespace normkit::cuda
