#pragma once

#include "core/call.hpp"
#include "core/problem.hpp"
#include "normkit/operators.hpp"

namespace normkit {

/// Checks LRN's options for an x of this shape, and returns the mask of its channel axis.
std::uint32_t set_lrn_window(const Call& call, const Dims& shape, std::int64_t size,
                             const LrnOptions& options, LrnWindow& window);

}  // namespace normkit
