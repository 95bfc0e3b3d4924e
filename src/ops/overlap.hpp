// Whether strided tensors share memory, element by element rather than by their bounds.
#pragma once

#include <cstdint>

#include "normkit/tensor.hpp"

namespace normkit {

/// The memory of a tensor that is not empty, and whose size in bytes is known not to overflow.
struct Footprint {
  std::uintptr_t origin;  ///< The address of index 0.
  std::uintptr_t begin;
  std::uintptr_t end;
  std::int64_t element_size;
  const Dims* shape;
  const Dims* strides;
};

/// The exact question is NP-hard, so strides contrived to be difficult get the third answer.
enum class Overlap { no, yes, undecided };

Overlap find_overlap(const Footprint& a, const Footprint& b);

/// Whether two indices of the tensor name one element.
Overlap find_self_overlap(const Footprint& tensor);

/// Whether both have the same element at every index.
bool same_elements(const Footprint& a, const Footprint& b);

}  // namespace normkit
