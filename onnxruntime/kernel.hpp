// What runs a node or a fused group of nodes, and how it gets its tensors from the host.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "api.hpp"
#include "normkit/context.hpp"

namespace normkit::ort {

/// For each of a kernel's inputs or outputs, its index in the host's node, or none if it is
/// omitted.
using Slots = std::vector<std::optional<std::size_t>>;

/// One run of a kernel.
class Invocation {
 public:
  Invocation(OrtKernelContext* host, const Slots& inputs, const Slots& outputs)
      : host_(host), inputs_(inputs), outputs_(outputs) {}

  [[nodiscard]] std::size_t input_count() const { return inputs_.size(); }
  [[nodiscard]] std::size_t output_count() const { return outputs_.size(); }
  [[nodiscard]] std::optional<TensorView> input(std::size_t index) const;
  [[nodiscard]] TensorView required_input(std::size_t index) const;

  /// Has the host allocate an output, unless it is omitted.
  [[nodiscard]] std::optional<MutableTensorView> output(std::size_t index, const Dims& shape) const;
  [[nodiscard]] MutableTensorView required_output(std::size_t index, const Dims& shape) const;

  /// Lends the host's intra-op threads.
  [[nodiscard]] Context context() const;

 private:
  OrtKernelContext* host_;
  const Slots& inputs_;
  const Slots& outputs_;
};

/// Immutable, so that any number of threads can run it at once.
class Kernel {
 public:
  Kernel() = default;
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  virtual ~Kernel() = default;

  virtual void run(const Invocation& invocation) const = 0;
};

/// A kernel in its place in the host's graph.
struct PlacedKernel {
  std::shared_ptr<const Kernel> kernel;
  Slots inputs;
  Slots outputs;

  OrtStatus* run(OrtKernelContext* host) const noexcept {
    return guarded([&] { kernel->run({host, inputs, outputs}); });
  }
};

}  // namespace normkit::ort
