// How a problem is cut into tiles for the CPU kernels.
#pragma once

#include <algorithm>
#include <array>

#include "core/problem.hpp"
#include "cpu/schedules/staging.hpp"

namespace normkit::cpu {

/// The size of equal parts of up to `limit`, rounded up to a multiple if there are several.
inline Index even_part(Index total, Index limit, Index multiple) {
  return total <= limit ? total : round_up(ceil_div(total, ceil_div(total, limit)), multiple);
}

/// Cuts `total` items into parts of at most `part` items, none of which crosses a multiple of
/// `span`.
class Partition {
 public:
  Partition() = default;
  Partition(Index total, Index span, Index part)
      : span_(span),
        part_(std::min(part, span)),
        parts_per_span_(part >= span ? 1 : ceil_div(span, part)),
        count_(total == span ? parts_per_span_ : total / span * parts_per_span_) {}

  struct Range {
    Index first;
    Index size;
  };

  [[nodiscard]] Index count() const { return count_; }
  [[nodiscard]] Index largest() const { return part_; }
  [[nodiscard]] bool cuts_spans() const { return parts_per_span_ > 1; }

  Range operator[](Index i) const {
    const Index spans = i < parts_per_span_ ? 0 : i / parts_per_span_;
    const Index within = (i - (spans * parts_per_span_)) * part_;
    return {(spans * span_) + within, std::min(part_, span_ - within)};
  }

 private:
  Index span_ = 1;
  Index part_ = 1;
  Index parts_per_span_ = 1;
  Index count_ = 1;
};

struct Tiling {
  bool columns;
  Partition bands;   ///< Of the groups. It may follow the thread count, as it changes no bits.
  Partition pieces;  ///< Of a group's elements. If they are summed, it follows the layout alone.
  /// If not 0, pieces hold whole runs of this length, and weight and bias are constant along each.
  Index run;
  /// For each operand, the size of its buffer, or 0 if the kernel takes it where it lies.
  std::array<Index, kForwardRoles> staging_bytes;

  [[nodiscard]] Region region(Index band, Index piece) const {
    const auto [first_group, groups] = bands[band];
    const auto [first_element, length] = pieces[piece];
    return {first_group, groups, first_element, length};
  }
};

/// The part of a region that a buffer must hold: one group or element stands for all that share it.
Region distinct_part(const Problem& problem, int operand, Region region);

/// Whether one thread's tiling would be a single tile of rows, with every operand where it lies.
bool is_one_tile(const Problem& problem);

Tiling choose_tiling(const Problem& problem, int workers);

/// Whether an output of this size should be written past the caches.
bool should_stream(const Operand& x, const Operand& y, Index bytes);

}  // namespace normkit::cpu
