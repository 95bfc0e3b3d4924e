// Cuts a norm with neighbours into tiles of whole groups, and each tile into blocks. A block is a
// rectangle of the innermost kept axis and the innermost reduced one. None of this depends on the
// number of threads, and a row's blocks depend on its length alone.
#pragma once

#include <algorithm>

#include "core/fused.hpp"
#include "cpu/block_kernels.hpp"

namespace normkit::cpu {

struct Block {
  BlockShape shape;
  Index group;  ///< The first.
  Index element;

  [[nodiscard]] Index groups() const {
    return shape.columns_are_groups ? shape.width : shape.lines;
  }
  [[nodiscard]] Index elements() const {
    return shape.columns_are_groups ? shape.lines : shape.width;
  }
  /// Where a buffer of this pitch keeps the block's element i of its group `slot`.
  [[nodiscard]] Index at(Index slot, Index i, Index pitch) const {
    return shape.columns_are_groups ? (i * pitch) + slot : (slot * pitch) + i;
  }
};

class Cut {
 public:
  static constexpr Index kLanes = kMaxVectorBytes / sizeof(float);

  template <class Norm>
  Cut(const Norm& problem, bool needs_whole_rows)
      : columns_are_groups_(!needs_whole_rows && problem.groups_are_interleaved()),
        inner_groups_(std::max<Index>(problem.kept()[0].size, 1)),
        run_(std::max<Index>(problem.reduced()[0].size, 1)),
        outer_groups_(problem.groups / inner_groups_),
        runs_(problem.length / run_) {
    if (columns_are_groups_) {
      groups_ = std::min(inner_groups_, kMaxColumns);
    } else {
      elements_ = needs_whole_rows || (runs_ == 1 && run_ <= kMaxWholeRow)
                      ? run_
                      : std::min(run_, kElements);
      groups_ = std::clamp<Index>(kElements / round_up(elements_, kLanes), 1,
                                  std::min(inner_groups_, kMaxLines));
    }
    // Threads share only tiles, so a large call needs enough of them, unless it has nothing to sum.
    const bool sums = problem.rule.statistic != Statistic::given || !std::is_same_v<Norm, Fused>;
    const Index fewest = columns_are_groups_ ? 2 * kLanes : ceil_div(2 * kLanes, elements_);
    while (sums && tiles() < kEnoughTiles && groups_ * problem.length > 16 * kElements &&
           groups_ >= 2 * fewest)
      groups_ = columns_are_groups_ ? round_up(groups_ / 2, kLanes) : groups_ / 2;
    if (columns_are_groups_)
      elements_ = std::min({run_, kElements / round_up(groups_, kLanes), kMaxLines});
    pitch_ = round_up(columns_are_groups_ ? groups_ : elements_, kLanes);
  }

  [[nodiscard]] Index tiles() const { return outer_groups_ * ceil_div(inner_groups_, groups_); }
  [[nodiscard]] Index blocks() const { return runs_ * ceil_div(run_, elements_); }
  [[nodiscard]] Index groups_of_tile() const { return groups_; }
  [[nodiscard]] Index pitch() const { return pitch_; }
  [[nodiscard]] Index buffer_elements() const {
    return pitch_ * (columns_are_groups_ ? elements_ : groups_);
  }
  [[nodiscard]] bool columns_are_groups() const { return columns_are_groups_; }

  /// A whole row is summed in the pieces that would otherwise be its blocks, so has the same bits.
  [[nodiscard]] static Index summed_at_once(const BlockShape& shape) {
    return shape.width <= kMaxWholeRow ? shape.width : kElements;
  }

  [[nodiscard]] Block block(Index tile, Index number) const {
    const auto part = [](Index index, Index size, Index extent) {
      const Index parts = ceil_div(size, extent);
      const Index outer = quick_divide(index, parts);
      const Index first = (index - (outer * parts)) * extent;
      return std::pair((outer * size) + first, std::min(extent, size - first));
    };
    const auto [group, groups] = part(tile, inner_groups_, groups_);
    const auto [element, elements] = part(number, run_, elements_);
    return {{columns_are_groups_ ? elements : groups, columns_are_groups_ ? groups : elements,
             pitch_, columns_are_groups_},
            group,
            element};
  }

 private:
  /// A few buffers of this size stay in L1.
  static constexpr Index kElements = 2048;
  /// One block spares a row being read again, which is worth buffers that only fit L2.
  static constexpr Index kMaxWholeRow = 8192;
  static constexpr Index kMaxColumns = 512;
  static constexpr Index kMaxLines = 64;
  static constexpr Index kEnoughTiles = 8;

  bool columns_are_groups_;
  Index inner_groups_;
  Index run_;
  Index outer_groups_;
  Index runs_;
  Index groups_ = 1;
  Index elements_ = 1;
  Index pitch_;
};

}  // namespace normkit::cpu
