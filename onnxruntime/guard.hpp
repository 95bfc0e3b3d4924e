// Keeps the runtime's own fusions from graphs whose meaning they would change.
//
// Those fusions go by operators, and read few of the attributes and constants. They need all their
// nodes on one provider, so the plug-in stops one by running a Mul or an Add of the pattern itself.
#pragma once

#include <array>

#include "fusion.hpp"
#include "graph.hpp"
#include "kernel.hpp"

namespace normkit::ort {

inline constexpr std::array kGuardOperators = {"Add", "Mul"};

/// Whether the node is a Mul with which the runtime would complete a LayerNormalization or a
/// SimplifiedLayerNormalization, and that might not compute what the nodes do.
bool completes_false_norm(const Node& node, const IsFree& is_free);

/// The Add that the runtime might join to a norm's node as a Skip form, whatever its axis, if any.
Node addition_before(const Node& norm);

/// The kernel for one of `kGuardOperators`.
class Arithmetic final : public Kernel {
 public:
  explicit Arithmetic(bool multiplies) : multiplies_(multiplies) {}

  void run(const Invocation& invocation) const override;

 private:
  bool multiplies_;
};

}  // namespace normkit::ort
