// Finds the groups of nodes that run as one kernel.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph.hpp"
#include "kernel.hpp"

namespace normkit::ort {

/// What remains of a group once the host has made it one node.
struct FusedKernel {
  std::shared_ptr<const Kernel> kernel;
  /// The names of the values, in the kernel's order. An omitted one is empty.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;

  [[nodiscard]] PlacedKernel placed_in(const Node& fused) const;
};

struct Fusion {
  std::vector<Node> nodes;
  FusedKernel fused;
};

/// Whether a node may still be taken.
using IsFree = std::function<bool(const Node&)>;

/// The group round a node: a norm's own node with its neighbours, or the Div or Mul that completes
/// a written-out norm. A norm's own node must have passed `require_runnable`.
std::optional<Fusion> find_fusion(const Node& node, const IsFree& is_free);

}  // namespace normkit::ort
