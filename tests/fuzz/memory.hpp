// The tensors of one call, in heap blocks that fit them exactly, so that ASan sees a stray access.
#pragma once

#include <cstddef>
#include <deque>
#include <vector>

#include "choices.hpp"
#include "normkit/tensor.hpp"

namespace normkit::fuzz {

struct Tensor {
  MutableTensorView view;
  bool is_output = false;
  /// Otherwise it is too large to allocate, and only its first element has memory.
  bool is_backed = true;
};

class Memory {
 public:
  explicit Memory(Choices& choose) : choose_(choose) {}

  /// Gives `view` an address: in a block of its own, or within that of an earlier tensor.
  Tensor place(MutableTensorView view, bool is_output);

  /// Zeros that last as long as this does, and that the library may change.
  [[nodiscard]] void* allocate(std::size_t bytes);

  [[nodiscard]] const std::vector<Tensor>& tensors() const { return tensors_; }

  void require_unchanged() const;
  void require_only_outputs_changed() const;
  /// Marks every byte, as an independent check on the library's arithmetic.
  void require_outputs_apart() const;

 private:
  using Bytes = std::vector<unsigned char>;

  struct Block {
    Bytes bytes;
    Bytes original;
    std::vector<Tensor> tensors = {};
  };

  Block& new_block(std::size_t size);
  /// For each byte of the block, how many elements of the tensor cover it.
  static std::vector<int> coverage(const Block& block, const Tensor& tensor);

  Choices& choose_;
  std::deque<Block> blocks_;
  std::deque<Bytes> others_;
  std::vector<Tensor> tensors_;
};

bool is_empty(const Dims& shape);

}  // namespace normkit::fuzz
