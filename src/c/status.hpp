// Where exceptions end and status codes begin.
#pragma once

#include "normkit/normkit.h"

namespace normkit::c {

/// Keeps the message of the exception being handled for `normkit_last_error`.
normkit_status status_of_current_exception(const char* operation) noexcept;

}  // namespace normkit::c
