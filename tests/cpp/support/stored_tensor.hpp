#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "normkit/tensor.hpp"
#include "support/array.hpp"
#include "support/layout.hpp"

namespace normkit::test {

/// A tensor in a device's memory. Every byte that no value was given for, round it, in its padding
/// or in an output, holds a pattern that is NaN in every float type: a stray read spoils the result
/// and a stray write is seen.
class StoredTensor {
 public:
  StoredTensor(DType dtype, const Dims& shape, const Layout& layout, Device device,
               const Array* values = nullptr);

  [[nodiscard]] const MutableTensorView& view() const { return view_; }

  struct Contents {
    Array values;
    /// The first changed byte that belongs to no element, counted from the element at index 0.
    std::optional<Index> stray_write;
  };
  [[nodiscard]] Contents read() const;
  [[nodiscard]] bool is_unchanged() const;

 private:
  [[nodiscard]] std::vector<std::byte> download() const;

  std::vector<std::byte> image_;
  Index origin_ = 0;
  std::shared_ptr<std::byte> memory_;
  MutableTensorView view_;
};

bool is_poison(const Array& array, Index index);

}  // namespace normkit::test
