#include "support/samples.hpp"

#include <algorithm>
#include <cmath>
#include <span>

namespace normkit::test {
namespace {

using Values = std::span<double>;
using Kind = void (*)(Values values, DType dtype, Random& random);

double with_exponent(int low, int high, Random& random) {
  const int exponent = random.small(low, high);
  return std::ldexp(1 + random.uniform(), exponent);
}

double& any_of(Values values, Random& random) {
  const Index last = std::ssize(values) - 1;
  return values[random.pick<Index>({0, last, random.between(0, last)})];
}

void fill_normal(Values values, double mean, double spread, Random& random) {
  for (double& value : values) value = mean + spread * random.normal();
}

void ordinary(Values values, DType /*dtype*/, Random& random) {
  const double spread = with_exponent(-4, 4, random);
  fill_normal(values, spread * random.pick({0.0, 0.0, 0.5, -3.0}), spread, random);
}

void large_mean(Values values, DType dtype, Random& random) {
  const double ratio = with_exponent(3, format_of(dtype).digits, random);
  const double mean = random.chance(0.7) ? ratio : random_magnitude(dtype, random);
  fill_normal(values, mean * random.sign(), mean / ratio, random);
}

void any_scale(Values values, DType dtype, Random& random) {
  fill_normal(values, 0, random_magnitude(dtype, random), random);
}

void squares_near_the_limits(Values values, DType dtype, Random& random) {
  const Format& format = format_of(dtype);
  const int middle = random.pick({format.min_exponent, format.max_exponent}) / 2;
  fill_normal(values, 0, with_exponent(middle - 14, middle + 6, random), random);
}

void near_largest(Values values, DType dtype, Random& random) {
  const double negative_share = random.pick({0.0, 0.02, 0.5, 1.0});
  const double spread = random.pick({0.0, 0.001, 0.5});
  for (double& value : values) {
    value = format_of(dtype).largest() * (1 - spread * random.uniform());
    if (random.chance(negative_share)) value = -value;
  }
}

void tiny(Values values, DType dtype, Random& random) {
  const Format& format = format_of(dtype);
  const int lowest = format.min_exponent - format.digits + 1;
  fill_normal(values, 0, with_exponent(lowest, format.min_exponent + 6, random), random);
}

void constant(Values values, DType dtype, Random& random) {
  const double magnitude =
      random.chance(0.6) ? with_exponent(-4, 14, random) : random_magnitude(dtype, random);
  std::ranges::fill(values, nearest_finite(dtype, magnitude * random.sign()));
}

void zero(Values values, DType /*dtype*/, Random& random) {
  std::ranges::fill(values, 0.0 * random.sign());
}

void one_value_an_ulp_off(Values values, DType dtype, Random& random) {
  constant(values, dtype, random);
  double& value = any_of(values, random);
  value += random.sign() * format_of(dtype).ulp(value);
}

/// The small values, or their squares, are near half an ulp of a sum that holds the outlier, so a
/// long chain of additions rounds the same way at every step.
void one_outlier(Values values, DType dtype, Random& random) {
  const int digits = format_of(arithmetic_dtype(dtype)).digits;
  const int gap = random.pick({digits / 2, digits, random.small(4, digits)});
  const double outlier = with_exponent(8, 13, random);
  const double small = outlier * with_exponent(-gap - 1, -gap, random);
  fill_normal(values, small, small * random.pick({0.0, 0.0, 0.1}), random);
  any_of(values, random) = outlier;
}

/// The mean is near the spread, where one uncentred pass cancels most, and with so few distinct
/// values its roundings don't average out.
void few_values_off_centre(Values values, DType /*dtype*/, Random& random) {
  const double high = with_exponent(-3, 8, random);
  const double low = high * with_exponent(-14, -3, random) * random.sign();
  const Index period = random.pick({2, 3, 4, 5, 8, 16});
  const Index highs = random.between(std::max<Index>(period / 4, 1), (period + 1) / 2);
  for (Index i = 0; i < std::ssize(values); ++i) values[i] = i % period < highs ? high : low;
}

void wide_range(Values values, DType dtype, Random& random) {
  const int reach = std::min(format_of(dtype).max_exponent - 1, random.pick({12, 40, 1000}));
  for (double& value : values) {
    const double magnitude = power_of_two(random.small(-reach, reach));
    value = magnitude * random.normal();
  }
}

void ramp(Values values, DType /*dtype*/, Random& random) {
  const double step = with_exponent(0, 12, random) / static_cast<double>(values.size());
  double next = random.pick({0.0, -100.0, 1e4});
  for (double& value : values) value = next += step;
}

void not_finite(Values values, DType dtype, Random& random) {
  random.pick<Kind>({ordinary, ordinary, zero, near_largest})(values, dtype, random);
  for (int i = random.small(1, 2); i > 0; --i) {
    const double special = random.pick({kNan, kNan, kInfinity, -kInfinity});
    any_of(values, random) = special;
  }
}

constexpr std::array<Kind, 15> kKinds = {ordinary,
                                         large_mean,
                                         large_mean,
                                         any_scale,
                                         near_largest,
                                         tiny,
                                         constant,
                                         zero,
                                         one_value_an_ulp_off,
                                         one_outlier,
                                         few_values_off_centre,
                                         wide_range,
                                         ramp,
                                         not_finite,
                                         squares_near_the_limits};

Array fill_groups(DType dtype, const Dims& shape, const Dims& axes, double hard_share,
                  Random& random) {
  Array array(dtype, shape);
  if (array.size() == 0) return array;
  const auto [starts, members] = Groups(shape, axes).dense_offsets();
  const double largest = format_of(dtype).largest();
  std::vector<double> values(members.size());
  for (const Index start : starts) {
    const Kind kind = random.chance(hard_share) ? random.pick(kKinds) : ordinary;
    kind(values, dtype, random);
    const double limit = kind == not_finite ? kInfinity : largest;
    for (std::size_t i = 0; i < members.size(); ++i) {
      array.set(start + members[i], std::clamp(values[i], -limit, limit));
    }
  }
  return array;
}

}  // namespace

Array random_groups(DType dtype, const Dims& shape, const Dims& axes, Random& random) {
  return fill_groups(dtype, shape, axes, random.pick({0.0, 0.1, 0.7, 1.0}), random);
}

Array random_normal(DType dtype, const Dims& shape, Random& random) {
  Array array(dtype, shape);
  for (Index i = 0; i < array.size(); ++i) array.set(i, random.normal());
  return array;
}

Array random_parameter(DType dtype, const Dims& shape, Random& random) {
  Array array = random_normal(dtype, shape, random);
  if (random.chance(0.85)) return array;
  for (Index i = 0; i < array.size(); ++i) {
    if (random.chance(0.3)) array.set(i, random_magnitude(dtype, random));
    if (random.chance(0.1)) array.set(i, 0);
  }
  return array;
}

double random_magnitude(DType dtype, Random& random) {
  const Format& format = format_of(dtype);
  const int lowest = format.min_exponent - format.digits + 1;
  return std::min(with_exponent(lowest, format.max_exponent, random), format.largest());
}

}  // namespace normkit::test
