#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>

namespace normkit::test {

/// SplitMix64. Unlike <random>'s distributions it is the same in every standard library.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t bits() {
    std::uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }

  /// Both ends are included.
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(bits() % static_cast<std::uint64_t>(high - low + 1));
  }
  int small(int low, int high) { return static_cast<int>(between(low, high)); }

  /// In [0, 1).
  double uniform() {
    return static_cast<double>(static_cast<std::int64_t>(bits() >> 11)) * 0x1p-53;
  }
  bool chance(double probability) { return uniform() < probability; }
  double sign() { return static_cast<int>(bits() & 2) - 1; }

  /// Bell-shaped, with mean 0 and variance 1; much cheaper than a true Gaussian.
  double normal() {
    double sum = -1.5;
    for (int i = 0; i < 3; ++i) sum += uniform();
    return 2 * sum;
  }

  template <class Choices>
  auto pick(const Choices& choices) {
    return std::data(choices)[between(0, std::ssize(choices) - 1)];
  }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return pick<std::initializer_list<T>>(choices);
  }

 private:
  std::uint64_t state_;
};

}  // namespace normkit::test
