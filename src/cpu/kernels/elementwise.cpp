// Elementwise sums and conversions.
#include "cpu/kernels/prologue.hpp"

NORMKIT_SIMD_BEGIN

/// `n` elements from number `first`, all along the innermost axis. T is the type of the output.
template <class T>
void elementwise_line(const ElementwiseProblem& problem, Index first, Index n) {
  using C = Compute<T>;
  using enum ElementwiseProblem::Role;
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
          problem.value(a + ((done + i) * strides[kA]), b + ((done + i) * strides[kB])));
    store(load(wide.data()), rounded.data());
    for (Index i = 0; i < count; ++i) out[(done + i) * strides[kOut]] = rounded[i];
  }
}

NORMKIT_SIMD_END

NORMKIT_DEFINE_KERNELS(ElementwiseKernel, kElementwise, elementwise_line);
