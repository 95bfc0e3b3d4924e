// LRN's gradient, in float64: with s = bias + alpha/size · Σx² and p = s^−beta,
//
//     dx = dy · p − 2 · beta · alpha/size · x · Σ dy · x · p / s,
//
// the last sum being over the windows that hold x.
#pragma once

#include "backward/problem.hpp"

namespace normkit::backward {

/// The channels that `lrn_gradients` takes at once.
inline constexpr int kLrnChunk = 16;

NORMKIT_HD double lrn_power(double s, double beta) {
  if (beta != 0.75 && beta != 0.5) return std::pow(s, -beta);
  const double root = std::sqrt(s);
  return beta == 0.5 ? 1 / root : std::sqrt(root) / s;
}

/// Writes dx for a chunk of one pixel's channels.
template <class T>
NORMKIT_HD void lrn_gradients(const LrnGradients& problem, Index pixel, Index first) {
  const auto start = [&](int role) {
    return static_cast<T*>(problem.operands[role].data) + problem.kept().offset(role, pixel);
  };
  const T* const x = start(Role::x);
  const T* const dy = start(Role::dy);
  T* const dx = start(Role::dx);
  const auto& stride = problem.reduced()[0].stride;
  const auto x_at = [&](Index c) -> double { return widen(x[c * stride[Role::x]]); };
  const auto [alpha, beta, bias, size] = problem.formula;
  const double factor = alpha / size;
  const Index last = problem.length - 1;
  const auto within = [&](Index c) { return c < 0 ? 0 : c > last ? last : c; };

  std::array<double, kLrnChunk> direct{};
  std::array<double, kLrnChunk> shared{};
  const Index end = within(first + kLrnChunk - 1 + problem.below);
  for (Index centre = within(first - problem.above); centre <= end; ++centre) {
    const Index low = within(centre - problem.below);
    const Index high = within(centre + problem.above);
    double squares = 0;
    for (Index c = low; c <= high; ++c) squares += x_at(c) * x_at(c);
    const double s = bias + (factor * squares);
    if (s == 0 && beta != 0) continue;  // Its y is taken to be 0.
    const double own = widen(dy[centre * stride[Role::dy]]) * lrn_power(s, beta);
    const double term = s == 0 ? 0 : own * (x_at(centre) / s);
    if (centre >= first && centre < first + kLrnChunk) direct[centre - first] = own;
    for (Index c = low > first ? low : first; c <= high && c < first + kLrnChunk; ++c)
      shared[c - first] += term;
  }
  for (Index i = 0; i < kLrnChunk && first + i <= last; ++i) {
    const double gradient = direct[i] - (2 * beta * factor * x_at(first + i) * shared[i]);
    dx[(first + i) * stride[Role::dx]] = narrow_number<T>(static_cast<Compute<T>>(gradient));
  }
}

}  // namespace normkit::backward
