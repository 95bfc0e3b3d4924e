#include "memory.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <random>

#include "require.hpp"

namespace normkit::fuzz {
namespace {

constexpr double kMostElements = 1 << 13;
constexpr double kMostBytes = 1 << 17;

/// In bytes.
struct Extent {
  std::size_t below_origin = 0;
  std::size_t size = 0;
};

// In floating point, which can't overflow here, and is exact wherever the answer is small.
std::optional<Extent> extent_if_small(const TensorView& view) {
  if (is_empty(view.shape)) return Extent{};
  const auto element = static_cast<double>(size_of(view.dtype));
  double count = 1;
  double below = 0;
  double size = element;
  for (int axis = 0; axis < view.shape.size(); ++axis) {
    const auto length = static_cast<double>(view.shape[axis]);
    const double reach = (length - 1) * static_cast<double>(view.strides[axis]) * element;
    count *= length;
    below -= std::min(reach, 0.0);
    size += std::abs(reach);
  }
  if (count > kMostElements || size > kMostBytes) return std::nullopt;
  return Extent{static_cast<std::size_t>(below), static_cast<std::size_t>(size)};
}

bool is_in_place(const TensorView& a, const TensorView& b) {
  if (a.data != b.data || a.dtype != b.dtype || a.shape != b.shape) return false;
  for (int axis = 0; axis < a.shape.size(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

}  // namespace

bool is_empty(const Dims& shape) {
  return std::any_of(shape.begin(), shape.end(), [](std::int64_t length) { return length <= 0; });
}

void* Memory::allocate(std::size_t bytes) { return others_.emplace_back(bytes).data(); }

Memory::Block& Memory::new_block(std::size_t size) {
  // In every float type, these give values near 1, huge ones, zeros and NaN.
  Bytes bytes(size, choose_.among<unsigned char>({0x3f, 0x3f, 0x7b, 0x00, 0xff}));
  if (choose_.coin()) {
    std::minstd_rand random(size);
    for (unsigned char& byte : bytes) byte = static_cast<unsigned char>(random());
  }
  return blocks_.emplace_back(Block{bytes, bytes});
}

Tensor Memory::place(MutableTensorView view, bool is_output) {
  const std::optional<Extent> small = extent_if_small(view);
  const Extent extent = small.value_or(Extent{0, size_of(view.dtype)});
  Block* block = nullptr;
  std::size_t start = 0;
  if (!blocks_.empty() && choose_.below(16) == 15) {
    block = &blocks_[choose_.below(blocks_.size())];
    start = choose_.coin() ? choose_.below(8) * size_of(view.dtype) : 0;
  }
  if (block == nullptr || start + extent.size > block->bytes.size()) {
    start = choose_.rarely() ? choose_.below(8) : 0;
    // The room to spare lets a later tensor interleave with this one.
    block = &new_block(start + extent.size + (choose_.below(8) == 7 ? 64 : 0));
  }
  view.data = block->bytes.data() + start + extent.below_origin;
  const Tensor tensor{view, is_output, small.has_value()};
  if (extent.size != 0) block->tensors.push_back(tensor);
  return tensors_.emplace_back(tensor);
}

std::vector<int> Memory::coverage(const Block& block, const Tensor& tensor) {
  const MutableTensorView& view = tensor.view;
  const auto element = static_cast<std::int64_t>(size_of(view.dtype));
  std::vector<std::int64_t> offsets = {static_cast<unsigned char*>(view.data) - block.bytes.data()};
  for (int axis = 0; axis < view.shape.size(); ++axis) {
    const std::size_t inner = offsets.size();
    for (std::size_t i = 0; i < inner * (view.shape[axis] - 1); ++i) {
      offsets.push_back(offsets[i] + (view.strides[axis] * element));
    }
  }
  std::vector<int> counts(block.bytes.size());
  for (const std::int64_t offset : offsets) {
    for (std::int64_t byte = 0; byte < element; ++byte) ++counts[offset + byte];
  }
  return counts;
}

void Memory::require_unchanged() const {
  for (const Block& block : blocks_) {
    require(block.bytes == block.original, "a query or a refused call writes nothing");
  }
}

void Memory::require_only_outputs_changed() const {
  for (const Block& block : blocks_) {
    Bytes expected = block.original;
    for (const Tensor& tensor : block.tensors) {
      if (!tensor.is_output) continue;
      const std::vector<int> counts = coverage(block, tensor);
      for (std::size_t i = 0; i < counts.size(); ++i) {
        if (counts[i] != 0) expected[i] = block.bytes[i];
      }
    }
    require(block.bytes == expected, "a call writes only the elements of its outputs");
  }
}

void Memory::require_outputs_apart() const {
  for (const Block& block : blocks_) {
    for (const Tensor& output : block.tensors) {
      if (!output.is_output) continue;
      std::vector<int> counts = coverage(block, output);
      for (const Tensor& other : block.tensors) {
        if (&other == &output || (!other.is_output && is_in_place(output.view, other.view)))
          continue;
        const std::vector<int> more = coverage(block, other);
        for (std::size_t i = 0; i < counts.size(); ++i) {
          if (counts[i] != 0) counts[i] += more[i];
        }
      }
      require(*std::max_element(counts.begin(), counts.end()) == 1,
              "an output that overlaps anything is refused, unless it is in place");
    }
  }
}

}  // namespace normkit::fuzz
