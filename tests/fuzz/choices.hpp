// Reads the fuzzer's bytes as decisions. Zeros, which follow the last byte, make a valid call.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <limits>
#include <span>

namespace normkit::fuzz {

class Choices {
 public:
  explicit Choices(std::span<const std::uint8_t> bytes) : bytes_(bytes) {}

  /// `count` is at most 256.
  std::size_t below(std::size_t count) { return next() % count; }
  bool coin() { return below(2) == 1; }
  /// For faults, of which a call has about a hundred to choose from. Many calls must have none.
  bool rarely() { return next() >= 254; }

  template <class List>
  auto among(const List& values) {
    return std::data(values)[below(std::size(values))];
  }

  template <class T>
  T among(std::initializer_list<T> values) {
    return values.begin()[below(values.size())];
  }

  /// Close to a power of two, of either sign: that is where products and sums overflow.
  std::int64_t extreme() {
    const std::uint64_t power = std::uint64_t{1} << below(64);
    const std::uint64_t near = power + below(5) - 2;
    return static_cast<std::int64_t>(coin() ? 0 - near : near);
  }

  template <class T>
  T mostly(T usual) {
    return rarely() ? static_cast<T>(extreme()) : usual;
  }

  double real(double usual) {
    using Limits = std::numeric_limits<double>;
    if (!rarely()) return among({usual, usual, 0.0, 1.0, 0.5, 1e-45, 1e30});
    const double odd = among({1e-5, 0.0, 4e38, Limits::denorm_min(), Limits::max(),
                              Limits::infinity(), Limits::quiet_NaN()});
    return coin() ? -odd : odd;
  }

 private:
  std::uint8_t next() { return used_ < bytes_.size() ? bytes_[used_++] : 0; }

  std::span<const std::uint8_t> bytes_;
  std::size_t used_ = 0;
};

}  // namespace normkit::fuzz
