// Elementwise sums and conversions.
#pragma once

#include "cpu/simd/write_line.hpp"

NORMKIT_SIMD_BEGIN

/// The sum may be either term.
template <class T>
HWY_NOINLINE void add_line(const T* a, const T* b, T* sum, Index n) {
  constexpr Index kAhead = 2048;
  with_line_kind<Compute<T>>(n, kMaxShortLine<T>, [&](auto kind) NORMKIT_INLINE_LAMBDA {
    write_line<kind(), Habits{}>(sum, n, {a, kAhead, kAhead, false},
                                 [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
                                   prefetch(b + i, kAhead);
                                   return hn::Add(load(a + i, extent), load(b + i, extent));
                                 });
  });
}

/// `n` elements from number `first`, all along the innermost axis. T is the type of the output.
template <class T>
void blend_line(const BlendProblem& problem, Index first, Index n) {
  using C = Compute<T>;
  using enum BlendProblem::Role;
  const auto& strides = problem.kept()[0].stride;
  const auto start = [&](int operand) { return problem.kept().offset(operand, first); };
  const auto data = [&](int operand) {
    return static_cast<T*>(problem.operands[operand].data) + start(operand);
  };
  const auto is_plain = [&](int term) {
    return problem.has(term) && problem.operands[term].dtype == kDTypeOf<T> && strides[term] == 1 &&
           problem.factors[term - kA] == 1;
  };
  T* const out = data(kOut);
  if (strides[kOut] == 1 && is_plain(kA) && is_plain(kB))
    return add_line(data(kA), data(kB), out, n);

  const Index a = start(kA);
  const Index b = start(kB);
  for (Index done = 0; done < n; done += kLanes<C>) {
    const Index count = std::min(kLanes<C>, n - done);
    std::array<C, kLanes<C>> wide{};
    std::array<T, kLanes<C>> rounded;
    for (Index i = 0; i < count; ++i)
      wide[i] = static_cast<C>(
          problem.blend(a + ((done + i) * strides[kA]), b + ((done + i) * strides[kB])));
    store(load(wide.data()), rounded.data());
    for (Index i = 0; i < count; ++i) out[(done + i) * strides[kOut]] = rounded[i];
  }
}

NORMKIT_SIMD_END
