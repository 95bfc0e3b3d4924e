#include "cpu/staging.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace normkit::cpu {
namespace {

/// Walks a range of a list of axes, in runs over which an operand has one stride.
class Runs {
 public:
  Runs(AxisSpan<kOperandCount> axes, int operand, Index first, Index count)
      : axes_(axes),
        operand_(operand),
        extent_(axes.linear_extent(operand)),
        first_(first),
        count_(count) {}

  [[nodiscard]] Index stride() const { return axes_[0].stride[operand_]; }

  /// Calls `visit(position in the range, offset in the operand, length)`.
  template <class Visit>
  void for_each(const Visit& visit) const {
    Index length = extent_ - (first_ % extent_);
    for (Index done = 0; done < count_; done += length, length = extent_) {
      visit(done, axes_.offset(operand_, first_ + done), std::min(length, count_ - done));
    }
  }

 private:
  AxisSpan<kOperandCount> axes_;
  int operand_;
  Index extent_;
  Index first_;
  Index count_;
};

struct Loop {
  Index count;
  Index from_stride;
  Index to_stride;
};

template <std::size_t kSize>
void copy_block(const std::byte* from, std::byte* to, Loop outer, Loop inner) {
  constexpr auto kBytes = static_cast<Index>(kSize);
  for (Index i = 0; i < outer.count; ++i) {
    const std::byte* const source = from + (i * outer.from_stride * kBytes);
    std::byte* const target = to + (i * outer.to_stride * kBytes);
    if (inner.from_stride == 1 && inner.to_stride == 1 && inner.count >= 8) {
      std::memcpy(target, source, inner.count * kSize);
    } else if (inner.from_stride == 0 && inner.to_stride == 1) {
      std::array<std::byte, kSize> value;
      std::memcpy(value.data(), source, kSize);
      for (Index j = 0; j < inner.count; ++j)
        std::memcpy(target + (j * kBytes), value.data(), kSize);
    } else {
#pragma GCC unroll 4
      for (Index j = 0; j < inner.count; ++j) {
        std::memcpy(target + (j * inner.to_stride * kBytes),
                    source + (j * inner.from_stride * kBytes), kSize);
      }
    }
  }
}

template <bool kGathers>
void transfer(const Problem& problem, int operand, const Region& region,
              const TileOperand& buffer) {
  const auto size = static_cast<Index>(size_of(buffer.dtype));
  const auto copy = size == 2 ? copy_block<2> : size == 4 ? copy_block<4> : copy_block<8>;
  const Runs groups(problem.kept(), operand, region.first_group, region.groups);
  const Runs elements(problem.reduced(), operand, region.first_element, region.length);
  const auto loop = [](Index count, Index tensor_stride, Index buffer_stride) {
    return kGathers ? Loop{count, tensor_stride, buffer_stride}
                    : Loop{count, buffer_stride, tensor_stride};
  };
  const bool groups_are_closer =
      groups.stride() != 0 && std::abs(groups.stride()) < std::abs(elements.stride());

  groups.for_each([&](Index group, Index group_offset, Index group_count) {
    elements.for_each([&](Index element, Index element_offset, Index element_count) {
      auto* const tensor = static_cast<std::byte*>(problem.operands[operand].data) +
                           ((group_offset + element_offset) * size);
      auto* const staged =
          static_cast<std::byte*>(buffer.data) +
          (((group * buffer.group_stride) + (element * buffer.element_stride)) * size);
      Loop outer = loop(group_count, groups.stride(), buffer.group_stride);
      Loop inner = loop(element_count, elements.stride(), buffer.element_stride);
      // The inner loop follows the tensor's memory, unless that would leave it very short.
      const bool either_is_short = std::min(group_count, element_count) < 8;
      if (either_is_short ? group_count > element_count : groups_are_closer)
        std::swap(outer, inner);
      copy(kGathers ? tensor : staged, kGathers ? staged : tensor, outer, inner);
    });
  });
}

}  // namespace

void gather(const Problem& problem, int operand, const Region& region, const TileOperand& buffer) {
  transfer<true>(problem, operand, region, buffer);
}

void scatter(const Problem& problem, int operand, const Region& region, const TileOperand& buffer) {
  transfer<false>(problem, operand, region, buffer);
}

}  // namespace normkit::cpu
