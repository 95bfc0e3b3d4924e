// The backward operators. Their calls name the tensor that was normalized x, even if it is a sum.
#pragma once

#include <vector>

#include "support/operator.hpp"

namespace normkit::test {

extern const Operator kLpNormalizeBackward;
extern const Operator kLayerNormBackward;
extern const Operator kRmsNormBackward;
extern const Operator kAddLayerNormBackward;
extern const Operator kAddRmsNormBackward;
extern const Operator kNormalizeBackward;
extern const Operator kLrnBackward;
extern const Operator kGroupNormBackward;
extern const Operator kInstanceNormBackward;
extern const Operator kBatchNormBackward;

inline std::vector<const Operator*> backward_operators() {
  return {&kLpNormalizeBackward,  &kLayerNormBackward, &kRmsNormBackward, &kAddLayerNormBackward,
          &kAddRmsNormBackward,   &kNormalizeBackward, &kLrnBackward,     &kGroupNormBackward,
          &kInstanceNormBackward, &kBatchNormBackward};
}

/// Between them they meet every schedule, for the tests that are too slow for all.
inline std::vector<const Operator*> typical_backward_operators() {
  return {&kLayerNormBackward, &kGroupNormBackward};
}

}  // namespace normkit::test
