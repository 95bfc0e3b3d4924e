#include "cpu/schedules/staging.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace normkit::cpu {
namespace {

constexpr Index kShortLoop = 8;

/// `count` steps through a tensor and through its buffer, in elements.
struct Loop {
  Index count;
  Index tensor_stride;
  Index buffer_stride;
};

/// Whole runs that follow one another at equal steps, or a part of one run.
struct Block {
  Index tensor_offset;
  Index buffer_offset;
  Loop along_run;
  Loop across_runs;
};

/// Calls `visit(block)` for a range of the elements that a list of axes numbers.
template <class Visit>
void for_each_block(AxisSpan<kForwardRoles> axes, int operand, Index first, Index count,
                    Index buffer_stride, const Visit& visit) {
  const Index run = axes.linear_extent(operand);
  int next = 0;
  for (Index covered = 1; covered < run; ++next) covered *= axes[next].size;
  const Axis<kForwardRoles> outer = next < axes.rank ? axes[next] : Axis<kForwardRoles>{1, {}};
  for (Index done = 0; done < count;) {
    const Index at = first + done;
    const Index length = std::min(run - (at % run), count - done);
    const Index runs =
        length < run ? 1 : std::min((count - done) / run, outer.size - (at / run % outer.size));
    visit(Block{axes.offset(operand, at),
                done * buffer_stride,
                {length, axes[0].stride[operand], buffer_stride},
                {runs, outer.stride[operand], run * buffer_stride}});
    done += length * runs;
  }
}

template <bool kGathers, std::size_t kSize>
void copy_lines(std::byte* tensor, std::byte* buffer, Loop outer, Loop inner) {
  constexpr auto kBytes = static_cast<Index>(kSize);
  const Index from_stride = kGathers ? inner.tensor_stride : inner.buffer_stride;
  const Index to_stride = kGathers ? inner.buffer_stride : inner.tensor_stride;
  for (Index i = 0; i < outer.count; ++i) {
    std::byte* const in_tensor = tensor + (i * outer.tensor_stride * kBytes);
    std::byte* const in_buffer = buffer + (i * outer.buffer_stride * kBytes);
    const std::byte* const source = kGathers ? in_tensor : in_buffer;
    std::byte* const target = kGathers ? in_buffer : in_tensor;
    if (from_stride == 1 && to_stride == 1 && inner.count >= kShortLoop) {
      std::memcpy(target, source, inner.count * kSize);
    } else if (from_stride == 0 && to_stride == 1) {
      std::array<std::byte, kSize> value;
      std::memcpy(value.data(), source, kSize);
      for (Index j = 0; j < inner.count; ++j)
        std::memcpy(target + (j * kBytes), value.data(), kSize);
    } else {
#pragma GCC unroll 4
      for (Index j = 0; j < inner.count; ++j)
        std::memcpy(target + (j * to_stride * kBytes), source + (j * from_stride * kBytes), kSize);
    }
  }
}

/// Innermost first. The loops follow the tensor's memory, unless that would leave them very short.
std::array<Loop, 4> order_loops(const Block& groups, const Block& elements) {
  std::array loops = {elements.along_run, groups.along_run, elements.across_runs,
                      groups.across_runs};
  const auto rank = [](const Loop& loop) {
    // One that stands still in the tensor is best when it moves one place in the buffer.
    const Index step = std::abs(loop.tensor_stride != 0 ? loop.tensor_stride : loop.buffer_stride);
    return std::pair(-std::min(loop.count, kShortLoop), step);
  };
  std::ranges::sort(loops, {}, rank);
  return loops;
}

template <bool kGathers>
void transfer(const Problem& problem, int operand, const Region& region,
              const TileOperand& buffer) {
  const auto size = static_cast<Index>(size_of(buffer.dtype));
  const auto copy = size == 2   ? copy_lines<kGathers, 2>
                    : size == 4 ? copy_lines<kGathers, 4>
                                : copy_lines<kGathers, 8>;
  const auto copy_blocks = [&](const Block& groups, const Block& elements) {
    const auto [inner, outer, third, fourth] = order_loops(groups, elements);
    for (Index i = 0; i < fourth.count; ++i) {
      for (Index j = 0; j < third.count; ++j) {
        const Index in_tensor = groups.tensor_offset + elements.tensor_offset +
                                (i * fourth.tensor_stride) + (j * third.tensor_stride);
        const Index in_buffer = groups.buffer_offset + elements.buffer_offset +
                                (i * fourth.buffer_stride) + (j * third.buffer_stride);
        copy(static_cast<std::byte*>(problem.operands[operand].data) + (in_tensor * size),
             static_cast<std::byte*>(buffer.data) + (in_buffer * size), outer, inner);
      }
    }
  };
  for_each_block(problem.kept(), operand, region.first_group, region.groups, buffer.group_stride,
                 [&](const Block& groups) {
                   for_each_block(problem.reduced(), operand, region.first_element, region.length,
                                  buffer.element_stride,
                                  [&](const Block& elements) { copy_blocks(groups, elements); });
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
