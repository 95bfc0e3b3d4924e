#include "support/array.hpp"

#include <algorithm>
#include <cstring>

namespace normkit::test {
namespace {

/// Calls `copy(dense offset, strided offset, bytes)` for each contiguous run of elements.
template <class Copy>
void for_each_run(const Array& array, const Dims& strides, Copy copy) {
  if (array.bytes.empty()) return;
  const auto item = static_cast<Index>(size_of(array.dtype));
  Dims outer = array.shape;
  Index run = 1;
  for (int axis = outer.size() - 1; axis >= 0 && strides[axis] == run; --axis) {
    run *= outer[axis];
    outer[axis] = 1;
  }
  Index dense = 0;
  for (const Index offset : offsets(outer, strides)) {
    copy(dense, offset * item, run * item);
    dense += run * item;
  }
}

}  // namespace

Array::Array(DType type, const Dims& sizes, const std::vector<double>& values)
    : dtype(type), shape(sizes), bytes(element_count(sizes) * size_of(type)) {
  const Index given = std::min<Index>(std::ssize(values), size());
  for (Index i = 0; i < given; ++i) set(i, values[i]);
  for (std::size_t done = given * size_of(type); done > 0 && done < bytes.size(); done *= 2) {
    std::memcpy(&bytes[done], bytes.data(), std::min(done, bytes.size() - done));
  }
}

void Array::scatter(std::byte* origin, const Dims& strides) const {
  for_each_run(*this, strides, [&](Index dense, Index strided, Index length) {
    std::memcpy(origin + strided, &bytes[dense], length);
  });
}

void Array::gather(const std::byte* origin, const Dims& strides) {
  for_each_run(*this, strides, [&](Index dense, Index strided, Index length) {
    std::memcpy(&bytes[dense], origin + strided, length);
  });
}

Array Array::slice(Index first, Index count) const {
  Dims sizes = shape;
  sizes[0] = count;
  Array result(dtype, sizes);
  const Dims strides = row_major(shape);
  if (count > 0) result.gather(element(first * strides[0]), strides);
  return result;
}

Array Array::tile(int axis, Index times) const {
  Dims sizes = shape;
  sizes[axis] *= times;
  Array result(dtype, sizes);
  const Index block = row_major(shape)[axis] * shape[axis];
  for (Index i = 0; i < result.size(); ++i) {
    result.set(i, (*this)[i / (block * times) * block + i % block]);
  }
  return result;
}

}  // namespace normkit::test
