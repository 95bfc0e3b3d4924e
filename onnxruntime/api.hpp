// The host's C API. Its C++ wrappers are avoided, since newer ones call what older hosts lack.
#pragma once

#include <onnxruntime_c_api.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include "normkit/tensor.hpp"

namespace normkit::ort {

/// That of ONNX Runtime 1.24, whatever the headers' is.
inline constexpr std::uint32_t kApiVersion = 24;
inline constexpr const char* kProviderName = "NormkitExecutionProvider";

/// Makes `api()` the host's, or returns an error if the host is too old.
OrtStatus* connect(const OrtApiBase& base) noexcept;

/// Whether the host is older than this release of ONNX Runtime 1.
bool is_host_before(int minor, int patch);

const OrtApi& api();
const OrtEpApi& provider_api();

/// An error of the host, on its way back there.
class HostError : public std::runtime_error {
 public:
  HostError(OrtErrorCode code, const char* message) : std::runtime_error(message), code_(code) {}
  [[nodiscard]] OrtErrorCode code() const { return code_; }

 private:
  OrtErrorCode code_;
};

/// Releases a status, and throws `HostError` if it is a failure.
void check(OrtStatus* status);
/// Releases a status.
bool succeeded(OrtStatus* status);

/// What a function of the host stores through its last argument.
template <class Result, class Function, class... Arguments>
Result ask(Function function, Arguments... arguments) {
  Result result{};
  check(function(arguments..., &result));
  return result;
}

/// A string from a function whose last arguments are a buffer and its size.
template <class Function, class... Arguments>
std::string ask_text(Function function, Arguments... arguments) {
  auto size = ask<std::size_t>(function, arguments..., nullptr);
  std::string text(size, '\0');
  check(function(arguments..., text.data(), &size));
  text.pop_back();
  return text;
}

template <class Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

OrtStatus* status_of_current_exception() noexcept;

/// Runs the body of a function that the host calls, which no exception may leave.
template <class Body>
OrtStatus* guarded(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return status_of_current_exception();
  }
}

/// None for a type that normkit lacks.
std::optional<DType> dtype_of(std::int64_t onnx_element_type);

/// Throws `Error` if normkit lacks the tensor's type or rank.
TensorView view_of(const OrtValue* tensor);

}  // namespace normkit::ort
