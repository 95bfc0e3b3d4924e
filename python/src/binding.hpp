// What the bindings of the operators and of their gradients share.
#pragma once

#include <cstdint>

#include "call.hpp"

namespace normkit::python {

Activation read_activation(const Argument& activation);
LpNormalizeOptions read_lp_options(const Call& call, nb::handle p, nb::handle axis, nb::handle eps);
LrnOptions read_lrn_options(const Call& call, nb::handle alpha, nb::handle beta, nb::handle bias,
                            nb::handle axis, nb::handle even_window);

/// 0 for an axis that x lacks, so that the core gets to refuse its rank.
inline std::int64_t length_of(const TensorView& x, int axis) {
  return axis < x.shape.size() ? x.shape[axis] : 0;
}

/// Lets None through for every argument, so that the errors for it are ours.
template <class... Handles>
void bind(nb::module_& module, const char* name, nb::object (*function)(Handles...)) {
  module.def(name, function, (static_cast<void>(sizeof(Handles)), nb::arg().none())...);
}

}  // namespace normkit::python
