#include "cuda/driver.hpp"

#include "core/fail.hpp"
#include "cuda/device.hpp"

namespace normkit::cuda {
namespace {

template <class Function>
void find(const char* name, Function& function, std::string_view operation) {
  void* address = nullptr;
#if CUDART_VERSION >= 12050
  constexpr unsigned kSignaturesOf = 12000;
  check(cudaGetDriverEntryPointByVersion(name, &address, kSignaturesOf, cudaEnableDefault),
        operation);
#else
  check(cudaGetDriverEntryPoint(name, &address, cudaEnableDefault), operation);
#endif
  if (address == nullptr) fail(ErrorCode::unavailable, operation, "the NVIDIA driver lacks ", name);
  function = reinterpret_cast<Function>(address);
}

}  // namespace

const Driver& driver(std::string_view operation) {
  static const Driver functions = [&] {
    Driver found{};
    find("cuCtxGetCurrent", found.get_current_context, operation);
    find("cuCtxSetCurrent", found.set_current_context, operation);
    find("cuCtxGetDevice", found.get_current_device, operation);
    find("cuCtxGetId", found.get_context_id, operation);
    find("cuStreamGetCtx", found.get_stream_context, operation);
    find("cuDevicePrimaryCtxRetain", found.retain_primary_context, operation);
    find("cuDevicePrimaryCtxGetState", found.get_primary_context_state, operation);
    return found;
  }();
  return functions;
}

int multiprocessors_of_context([[maybe_unused]] std::string_view operation, int of_device) {
#if CUDART_VERSION >= 12050
  // A driver that lacks the function has no green contexts either.
  constexpr unsigned kFirstWithGreenContexts = 12040;
  void* address = nullptr;
  if (cudaGetDriverEntryPointByVersion("cuCtxGetDevResource", &address, kFirstWithGreenContexts,
                                       cudaEnableDefault) != cudaSuccess)
    cudaGetLastError();
  const auto get_resource = reinterpret_cast<decltype(&cuCtxGetDevResource)>(address);
  CUcontext context = nullptr;
  CUdevResource resource{};
  if (get_resource != nullptr && driver(operation).get_current_context(&context) == CUDA_SUCCESS &&
      get_resource(context, &resource, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS)
    return static_cast<int>(resource.sm.smCount);
#endif
  return of_device;
}

}  // namespace normkit::cuda
