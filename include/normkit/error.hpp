#pragma once

#include <stdexcept>
#include <string>

#include "normkit/export.h"

namespace normkit {

enum class ErrorCode {
  invalid_type = 1,    ///< An argument has the wrong dtype.
  invalid_value = 2,   ///< A wrong value, shape or layout, or tensors on different devices.
  out_of_memory = 3,   ///< Host or device memory ran out.
  unavailable = 4,     ///< This build or this machine lacks the back end.
  device_failure = 5,  ///< The device or its driver reported an error.
};

/// What every normkit function throws. Bad input is found before any output is written.
class NORMKIT_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace normkit
