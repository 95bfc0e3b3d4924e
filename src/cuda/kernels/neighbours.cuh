// What the kernels for neighbours and gradients share: activations with their slopes, a group's
// coefficients, and the way to the careful path.
#pragma once

#include "core/careful_gradients.hpp"
#include "core/underflow.hpp"
#include "cuda/fused_launchers.hpp"
#include "cuda/kernels/epilogue.cuh"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/statistic.cuh"

namespace normkit::cuda {

NORMKIT_DEVICE int bytes_of(DType dtype) {
  return dtype == DType::float64 || dtype == DType::int64   ? 8
         : dtype == DType::float32 || dtype == DType::int32 ? 4
         : dtype <= DType::bfloat16                         ? 2
                                                            : 1;
}

/// In one instruction. The compiler would widen both numbers first, and then need four.
NORMKIT_DEVICE std::byte* stepped(std::byte* from, int count, int bytes) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(from) : "r"(count), "r"(bytes));
  __builtin_assume(__isGlobal(from));
  return from;
}

NORMKIT_DEVICE std::byte* start_of_row(const RowTensor& tensor, const KeptDigits::Digits& digits) {
  std::byte* at = tensor.data;
#pragma unroll
  for (int i = 0; i < 3; ++i) at = stepped(at, digits[i], tensor.strides[i]);
  return at;
}

/// An element that has been asked for. Nothing waits for it until its value is taken.
class PendingNumber {
 public:
  PendingNumber() = default;
  NORMKIT_DEVICE PendingNumber(const Operand& from, Index at) {
    if (from.dtype == DType::float64) bits_ = static_cast<const uint2*>(from.data)[at];
    if (from.dtype == DType::float32) bits_.x = static_cast<const unsigned*>(from.data)[at];
    if (from.dtype < DType::float32) bits_.x = static_cast<const std::uint16_t*>(from.data)[at];
  }

  template <class C>
  [[nodiscard]] NORMKIT_DEVICE C value(const Operand& from, C absent) const {
    if (from.data == nullptr) return absent;
    if (from.dtype == DType::float64)
      return static_cast<C>(__hiloint2double(static_cast<int>(bits_.y), static_cast<int>(bits_.x)));
    const auto half = static_cast<std::uint16_t>(bits_.x);
    return from.dtype == DType::float32   ? __uint_as_float(bits_.x)
           : from.dtype == DType::float16 ? widen(Float16{half})
                                          : widen(BFloat16{half});
  }

 private:
  uint2 bits_{};
};

template <class C>
__device__ __noinline__ void store_carefully(const Fused& problem, Index group, Index element,
                                             const Transform<C> transform) {
  const Epilogue& epilogue = problem.epilogue;
  const C z = preactivate_carefully(problem, group, element, transform);
  CarefulGroup<C, Fused>(problem, group)
      .write(kY, element, value_at(z, epilogue.activation, epilogue.slope_as<C>()));
}

/// As `activate`, with ReLU and leaky ReLU in line too. With kIsInline it is one of those, or SiLU.
template <bool kIsInline = false, class C, std::size_t kCount>
NORMKIT_DEVICE void activate_quickly(const Epilogue& form, std::array<C, kCount>& values) {
  if (!form.has_activation()) return;
  if (!is_ramp(form.activation))
    return kIsInline ? activate_inline(values) : activate(form, values);
  const bool is_leaky = form.activation == Activation::leaky_relu;
#pragma unroll
  for (C& value : values) value = value < 0 ? (is_leaky ? value * form.slope_as<C>() : 0) : value;
}

template <class C, std::size_t kCount>
__device__ __noinline__ std::array<C, kCount> any_slopes(std::array<C, kCount> z,
                                                         Activation activation, C slope) {
  with_activation(activation, [&](auto chosen) {
#pragma unroll
    for (C& value : z) value = Activations<ScalarMath<C>>::template slope<chosen()>(value, slope);
  });
  return z;
}

/// The first steps are those of SiLU itself, so the compiler takes them once for both.
template <std::size_t kCount>
NORMKIT_DEVICE void find_silu_slopes(std::array<float, kCount>& values) {
#pragma unroll
  for (float& z : values) {
    const auto [bounded, power, sigmoid] = silu_steps(z);
    z = sigmoid * fmaf(-max_or_nan(-bounded, kLeastExponent<float>), power * sigmoid, 1);
  }
}

/// Replaces each value by the activation's slope there.
template <bool kIsInline = false, class C, std::size_t kCount>
NORMKIT_DEVICE void find_slopes(const Epilogue& form, std::array<C, kCount>& values) {
  if constexpr (std::is_same_v<C, float>) {
    if (form.activation == Activation::silu) return find_silu_slopes(values);
  }
  if ((kIsInline && std::is_same_v<C, float>) || is_ramp(form.activation)) {
    const C low = form.activation == Activation::relu ? 0 : form.slope_as<C>();
#pragma unroll
    for (C& z : values) z = z > 0 ? 1 : z <= 0 ? low : z;
    return;
  }
  constexpr std::size_t kAtOnce = kCount % 2 == 0 ? 2 : 1;
#pragma unroll
  for (std::size_t first = 0; first < kCount; first += kAtOnce) {
    std::array<C, kAtOnce> part;
    memcpy(&part, &values[first], sizeof part);
    part = any_slopes(part, form.activation, form.slope_as<C>());
    memcpy(&values[first], &part, sizeof part);
  }
}

template <class C>
NORMKIT_DEVICE C normalized_value(C x, const Transform<C>& transform) {
  return transform_value<false, C>(x, transform, 1, 0);
}

template <class C>
NORMKIT_DEVICE C sign_of(C x) {
  return x == 0 ? 0 : copysign(C{1}, x);
}

/// Where b is 0 for want of a gx_mean, signs keep an x̂ that has overflowed out of dx.
NORMKIT_DEVICE bool takes_signs(const Gradients& problem) {
  return problem.rule.statistic == Statistic::l1_norm ||
         (problem.rule.statistic == Statistic::given && !problem.has(kGxMean));
}

template <class C>
__device__ __noinline__ Coefficients<C> start_carefully(const Summary<double> summary,
                                                        const Rule& rule) {
  return start_coefficients<C>(summary, rule);
}

/// Sets the transform and returns true, unless the group needs `start_carefully`.
template <class C>
NORMKIT_DEVICE bool start_plainly(const Summary<C>& summary, const Rule& rule,
                                  Transform<C>& transform) {
  return find_plain_transform(rule, summary, transform) &&
         (rule.averages() || summary.variance > rule.floor_as<C>());
}

template <class C>
NORMKIT_DEVICE Coefficients<C> start(const Summary<C>& summary, const Rule& rule) {
  Coefficients<C> own = {{}, 0, 1};
  if (start_plainly(summary, rule, own)) [[likely]]
    return own;
  return start_carefully<C>(widen(summary, rule), rule);
}

/// The whole block or warp calls this, a team with nothing to do with a length of 0.
template <class C>
__device__ __noinline__ void differentiate_carefully(const Gradients& problem, Index group,
                                                     Index length, int threads,
                                                     bool only_with_terms,
                                                     WideCoefficients<C>* coefficients = nullptr,
                                                     int last_role = kDyShift) {
  Team team(threads);
  team.sync();
  CarefulGradients<C> own(problem, group);
  if (only_with_terms && !own.has_terms(length, team)) length = 0;
  if (team.any(length != 0 || problem.length == 0)) own.run(length, team, last_role);
  if (coefficients != nullptr) *coefficients = own.coefficients();
  team.sync();
}

}  // namespace normkit::cuda
