// The few functions of CUDA's driver that its runtime lacks. They concern contexts.
#pragma once

#include <cuda.h>

#include <string_view>

namespace normkit::cuda {

struct Driver {
  decltype(&cuCtxGetCurrent) get_current_context;
  decltype(&cuCtxSetCurrent) set_current_context;
  CUresult (*get_current_device)(CUdevice*);
  decltype(&cuCtxGetId) get_context_id;
  decltype(&cuStreamGetCtx) get_stream_context;
  decltype(&cuDevicePrimaryCtxRetain) retain_primary_context;
  decltype(&cuDevicePrimaryCtxGetState) get_primary_context_state;
};

/// They come through the runtime, so that nothing links to the driver.
const Driver& driver(std::string_view operation);

/// How many of the device's multiprocessors the current context has. A green context has only some,
/// and a cooperative launch that needs more is not always refused: it may wait for ever.
int multiprocessors_of_context(std::string_view operation, int of_device);

}  // namespace normkit::cuda
