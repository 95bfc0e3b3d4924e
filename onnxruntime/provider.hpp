// One session's execution provider: chooses the nodes, and gives the host their kernels.
#pragma once

#include <map>
#include <string>

#include "api.hpp"
#include "fusion.hpp"

namespace normkit::ort {

/// The kernels for single nodes. Unlike fused groups, they add nothing to a session's loading time.
Owned<OrtKernelRegistry> make_kernel_registry();

class Provider : public OrtEp {
 public:
  /// The registry and the logger outlive it.
  Provider(const OrtKernelRegistry* registry, const OrtSessionOptions* options,
           const OrtLogger* logger);

 private:
  void choose_nodes(const OrtGraph* graph, OrtEpGraphSupportInfo* choice);
  void log_left(const Node& node, const char* reason) const;
  [[nodiscard]] OrtNodeComputeInfo* compile(const Node& fused);

  const OrtKernelRegistry* registry_;
  const OrtLogger* logger_;
  bool fuses_;
  /// By the name of their result. The host compiles a graph's groups before it shows the next
  /// graph.
  std::map<std::string, FusedKernel> chosen_;
};

}  // namespace normkit::ort
