// The whole C++ interface.
#pragma once

#include "normkit/backward.hpp"   // IWYU pragma: export
#include "normkit/context.hpp"    // IWYU pragma: export
#include "normkit/error.hpp"      // IWYU pragma: export
#include "normkit/explain.hpp"    // IWYU pragma: export
#include "normkit/memory.hpp"     // IWYU pragma: export
#include "normkit/onnx.hpp"       // IWYU pragma: export
#include "normkit/operators.hpp"  // IWYU pragma: export
#include "normkit/runtime.hpp"    // IWYU pragma: export
#include "normkit/tensor.hpp"     // IWYU pragma: export
#include "normkit/webgpu.hpp"     // IWYU pragma: export
