// The back end of every call from TypeScript. It runs nothing, but writes down what is to be run.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "arena.hpp"
#include "recording.hpp"
#include "webgpu/planner/plan.hpp"
#include "words.hpp"

namespace normkit::js {

/// What one call leaves to do.
struct Work {
  /// WebGPU's dispatches or WebGL's problems.
  Writer steps;
  std::unique_ptr<Recording> recording;  ///< For WebAssembly.
  Index scratch_bytes = 0;
  std::string uniforms;
  std::vector<float> upload;
};

/// An instance of the module serves one device, and one call at a time.
struct State {
  webgpu::Capabilities capabilities;
  std::map<webgpu::Program, int> programs;  ///< Each with its number.
  Arena arena;
  Work work;
};

State& state();

/// Plans the probe, whose result is at `result`.
void add_probe(const void* result);

/// The WGSL of a program that a plan has named.
std::string source_of(int program);

}  // namespace normkit::js
