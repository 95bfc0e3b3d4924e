// Random values of the kinds that break careless kernels.
#pragma once

#include "support/array.hpp"
#include "support/random.hpp"

namespace normkit::test {

/// Each group over `axes` draws its own kind of values. In some arrays all groups are ordinary, so
/// that a kernel's fast path is judged without the help of its careful one.
Array random_groups(DType dtype, const Dims& shape, const Dims& axes, Random& random);

/// Ordinary values, in every group.
Array random_normal(DType dtype, const Dims& shape, Random& random);

/// A weight or a bias: usually ordinary, sometimes of any magnitude or zero.
Array random_parameter(DType dtype, const Dims& shape, Random& random);

/// A positive number with any exponent that the type has, subnormal ones included.
double random_magnitude(DType dtype, Random& random);

}  // namespace normkit::test
