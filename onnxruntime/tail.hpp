// The nodes after a norm that its kernel can run too: activation(y · scale + shift).
#pragma once

#include "fusion.hpp"
#include "matcher.hpp"
#include "tensors.hpp"

namespace normkit::ort {

struct Tail {
  Value result;
  Value scale = Value();
  Value shift = Value();
  /// Without the operands, which a kernel gets when it runs.
  Ending ending = {};

  [[nodiscard]] bool has_computed_operand() const {
    return (scale && scale.producer()) || (shift && shift.producer());
  }
};

/// The free node of this operator that alone uses `value`, if any.
Node sole_consumer(const Value& value, std::string_view op_type, const IsFree& is_free);

enum class NormKind { over_axes, over_channels, given_statistics };

/// Keeps in `group` those nodes that the norm runs no slower than the runtime would. If there are
/// none, the result is `y`.
Tail match_tail(Matcher& group, const Value& y, NormKind kind, const IsFree& is_free);

}  // namespace normkit::ort
