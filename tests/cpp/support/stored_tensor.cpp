#include "support/stored_tensor.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "normkit/memory.hpp"
#include "support/pages.hpp"

namespace normkit::test {
namespace {

constexpr std::uint64_t kPoison = 0xfff5'fff5'fff5'fff5;
constexpr Index kGuardBytes = 256;

std::vector<std::byte> poisoned(Index size) {
  std::vector<std::byte> bytes(size + sizeof kPoison);
  for (Index i = 0; i < size; i += sizeof kPoison) std::memcpy(&bytes[i], &kPoison, sizeof kPoison);
  bytes.resize(size);
  return bytes;
}

std::shared_ptr<std::byte> allocate_beside_protected_page(std::size_t bytes, Edge edge) {
  const std::size_t page = page_bytes();
  const std::size_t usable = (bytes / page + 1) * page;
  std::shared_ptr<std::byte> owner = reserve_pages(usable + 2 * page);
  std::byte* const first = owner.get() + page;
  open_pages(first, usable);
  return {std::move(owner), edge == Edge::first_element ? first : first + usable - bytes};
}

std::shared_ptr<std::byte> allocate(std::size_t bytes, Device device, Edge edge) {
  if (device == Device::cpu() && edge != Edge::none) {
    return allocate_beside_protected_page(bytes, edge);
  }
  const auto buffer = std::make_shared<Buffer>(bytes, device);
  return {buffer, static_cast<std::byte*>(buffer->data())};
}

}  // namespace

StoredTensor::StoredTensor(DType dtype, const Dims& shape, const Layout& layout, Device device,
                           const Array* values) {
  const auto item = static_cast<Index>(size_of(dtype));
  Index below = 0;
  Index above = 0;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const Index reach = std::max<Index>(shape[axis] - 1, 0) * layout.strides[axis];
    (reach < 0 ? below : above) += std::abs(reach) * item;
  }
  origin_ = below;
  if (layout.edge != Edge::first_element) origin_ += kGuardBytes + layout.misalignment * item;
  image_ = poisoned(origin_ + above + item + (layout.edge == Edge::last_element ? 0 : kGuardBytes));
  if (values != nullptr) values->scatter(&image_[origin_], layout.strides);

  memory_ = allocate(image_.size(), device, layout.edge);
  copy_bytes(memory_.get(), device, image_.data(), Device::cpu(), image_.size());
  view_ = MutableTensorView(memory_.get() + origin_, dtype, shape, layout.strides, device);
}

StoredTensor::Contents StoredTensor::read() const {
  const std::vector<std::byte> found = download();
  Contents contents = {.values = Array(view_.dtype, view_.shape), .stray_write = std::nullopt};
  contents.values.gather(&found[origin_], view_.strides);
  std::vector<std::byte> allowed = image_;
  contents.values.scatter(&allowed[origin_], view_.strides);
  if (std::memcmp(found.data(), allowed.data(), found.size()) != 0) {
    contents.stray_write = std::ranges::mismatch(found, allowed).in1 - found.begin() - origin_;
  }
  return contents;
}

bool StoredTensor::is_unchanged() const {
  return std::memcmp(download().data(), image_.data(), image_.size()) == 0;
}

std::vector<std::byte> StoredTensor::download() const {
  std::vector<std::byte> bytes(image_.size());
  copy_bytes(bytes.data(), Device::cpu(), memory_.get(), view_.device, bytes.size());
  return bytes;
}

bool is_poison(const Array& array, Index index) {
  return std::memcmp(array.element(index), &kPoison, size_of(array.dtype)) == 0;
}

}  // namespace normkit::test
