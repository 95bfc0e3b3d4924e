#include "webgpu/planner/shape.hpp"

#include <algorithm>
#include <numeric>

namespace normkit::webgpu {
namespace {

constexpr Index kMaxBoxElements = Index{1} << 30;

Index count_elements(const Dimensions& dimensions) {
  Index count = 1;
  for (const Dimension& dimension : dimensions) count *= dimension.size;
  return count;
}

Dimensions all_dimensions(const Shape& shape) {
  Dimensions all = shape.kept;
  all.insert(all.end(), shape.reduced.begin(), shape.reduced.end());
  return all;
}

/// Neighbours in one buffer may have to share a binding.
Index share_of_binding(const Shape& shape, const Tensor& tensor, const Capabilities& capabilities) {
  const auto shares = [&](const std::optional<Tensor>& other) {
    return other && other->location.buffer == tensor.location.buffer;
  };
  const bool is_in_place =
      shares(shape.tensors[Role::x]) && shares(shape.tensors[Role::y]) &&
      shape.tensor(Role::x).location.offset == shape.tensor(Role::y).location.offset;
  const Index sharers = std::ranges::count_if(shape.tensors, shares) - (is_in_place ? 1 : 0);
  return (capabilities.max_binding_bytes / sharers) - (2 * capabilities.binding_alignment);
}

}  // namespace

const Tensor& Shape::tensor(Role role) const {
  return tensors[role].value();  // NOLINT(bugprone-unchecked-optional-access): it throws.
}

Index Shape::groups() const { return count_elements(kept); }
Index Shape::length() const { return count_elements(reduced); }

Extent Shape::extent(Role role) const {
  const Tensor& own = tensor(role);
  Extent extent = {own.location.offset - own.earlier_bytes,
                   own.location.offset + own.element_bytes + own.further_bytes};
  for (const Dimensions* list : {&kept, &reduced}) {
    for (const Dimension& dimension : *list) {
      const Index reach =
          std::max<Index>(dimension.size - 1, 0) * dimension.stride[role] * own.element_bytes;
      (reach < 0 ? extent.begin : extent.end) += reach;
    }
  }
  return extent;
}

bool Shape::lies_in_units(Role role, const Dimension& line, Index bytes) const {
  if (!has(role)) return true;
  const Tensor& own = tensor(role);
  Index starts = own.location.offset;
  for (const Dimensions* list : {&kept, &reduced}) {
    for (const Dimension& dimension : *list) {
      if (&dimension != &line) starts |= dimension.stride[role] * own.element_bytes;
    }
  }
  return line.stride[role] == 1 && starts % bytes == 0;
}

bool Shape::is_paired() const {
  return tensor(Role::x).element_bytes == 2 && size_of(y_dtype()) == 2 && kept[0].size % 2 == 0 &&
         lies_in_units(Role::x, kept[0], kWordBytes) && lies_in_units(Role::y, kept[0], kWordBytes);
}

void Shape::copy_role(Role from, Role to) {
  tensors[to] = tensors[from];
  for (Dimensions* list : {&kept, &reduced}) {
    for (Dimension& dimension : *list) dimension.stride[to] = dimension.stride[from];
  }
}

void Shape::drop(Role role) {
  tensors[role].reset();
  for (Dimensions* list : {&kept, &reduced}) {
    for (Dimension& dimension : *list) dimension.stride[role] = 0;
  }
}

void Shape::keep_only(std::initializer_list<Role> roles) {
  for (int i = 0; i < kRoles; ++i) {
    const auto role = static_cast<Role>(i);
    if (std::ranges::find(roles, role) == roles.end()) drop(role);
  }
}

Tensor scratch_tensor(Index offset, DType dtype, Index element_bytes) {
  return {{kScratch, offset, std::numeric_limits<Index>::max()}, dtype, element_bytes};
}

Index halve(Index size) {
  const Index multiple = size > 32768 ? 16384 : size > 16 ? 8 : 1;
  return round_up(ceil_div<Index>(size, 2), multiple);
}

BoxSizes fitting_sizes(const Shape& shape, const Capabilities& capabilities) {
  const Dimensions dimensions = all_dimensions(shape);
  BoxSizes sizes;
  for (const Dimension& dimension : dimensions) sizes.push_back(dimension.size);

  for (int number = 0; number < kRoles; ++number) {
    const auto role = static_cast<Role>(number);
    if (!shape.has(role)) continue;
    const Tensor& tensor = shape.tensor(role);
    const Index share = share_of_binding(shape, tensor, capabilities);
    const Index beyond = std::min(tensor.earlier_bytes + tensor.further_bytes, share / 8 * 7);
    const Index room = (share - beyond) / tensor.element_bytes;
    for (std::vector<Index> reaches(sizes.size());;) {
      for (std::size_t i = 0; i < sizes.size(); ++i)
        reaches[i] = std::max<Index>(sizes[i] - 1, 0) * std::abs(dimensions[i].stride[role]);
      if (std::reduce(reaches.begin(), reaches.end()) < room) break;
      Index& furthest = sizes[std::ranges::max_element(reaches) - reaches.begin()];
      furthest = halve(furthest);
    }
  }
  // No kernel has more workgroups than elements, or than groups if those are empty.
  const Index most =
      std::min(kMaxBoxElements, capabilities.max_workgroups * capabilities.max_workgroups);
  const auto times = [](Index count, Index size) { return count * std::max<Index>(size, 1); };
  while (std::accumulate(sizes.begin(), sizes.end(), Index{1}, times) > most) {
    Index& longest = *std::ranges::max_element(sizes);
    longest = halve(longest);
  }
  return sizes;
}

BoxSizes fitting_sizes_of_whole_groups(const Shape& shape, const Capabilities& capabilities) {
  BoxSizes sizes = fitting_sizes(shape, capabilities);
  for (std::size_t i = 0; i < shape.reduced.size(); ++i)
    sizes[shape.kept.size() + i] = shape.reduced[i].size;
  return sizes;
}

BoxSizes slab_sizes(const Shape& shape, Index groups) {
  BoxSizes sizes;
  for (const Dimension& dimension : shape.kept) {
    Index& size = sizes.emplace_back(dimension.size);
    while (size > std::max<Index>(groups, 1)) size = halve(size);
    groups /= size;
  }
  for (const Dimension& dimension : shape.reduced) sizes.push_back(dimension.size);
  return sizes;
}

std::vector<Box> cut_into_boxes(const Shape& shape, const BoxSizes& sizes) {
  std::vector<Box> boxes = {{shape, std::vector<Index>(sizes.size())}};
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    const auto dimension_in = [&](Box& box) -> Dimension& {
      return axis < shape.kept.size() ? box.shape.kept[axis]
                                      : box.shape.reduced[axis - shape.kept.size()];
    };
    const Dimension whole = dimension_in(boxes[0]);
    if (whole.size == sizes[axis]) continue;
    std::vector<Box> parts;
    for (const Box& box : boxes) {
      for (Index start = 0; start < whole.size; start += sizes[axis]) {
        Box& part = parts.emplace_back(box);
        part.start[axis] = start;
        dimension_in(part).size = std::min(sizes[axis], whole.size - start);
        for (int role = 0; role < kRoles; ++role) {
          if (auto& tensor = part.shape.tensors.at(role))
            tensor->location.offset += start * whole.stride.at(role) * tensor->element_bytes;
        }
      }
    }
    boxes = std::move(parts);
  }
  return boxes;
}

}  // namespace normkit::webgpu
