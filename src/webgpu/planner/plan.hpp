// What the planner makes of a problem: plain data, which an executor only replays.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "core/fused.hpp"
#include "webgpu/planner/capabilities.hpp"
#include "webgpu/planner/program.hpp"
#include "webgpu/planner/uniforms.hpp"

namespace normkit::webgpu {

inline constexpr Index kWordBytes = 4;
inline constexpr Index kQuadBytes = 16;

/// From one dispatch's uniforms to the next, in a buffer that holds those of a plan.
inline constexpr Index kUniformsPitch = round_up<Index>(sizeof(Uniforms), 256);

/// The caller's buffers are numbered from 0, and these are the executor's own.
enum OwnBuffer : std::int8_t {
  kScratch = -1,
  kUpload = -2,
  /// Bound in place of absent operands, so that one pipeline serves with and without them.
  kSpareInput = -3,
  kSpareOutput = -4,
};
inline constexpr Index kSpareBytes = 4096;

struct Location {
  int buffer;
  Index offset;  ///< In bytes.
  Index buffer_bytes;
};

struct Binding {
  int buffer;
  Index offset;
  Index bytes;
};

/// How an explanation shows a dispatch.
struct Label {
  std::string_view kernel;
  std::string_view phase;
  int passes = 1;
  bool is_slow = false;

  bool operator==(const Label&) const = default;
};

struct Dispatch {
  Label label;
  Program program;
  Uniforms uniforms;              ///< Binding 0.
  std::vector<Binding> bindings;  ///< From binding 1, one for each of the program's slots.
  std::array<std::uint32_t, 2> workgroups;
};

struct Schedule {
  std::vector<Dispatch> dispatches;
  Index workspace_bytes = 0;  ///< Of kScratch.
  std::vector<float> upload;  ///< The contents of kUpload.
};

struct Target {
  std::string_view operation;
  Capabilities capabilities;
  std::function<Location(const void* data)> locate;
  bool is_only_explained = false;  ///< So tensors on the host may have no memory.
};

/// Every tensor lies within the whole words of its buffer.
Schedule plan(const Problem& problem, const Target& target);
Schedule plan(const Fused& problem, const Target& target);
Schedule plan(const MergeProblem& problem, const Target& target);
Schedule plan(const ElementwiseProblem& problem, const Target& target);
Schedule plan(const LrnProblem& problem, const Target& target);

/// Tries the optional `Capabilities`.
Schedule plan_probe(const void* result, const Target& target);

}  // namespace normkit::webgpu
