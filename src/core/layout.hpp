// The joint layout of a call's tensors, reduced to as few axes as will describe it.
#pragma once

#include <array>
#include <cstdint>
#include <cstdlib>

#include "core/element.hpp"
#include "core/portable.hpp"
#include "normkit/tensor.hpp"

namespace normkit {

/// One tensor of a call. Its data is null if the caller left it out.
struct Operand {
  void* data = nullptr;
  DType dtype = DType::float32;
};

template <int kOperands>
struct Axis {
  Index size;
  std::array<Index, kOperands> stride;  ///< In elements; 0 where an operand is broadcast.
};

/// The axes of a call in the caller's order. An operator may split one axis in two.
template <int kOperands>
struct AxisTable {
  int rank = 0;
  std::uint32_t reduced_mask = 0;
  std::array<Axis<kOperands>, kMaxRank + 1> axes;

  AxisTable(const Dims& shape, std::uint32_t mask) : rank(shape.size()), reduced_mask(mask) {
    for (int i = 0; i < rank; ++i) axes[i] = {shape[i], {}};
  }

  /// The same axes, with only the operands `chosen` (or none, for a negative entry).
  template <std::size_t kChosen>
  [[nodiscard]] AxisTable<kChosen> select(const std::array<int, kChosen>& chosen) const {
    AxisTable<kChosen> result({}, reduced_mask);
    result.rank = rank;
    for (int i = 0; i < rank; ++i) {
      result.axes[i].size = axes[i].size;
      for (std::size_t j = 0; j < kChosen; ++j)
        result.axes[i].stride[j] = chosen[j] < 0 ? 0 : axes[i].stride[chosen[j]];
    }
    return result;
  }

  [[nodiscard]] bool is_reduced(int axis) const { return ((reduced_mask >> axis) & 1U) != 0; }
};

/// A list of axes, innermost first, that numbers its elements in that order.
template <int kOperands>
struct AxisSpan {
  const Axis<kOperands>* axes;
  int rank;

  NORMKIT_HD const Axis<kOperands>& operator[](int i) const { return axes[i]; }

  /// Where `operand` keeps the element with this number.
  [[nodiscard]] NORMKIT_HD Index offset(int operand, Index number) const {
    return rank == 1 ? number * axes[0].stride[operand] : offset_in_many(*this, operand, number);
  }

  /// The same for every operand.
  [[nodiscard]] NORMKIT_HD std::array<Index, kOperands> offsets(Index number) const {
    std::array<Index, kOperands> result{};
    NORMKIT_NO_UNROLL
    for (int i = 0; i < rank; ++i) {
      const Index outer = i + 1 < rank ? quick_divide(number, axes[i].size) : 0;
      for (int operand = 0; operand < kOperands; ++operand)
        result[operand] += (number - (outer * axes[i].size)) * axes[i].stride[operand];
      number = outer;
    }
    return result;
  }

  /// How many elements at a time lie at equal steps of the innermost stride.
  [[nodiscard]] Index linear_extent(int operand) const {
    Index extent = axes[0].size;
    for (int i = 1; i < rank && axes[i].stride[operand] == extent * axes[0].stride[operand]; ++i) {
      extent *= axes[i].size;
    }
    return extent;
  }

 private:
  // Out of line, as it would otherwise be most of a kernel's code.
  static NORMKIT_HD_RARE Index offset_in_many(const AxisSpan list, int operand, Index number) {
    Index result = 0;
    const Axis<kOperands>* axis = list.axes;
    NORMKIT_NO_UNROLL
    for (int i = 1; i < list.rank; ++i, ++axis) {
      const Index outer = quick_divide(number, axis->size);
      result += (number - (outer * axis->size)) * axis->stride[operand];
      number = outer;
    }
    return result + (number * axis->stride[operand]);
  }
};

/// Kept axes number the groups, and reduced axes the elements of a group. Each list has at least
/// one axis and is sorted by the stride of operand 0; neighbours are merged where all operands
/// allow.
template <int kOperands>
struct Layout {
  std::array<Operand, kOperands> operands;
  Index groups = 1;
  Index length = 1;
  int kept_rank = 0;
  int reduced_rank = 0;
  std::array<Axis<kOperands>, kMaxRank + 2> axes;  ///< The kept ones, then the reduced ones.

  [[nodiscard]] NORMKIT_HD AxisSpan<kOperands> kept() const { return {axes.data(), kept_rank}; }
  [[nodiscard]] NORMKIT_HD AxisSpan<kOperands> reduced() const {
    return {axes.data() + kept_rank, reduced_rank};
  }
  [[nodiscard]] Index element_bytes(int operand) const {
    return static_cast<Index>(size_of(operands[operand].dtype));
  }
  [[nodiscard]] NORMKIT_HD bool has(int operand) const { return operands[operand].data != nullptr; }

  [[nodiscard]] NORMKIT_HD Index offset(int operand, Index group, Index element) const {
    return kept().offset(operand, group) + reduced().offset(operand, element);
  }

  /// One element of an operand of any float type.
  [[nodiscard]] NORMKIT_HD double read(int operand, Index group, Index element = 0,
                                       double absent = 0) const {
    if (!has(operand)) return absent;
    return read_float<double>(operands[operand].data, operands[operand].dtype,
                              offset(operand, group, element));
  }

  /// Writes a group's value of a statistics output, if there is that output.
  NORMKIT_HD void write(int operand, Index group, double value) const {
    if (!has(operand)) return;
    write_statistic(operands[operand].data, operands[operand].dtype, kept().offset(operand, group),
                    value);
  }

  /// Leaves an operand out, once the axes have been arranged.
  void drop(int operand) {
    operands[operand] = {};
    for (int i = 0; i < kept_rank + reduced_rank; ++i) axes[i].stride[operand] = 0;
  }

  /// Whether neighbours in memory belong to different groups.
  [[nodiscard]] bool groups_are_interleaved() const {
    return length > 1 && groups > 1 && distance(kept()[0]) < distance(reduced()[0]);
  }

  /// Takes the operands that another layout has too, and its axes, merged where they now can be.
  template <int kOthers>
  void adopt(const Layout<kOthers>& other) {
    constexpr int kShared = kOperands < kOthers ? kOperands : kOthers;
    for (int operand = 0; operand < kShared; ++operand) operands[operand] = other.operands[operand];
    kept_rank = other.kept_rank;
    reduced_rank = other.reduced_rank;
    for (int i = 0; i < kept_rank + reduced_rank; ++i) {
      axes[i] = {other.axes[i].size, {}};
      for (int operand = 0; operand < kShared; ++operand)
        axes[i].stride[operand] = other.axes[i].stride[operand];
    }
    keep(0, 0);
  }

  void arrange(const AxisTable<kOperands>& table) {
    kept_rank = collect(table, false, axes.data(), groups);
    reduced_rank = collect(table, true, axes.data() + kept_rank, length);
  }

  /// Makes kept axes of the reduced ones from number `begin` up to `end`.
  void keep(int begin, int end) {
    AxisTable<kOperands> table({}, 0);
    for (int i = reduced_rank - 1; i >= -kept_rank; --i) {
      if (axes[kept_rank + i].size == 1) continue;
      if (i >= end || (i >= 0 && i < begin)) table.reduced_mask |= 1U << table.rank;
      table.axes[table.rank++] = axes[kept_rank + i];
    }
    arrange(table);
  }

 private:
  // A broadcast axis sorts last, as it never moves through memory.
  static std::uint64_t distance(const Axis<kOperands>& axis) {
    return static_cast<std::uint64_t>(std::abs(axis.stride[0])) - 1;
  }

  static bool continues(const Axis<kOperands>& inner, const Axis<kOperands>& outer) {
    for (int operand = 0; operand < kOperands; ++operand) {
      if (outer.stride[operand] != inner.stride[operand] * inner.size) return false;
    }
    return true;
  }

  static int collect(const AxisTable<kOperands>& table, bool reduced, Axis<kOperands>* list,
                     Index& elements) {
    int count = 0;
    elements = 1;
    for (int i = table.rank - 1; i >= 0; --i) {
      const Axis<kOperands>& axis = table.axes[i];
      if (table.is_reduced(i) != reduced || axis.size == 1) continue;
      elements *= axis.size;
      int at = count++;
      for (; at > 0 && distance(axis) < distance(list[at - 1]); --at) list[at] = list[at - 1];
      list[at] = axis;
    }
    if (count == 0) {
      list[0] = {1, {}};
      return 1;
    }
    int last = 0;
    for (int i = 1; i < count; ++i) {
      if (continues(list[last], list[i])) {
        list[last].size *= list[i].size;
      } else {
        list[++last] = list[i];
      }
    }
    return last + 1;
  }
};

}  // namespace normkit
