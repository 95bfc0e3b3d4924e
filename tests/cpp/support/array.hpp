#pragma once

#include <cstddef>
#include <vector>

#include "support/indexing.hpp"
#include "support/number.hpp"

namespace normkit::test {

/// A tensor's values, dense and row-major on the host, wherever the tensor itself lies.
struct Array {
  DType dtype = DType::float32;
  Dims shape;
  std::vector<std::byte> bytes;

  Array() = default;
  /// `values` are repeated until the array is full; with none it holds zeros.
  Array(DType type, const Dims& sizes, const std::vector<double>& values = {});

  [[nodiscard]] Index size() const { return static_cast<Index>(bytes.size() / size_of(dtype)); }
  [[nodiscard]] const std::byte* element(Index i) const { return &bytes[i * size_of(dtype)]; }
  [[nodiscard]] double operator[](Index i) const { return load(dtype, element(i)); }
  void set(Index i, double value) { store(dtype, &bytes[i * size_of(dtype)], value); }

  /// Copy to and from a strided tensor whose element at index 0 is at `origin`.
  void scatter(std::byte* origin, const Dims& strides) const;
  void gather(const std::byte* origin, const Dims& strides);

  /// `count` entries of axis 0, from `first`.
  [[nodiscard]] Array slice(Index first, Index count) const;
  /// Repeats the whole of an axis, as NumPy's `tile` does.
  [[nodiscard]] Array tile(int axis, Index times) const;
};

}  // namespace normkit::test
