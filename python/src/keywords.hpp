// `normkit.Operand`, `Rope`, `Quantize` and `Quantized`, each of which stands for several of the
// table's tensors and options.
#pragma once

#include "signature.hpp"

namespace normkit::python {

/// Puts each member of an `Operand`, a `Rope` or a `Quantize` into the slot of its own.
void unpack_keywords(const Operator& op, Values& values);

bool is_quantized(nb::handle value);

/// `results` start with the values, the scales and y, which become one `Quantized`. That is `out`
/// itself if it has all three.
nb::object with_quantized(nb::handle results, nb::handle out);

}  // namespace normkit::python
