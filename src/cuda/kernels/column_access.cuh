// One thread's columns of each operand.
#pragma once

#include "cuda/kernels/epilogue.cuh"

namespace normkit::cuda {

/// Which columns of a tile a thread has. Unpacked ones are dealt out in turn, so that a warp still
/// reads neighbours together.
template <class T, bool kIsPacked>
struct OwnColumns {
  static constexpr int kWidth = side_by_side(sizeof(T));

  Index first_group;  ///< Of the tile.
  int lane;
  int lanes;
  int in_tile;  ///< How many columns the tile has.

  NORMKIT_DEVICE OwnColumns(const Problem& problem, Index tile, int lanes_across, int own_lane)
      : first_group(tile * lanes_across * kWidth),
        lane(own_lane),
        lanes(lanes_across),
        in_tile(static_cast<int>(
            min(static_cast<Index>(lanes_across * kWidth), problem.groups - first_group))) {}

  [[nodiscard]] NORMKIT_DEVICE int column(int j) const {
    return kIsPacked ? (lane * kWidth) + j : lane + (j * lanes);
  }
  [[nodiscard]] NORMKIT_DEVICE bool exists(int j) const {
    return column(kIsPacked ? 0 : j) < in_tile;
  }
  /// Some valid group, even for a column that doesn't exist.
  [[nodiscard]] NORMKIT_DEVICE Index group(int j) const {
    return first_group + (exists(j) ? column(j) : 0);
  }
};

/// Columns of x or y.
template <class T, bool kIsPacked>
class Strand {
  static constexpr int kWidth = side_by_side(sizeof(T));
  using Unit = Pack<T, kWidth>;

 public:
  /// Lines are counted from `first_line`.
  NORMKIT_DEVICE Strand(const Problem& problem, int operand, const OwnColumns<T, kIsPacked>& own,
                        Index first_line)
      : problem_(problem),
        own_(own),
        operand_(operand),
        first_line_(first_line),
        stride_(problem.reduced()[0].stride[operand]) {
#pragma unroll
    for (int j = 0; j < static_cast<int>(starts_.size()); ++j) {
      starts_[j] =
          group_start<T>(problem, operand, own.group(j)) + (is_linear() ? first_line * stride_ : 0);
    }
  }

  [[nodiscard]] NORMKIT_DEVICE Unit load(int line) const {
    if constexpr (kIsPacked) {
      return Unit::load_once(starts_[0] + offset(line));
    } else {
      const Index at = offset(line);
      std::array<T, kWidth> elements;
#pragma unroll
      for (int j = 0; j < kWidth; ++j) elements[j] = starts_[j][at];
      Unit unit;
      memcpy(&unit, &elements, sizeof unit);
      return unit;
    }
  }

  /// Whether `start_staging` can be used.
  static constexpr bool kStagesDirectly = kIsPacked || sizeof(T) >= 4;

  NORMKIT_DEVICE void start_staging(int line, T* unit) const {
    const Index at = offset(line);
#pragma unroll
    for (int j = 0; j < static_cast<int>(starts_.size()); ++j) {
      start_copy<kIsPacked ? sizeof(Unit) : sizeof(T)>(unit + j, starts_[j] + at);
    }
  }

  /// Takes the neighbouring thread's columns too. Only whole packs can be copied past L1, which is
  /// too small beside a large tile to have many copies under way.
  NORMKIT_DEVICE void start_staging_pair(int line, T* unit) const {
    const int into_pair = (own_.lane & 1) * kWidth;
    start_copy<kPackBytes>(unit - into_pair, starts_[0] - into_pair + offset(line));
  }

  template <bool kMayChangeType = false>
  NORMKIT_DEVICE void store(int line, const typename Unit::Values& values) const {
    const Index at = offset(line);
    const auto store_from = [&](int j, auto width) {
      const Operand& y = problem_.operands[operand_];
      if constexpr (kMayChangeType) {
        store_results<T, width()>(y, starts_[j] - static_cast<T*>(y.data) + at, &values[j]);
      } else {
        store_results<T, width()>({starts_[j], kDTypeOf<T>}, at, &values[j]);
      }
    };
    if constexpr (kIsPacked) {
      store_from(0, std::integral_constant<int, kWidth>());
    } else {
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        if (own_.exists(j)) store_from(j, std::integral_constant<int, 1>());
      }
    }
  }

 private:
  [[nodiscard]] NORMKIT_DEVICE bool is_linear() const {
    return kIsPacked || problem_.reduced_rank == 1;
  }

  [[nodiscard]] NORMKIT_DEVICE Index offset(int line) const {
    return is_linear() ? line * stride_ : problem_.reduced().offset(operand_, first_line_ + line);
  }

  const Problem& problem_;
  const OwnColumns<T, kIsPacked>& own_;
  int operand_;
  Index first_line_;
  Index stride_;
  std::array<T*, kIsPacked ? 1 : kWidth> starts_;
};

/// Transforms every `step`th line of one column from memory, with any weight and bias.
template <class T, bool kActivates = true>
NORMKIT_DEVICE void apply_column(const Problem& problem, Index group,
                                 const Transform<Compute<T>>& transform, Index first_line,
                                 int begin, int end, int step) {
  const T* const x = group_start<const T>(problem, kX, group);
  const Index y_start = problem.kept().offset(kY, group);
#pragma unroll 1
  for (Index line = first_line + begin; line < first_line + end; line += step) {
    const Compute<T> result = transform_element<Affine::any, kActivates>(
        problem, group, widen(x[problem.reduced().offset(kX, line)]), transform,
        parameter_at<T>(problem, kWeight, group, line),
        parameter_at<T>(problem, kBias, group, line));
    store_results<T, 1>(problem.operands[kY], y_start + problem.reduced().offset(kY, line),
                        &result);
  }
}

}  // namespace normkit::cuda
