#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "normkit/error.hpp"
#include "support/placed_call.hpp"

namespace normkit::test {

/// Whether `action` throws an `Error` with this code, whose message has each of `words`.
testing::AssertionResult throws(const std::function<void()>& action, ErrorCode code,
                                const std::vector<std::string>& words);

/// The same of a call, whose message must name its operator, and which must write nothing.
testing::AssertionResult is_refused(const PlacedCall& placed, ErrorCode code,
                                    std::vector<std::string> words, const Context& context = {});

}  // namespace normkit::test
