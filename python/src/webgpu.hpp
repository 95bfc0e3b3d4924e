// `normkit.webgpu.Recording`, and the rest of that module's native side.
#pragma once

#include <memory>
#include <mutex>

#include "argument.hpp"

namespace normkit::python {

/// A `Recording` from the start of its `with` block to the end.
struct OpenRecording {
  /// Calls run without the GIL, so another thread could end the block during one.
  std::mutex mutex;
  webgpu::Recording commands{Device::webgpu()};
};

/// The recording behind the `stream=` of a call on `first`, which is on WebGPU.
std::shared_ptr<OpenRecording> read_recording(const Argument& stream, const char* first);

bool is_recording(nb::handle value);

void bind_webgpu(nb::module_& module);

}  // namespace normkit::python
