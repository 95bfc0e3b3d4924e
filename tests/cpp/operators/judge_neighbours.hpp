#pragma once

#include "support/judge.hpp"

namespace normkit::test {

/// As `is_accurate`, for a forward call with any neighbours but `quantize`.
testing::AssertionResult is_accurate_with_neighbours(Call call, Results results,
                                                     const Backend& backend);

/// Whether the values and scales of a call with `quantize` have the bits of quantizing `y`.
testing::AssertionResult is_quantized_from(const Array& y, const Call& call,
                                           const Results& results);

}  // namespace normkit::test
