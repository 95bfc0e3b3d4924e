// The nodes that the plug-in runs one by one: ONNX's operators and the runtime's own.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph.hpp"
#include "kernel.hpp"
#include "onnx/runtime_nodes.hpp"

namespace normkit::ort {

using onnx::kLastOpset;

struct Operator {
  const char* domain;
  const char* op_type;
  /// A later opset may change the meaning.
  int last_opset;
};

std::span<const Operator> operators();

/// Whether the node is one of `operators()`.
bool is_known_operator(const Node& node);

/// Throws `Error`, with the reason, if a run of the node might work in the runtime but not here.
void require_runnable(const Node& node);

/// The kernel for a node that is runnable.
PlacedKernel kernel_for(const OrtKernelInfo* node);

}  // namespace normkit::ort
