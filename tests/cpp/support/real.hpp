// The oracles' arithmetic. They call its functions without `std::`, so as to find Boost's too.
#pragma once

#include <cmath>
#include <limits>

#ifdef NORMKIT_BOOST_ORACLE
#include <boost/multiprecision/cpp_bin_float.hpp>
#endif

namespace normkit::test {

#ifdef NORMKIT_BOOST_ORACLE
/// x87's extended format, in software.
using Real = boost::multiprecision::cpp_bin_float_double_extended;

/// Boost's own rounds the product.
inline Real fma(const Real& a, const Real& b, const Real& c) {
  using Wide = boost::multiprecision::cpp_bin_float_oct;
  return static_cast<Real>(Wide(a) * Wide(b) + Wide(c));
}
#else
/// x87's extended format, or IEEE quadruple precision as on AArch64 Linux.
using Real = long double;
using std::fma;
#endif

static_assert(std::numeric_limits<Real>::digits >= 64 &&
                  std::numeric_limits<Real>::max_exponent >= 4096,
              "judging float64 takes more digits than it has, and room for its squares");

using std::abs, std::acos, std::erfc, std::exp, std::pow, std::sqrt, std::tanh;
using std::isfinite, std::isinf, std::isnan;

}  // namespace normkit::test
