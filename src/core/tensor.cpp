#include "normkit/tensor.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "core/fail.hpp"

namespace normkit {
namespace {

// Wraps round for an impossible shape, which the operators then refuse.
std::int64_t stride_beyond(std::int64_t stride, std::int64_t size) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(stride) *
                                   static_cast<std::uint64_t>(std::max<std::int64_t>(size, 1)));
}

std::uint64_t magnitude(std::int64_t value) {
  const auto bits = static_cast<std::uint64_t>(value);
  return value < 0 ? 0 - bits : bits;
}

}  // namespace

void Dims::refuse_rank(std::size_t rank, std::string_view operation, std::string_view argument) {
  fail(ErrorCode::invalid_value, operation, argument, " has ", rank,
       " axes, but rank is limited to ", kMaxRank);
}

Dims row_major_strides(const Dims& shape) {
  Dims strides = shape;
  std::int64_t stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride = stride_beyond(stride, shape[axis]);
  }
  return strides;
}

Dims dense_strides_like(const TensorView& x) {
  const int rank = x.shape.size();
  if (x.strides.size() != rank) return row_major_strides(x.shape);

  // Axes whose stride says nothing about order stay where they are; the others are sorted.
  const auto has_order = [&](int axis) { return x.shape[axis] > 1 && x.strides[axis] != 0; };
  std::array<int, kMaxRank> sorted{};
  int count = 0;
  for (int axis = rank - 1; axis >= 0; --axis) {
    if (!has_order(axis)) continue;
    int at = count++;
    for (; at > 0 && magnitude(x.strides[axis]) < magnitude(x.strides[sorted[at - 1]]); --at) {
      sorted[at] = sorted[at - 1];
    }
    sorted[at] = axis;
  }

  Dims strides = x.shape;
  std::int64_t stride = 1;
  int next = 0;
  for (int place = rank - 1; place >= 0; --place) {
    const int axis = has_order(place) ? sorted[next++] : place;
    strides[axis] = stride;
    stride = stride_beyond(stride, x.shape[axis]);
  }
  return strides;
}

std::string to_string(DType dtype) {
  const std::string_view name = info_of(dtype).name;
  return name.empty() ? join("unknown (", static_cast<int>(dtype), ")") : std::string(name);
}

std::string to_string(Device device) {
  if (device.kind == DeviceKind::cuda) return join("cuda:", device.index);
  if (device.kind == DeviceKind::webgpu)
    return device.index == 0 ? "webgpu" : join("webgpu:", device.index);
  if (device.kind != DeviceKind::cpu) return join("unknown (", static_cast<int>(device.kind), ")");
  return device.index == 0 ? "cpu" : join("cpu:", device.index);
}

std::string to_string(const Dims& dims) {
  std::string text = "(";
  for (int i = 0; i < dims.size(); ++i) text += join(i == 0 ? "" : ", ", dims[i]);
  return text + (dims.size() == 1 ? ",)" : ")");
}

std::string to_string(double value) {
  std::array<char, 32> text{};
  for (int digits = 6; digits <= 17; ++digits) {
    (void)std::snprintf(text.data(), text.size(), "%.*g", digits, value);
    if (std::strtod(text.data(), nullptr) == value) break;
  }
  return text.data();
}

}  // namespace normkit
