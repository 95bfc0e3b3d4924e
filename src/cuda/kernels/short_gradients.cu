// The gradients of groups of a few elements that have no parameters, such as surface normals. A
// thread keeps several whole groups in registers.
#include "cuda/kernels/neighbours.cuh"

namespace normkit::cuda {
namespace {

constexpr int kBlock = 256;
constexpr int kGroups = 2;

template <class T>
__global__ void __launch_bounds__(kBlock, blocks_that_fit(kBlock, sizeof(T) == 8 ? 2 : 5))
    short_gradients(const KeptDigits digits, const __grid_constant__ Gradients problem) {
  using C = Compute<T>;
  using Elements = std::array<C, kMaxShortGradient>;
  const Rule& rule = problem.rule;
  const auto length = static_cast<int>(problem.length);
  const auto group = [&](int k) {
    return (((static_cast<Index>(blockIdx.x) * kGroups) + k) * kBlock) + threadIdx.x;
  };
  const auto for_each_element = [&](int role, int k, const auto& visit) {
    T* const first = static_cast<T*>(problem.operands[role].data) +
                     KeptDigits::offset(problem, role, digits.of(problem, group(k)));
#pragma unroll
    for (int i = 0; i < kMaxShortGradient; ++i) {
      if (i < length && group(k) < problem.groups)
        visit(i, first[i * problem.reduced()[0].stride[role]]);
    }
  };
  await_earlier_kernels();
  std::array<Elements, kGroups> xs{};
  std::array<Elements, kGroups> dys{};
#pragma unroll
  for (int k = 0; k < kGroups; ++k) {
    for_each_element(kX, k, [&](int i, const T& from) { xs[k][i] = widen(from); });
    for_each_element(kDy, k, [&](int i, const T& from) { dys[k][i] = widen(from); });
  }
  const C inverse_length = 1 / static_cast<C>(length);
  const bool is_l1 = rule.statistic == Statistic::l1_norm;
  unsigned left = 0;
#pragma unroll
  for (int k = 0; k < kGroups; ++k) {
    C squares = 0;
#pragma unroll
    for (const C x : xs[k]) squares += is_l1 ? fabs(x) : x * x;
    Summary<C> summary;
    Coefficients<C> own = {{}, 0, 1};
    const bool is_plain = !refine(summary, {0, squares}, inverse_length, rule, 0) &&
                          start_plainly(summary, rule, own);
    GradientSums<C> sums;
    C dy_total = 0;
#pragma unroll
    for (int i = 0; i < kMaxShortGradient; ++i) {
      sums.weighted = fma(dys[k][i], xs[k][i] * own.gain, sums.weighted);
      dy_total += fabs(dys[k][i]);
    }
    finish_coefficients(rule, sums, inverse_length, own);
    for_each_element(kDx, k, [&](int i, T& to) {
      to = narrow<T>(fma(is_l1 ? sign_of(xs[k][i]) : xs[k][i] * own.gain, -own.b, dys[k][i]) *
                     own.gain);
    });
    left |= group(k) < problem.groups &&
                    (!is_plain || (dy_total != 0 && dy_total < Range<C>::kTinySquare))
                ? 1U << k
                : 0;
  }
#pragma unroll 1
  for (int k = 0; k < kGroups; ++k) {
    const bool is_left = ((left >> k) & 1U) != 0;
    if (__any_sync(kWholeWarp, is_left) != 0) [[unlikely]]
      differentiate_carefully<C>(problem, is_left ? group(k) : 0, is_left ? length : 0, 1, false);
  }
}

}  // namespace

void launch_short_gradients(const Gradients& problem, const Queue& queue) {
  with_float_type(problem.dtype(), [&]<class T>(T) {
    launch(short_gradients<T>, {ceil_div<Index>(problem.groups, kGroups * kBlock), kBlock}, queue,
           KeptDigits(problem), problem);
  });
}

}  // namespace normkit::cuda
