#include "c/status.hpp"

#include <array>
#include <cstdio>
#include <exception>
#include <new>

#include "normkit/error.hpp"

namespace normkit::c {
namespace {

static_assert(NORMKIT_INVALID_TYPE == static_cast<int>(ErrorCode::invalid_type) &&
              NORMKIT_INVALID_VALUE == static_cast<int>(ErrorCode::invalid_value) &&
              NORMKIT_OUT_OF_MEMORY == static_cast<int>(ErrorCode::out_of_memory) &&
              NORMKIT_UNAVAILABLE == static_cast<int>(ErrorCode::unavailable) &&
              NORMKIT_DEVICE_FAILURE == static_cast<int>(ErrorCode::device_failure));

// Not a string: recording that memory ran out must not allocate, and a thread-local destructor
// would keep the library from being unloaded.
thread_local std::array<char, 1024> last_error = {};

void record(const char* operation, const char* message) {
  (void)std::snprintf(last_error.data(), last_error.size(), "%s: %s", operation, message);
}

}  // namespace

normkit_status status_of_current_exception(const char* operation) noexcept {
  try {
    throw;
  } catch (const Error& error) {
    (void)std::snprintf(last_error.data(), last_error.size(), "%s", error.what());
    return static_cast<normkit_status>(error.code());
  } catch (const std::bad_alloc&) {
    record(operation, "host memory ran out");
    return NORMKIT_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    record(operation, error.what());
  } catch (...) {
    record(operation, "an exception of unknown type was thrown");
  }
  return NORMKIT_UNEXPECTED;
}

}  // namespace normkit::c

const char* normkit_last_error() { return normkit::c::last_error.data(); }
