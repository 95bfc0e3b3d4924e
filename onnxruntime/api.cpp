#include "api.hpp"

#include <array>
#include <atomic>
#include <span>
#include <sstream>

#include "normkit/error.hpp"

namespace normkit::ort {
namespace {

std::atomic<const OrtApi*> host_api = nullptr;
std::atomic<const char*> host_version = "";

}  // namespace

OrtStatus* connect(const OrtApiBase& base) noexcept {
  if (const OrtApi* recent = base.GetApi(kApiVersion)) {
    host_version = base.GetVersionString();
    host_api = recent;
    return nullptr;
  }
  const std::string message = "normkit: ONNX Runtime is " + std::string(base.GetVersionString()) +
                              ", but must be 1.24 or newer";
  return base.GetApi(1)->CreateStatus(ORT_NOT_IMPLEMENTED, message.c_str());
}

bool is_host_before(int minor, int patch) {
  std::array<int, 3> version{};
  char dot = 0;
  std::istringstream(host_version.load()) >> version[0] >> dot >> version[1] >> dot >> version[2];
  return version < std::array{1, minor, patch};
}

const OrtApi& api() { return *host_api.load(std::memory_order_relaxed); }
const OrtEpApi& provider_api() { return *api().GetEpApi(); }

void check(OrtStatus* status) {
  if (status == nullptr) return;
  const Owned<OrtStatus> owned(status, api().ReleaseStatus);
  throw HostError(api().GetErrorCode(status), api().GetErrorMessage(status));
}

bool succeeded(OrtStatus* status) {
  if (status == nullptr) return true;
  api().ReleaseStatus(status);
  return false;
}

OrtStatus* status_of_current_exception() noexcept {
  try {
    throw;
  } catch (const HostError& error) {
    return api().CreateStatus(error.code(), error.what());
  } catch (const Error& error) {
    const bool is_bad_input =
        error.code() == ErrorCode::invalid_type || error.code() == ErrorCode::invalid_value;
    return api().CreateStatus(is_bad_input ? ORT_INVALID_ARGUMENT : ORT_FAIL, error.what());
  } catch (const std::exception& error) {
    return api().CreateStatus(ORT_FAIL, error.what());
  }
}

std::optional<DType> dtype_of(std::int64_t onnx_element_type) {
  switch (onnx_element_type) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16:
      return DType::float16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16:
      return DType::bfloat16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT:
      return DType::float32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE:
      return DType::float64;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32:
      return DType::int32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64:
      return DType::int64;
    default:
      return std::nullopt;
  }
}

TensorView view_of(const OrtValue* tensor) {
  ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  const std::int64_t* lengths = nullptr;
  const auto rank =
      ask<std::size_t>(api().GetTensorElementTypeAndShapeDataReference, tensor, &type, &lengths);
  const std::optional<DType> dtype = dtype_of(type);
  if (!dtype) {
    throw Error(ErrorCode::invalid_type, "normkit: a tensor has ONNX's element type " +
                                             std::to_string(type) + ", but must have a float type");
  }
  return {ask<const void*>(api().GetTensorData, tensor), *dtype, Dims(std::span(lengths, rank))};
}

}  // namespace normkit::ort
