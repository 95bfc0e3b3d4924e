// What `normkit.torch` needs to know about PyTorch's tensors and its state.
#pragma once

#include <cstdint>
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

}  // namespace normkit::python
