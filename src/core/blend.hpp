// Elementwise arithmetic between float types, for the steps that some operators have beside their
// normalization.
#pragma once

#include <string_view>

#include "normkit/context.hpp"
#include "normkit/tensor.hpp"

namespace normkit {

struct BlendTerm {
  const TensorView* tensor = nullptr;  ///< Null for a term that is left out.
  double factor = 1;
};

/// out = a + b, each times its factor, computed in float64 and rounded to out's type. The tensors
/// have one shape, any float types and any strides, and `out` may be exactly `a` or `b`. Errors are
/// in the name of `operation`. It needs no scratch memory.
void blend(std::string_view operation, const BlendTerm& a, const BlendTerm& b,
           const MutableTensorView& out, const Context& context);

}  // namespace normkit
