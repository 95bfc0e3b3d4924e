// The runtime keeps float32 images in a layout of its own from one convolution or pool to the next.
// A BatchNormalization on the way stays in it, and absorbs the activation after it. Taking that
// node would add two conversions, which cost more than any kernel could save.
#pragma once

#include <unordered_set>

#include "graph.hpp"

namespace normkit::ort {

class BlockedLayout {
 public:
  /// Must be told of each node that is left to the runtime, in the graph's order.
  void note(const Node& node);

  /// Whether the runtime may run this norm's node in that layout.
  [[nodiscard]] bool keeps(const Node& norm) const;

 private:
  [[nodiscard]] bool holds(const Value& value) const;

  std::unordered_set<const OrtNode*> producers_;
};

}  // namespace normkit::ort
