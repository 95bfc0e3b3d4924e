// What `normkit.torch` needs to know about PyTorch's tensors and its state.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "argument.hpp"

namespace normkit::python {

/// What a call has to go through, from the cheapest on.
enum class TorchRoute : std::uint8_t {
  direct,
  autograd,    ///< It needs a gradient.
  dispatcher,  ///< Something traces, transforms or intercepts it.
};

/// Arguments that are no tensors are passed over.
TorchRoute torch_route(std::span<const nb::handle> arguments);

bool is_torch_tensor(nb::handle value);

/// Whether it is a tensor with no strided memory, such as a meta, sparse or empty one.
bool lacks_torch_memory(nb::handle value);

/// Whether it is an ordinary tensor whose storage holds all of its elements.
bool is_plainly_stored(nb::handle value);

/// Whether all but those that are None are such tensors, of float types and on one device.
bool are_plain_floats(nb::handle first, const nb::args& others);

/// The addresses between which a tensor's elements lie.
struct Extent {
  std::uintptr_t begin;
  std::uintptr_t end;
  /// Whether an axis repeats one element.
  bool is_expanded;

  [[nodiscard]] bool meets(const Extent& other) const {
    return begin < other.end && other.begin < end;
  }
};

/// Only an ordinary tensor with memory has one.
std::optional<Extent> torch_extent(nb::handle value);

}  // namespace normkit::python
