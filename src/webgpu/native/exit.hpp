// For the Python module, which may have been loaded on another thread than the one that exits.
#pragma once

#include "normkit/export.h"

namespace normkit {

/// Waits for other threads' calls into any GPU driver, and refuses their later ones.
NORMKIT_API void close_drivers();

}  // namespace normkit
