// The sets of neighbours that real models have. The kernels for rows are compiled once more for
// each, in both 16-bit types. Such a row is so few bytes that asking which tensors there are, and
// of what type, would take longer than moving it.
#pragma once

#include "core/gradients.hpp"

namespace normkit::cuda {

template <class... Roles>
constexpr std::uint32_t bit_of(Roles... roles) {
  return ((1U << static_cast<unsigned>(roles)) | ...);
}

/// Each number has a bit for each role. A tensor has the form's 16-bit type unless it says
/// otherwise.
struct RowForm {
  enum class Kind : std::uint8_t { uncentred, centred, either };

  Kind kind;
  std::uint32_t needs;
  std::uint32_t may_have = 0;
  std::uint32_t wide = 0;   ///< float32.
  std::uint32_t loose = 0;  ///< Either type.
  std::uint32_t gates = 0;  ///< The operands that have SiLU. No other has an activation.

  [[nodiscard]] constexpr std::uint32_t roles() const {
    return needs | may_have | bit_of(kWeight, kDweight, kMean, kVariance, kRstd);
  }
  [[nodiscard]] constexpr std::uint32_t loose_roles() const {
    return loose | bit_of(kWeight, kBias, kCos, kSin);
  }
};

namespace forms {

using enum RowForm::Kind;
inline constexpr std::uint32_t kForward = bit_of(kX, kY);
inline constexpr std::uint32_t kAdd = bit_of(kAddend, kResidual);
inline constexpr std::uint32_t kQuantized = bit_of(kX, kValues);
inline constexpr std::uint32_t kBesideValues = bit_of(kY, kScales, kGivenScale);
inline constexpr std::uint32_t kModulation = bit_of(kYScale, kYShift);
inline constexpr std::uint32_t kOperands = bit_of(kXScale, kYScale, kYShift);
inline constexpr std::uint32_t kOfOperands = bit_of(kDxScale, kDyScale, kDyShift);
inline constexpr std::uint32_t kBackward = bit_of(kX, kDy, kDx);
inline constexpr std::uint32_t kBehindAdd = bit_of(kAddend, kDsum, kDresidual, kBias, kDbias);

/// The first so many need fewer registers, and have a kernel of their own.
inline constexpr int kLight = 5;
inline constexpr std::array<RowForm, 11> kOfResults = {{
    {uncentred, kForward},
    {uncentred, kForward | kAdd},
    {uncentred, kQuantized, kBesideValues},
    {uncentred, kQuantized | kAdd, kBesideValues},
    {uncentred, kForward | bit_of(kCos, kSin), bit_of(kPositions), 0, bit_of(kY)},
    {.kind = uncentred, .needs = kForward | bit_of(kYScale), .gates = bit_of(kYScale)},
    {.kind = uncentred, .needs = kForward | bit_of(kXScale), .gates = bit_of(kXScale)},
    {uncentred, kForward | bit_of(kYShift)},
    {centred, kForward | kModulation, bit_of(kBias), 0, kOperands},
    {centred, kForward | kModulation | kAdd, bit_of(kXScale, kBias), 0, kOperands},
    {either, kForward | kAdd, bit_of(kBias), bit_of(kX, kResidual), bit_of(kY)},
}};

inline constexpr std::array<RowForm, 6> kOfGradients = {{
    {uncentred, kBackward | bit_of(kCos, kSin), bit_of(kPositions), 0, bit_of(kDy)},
    {.kind = centred,
     .needs = kBackward | bit_of(kYScale),
     .may_have = kOperands | kOfOperands | kBehindAdd,
     .loose = kOperands | kOfOperands},
    {.kind = uncentred, .needs = kBackward | bit_of(kYScale, kDyScale), .gates = bit_of(kYScale)},
    {.kind = uncentred, .needs = kBackward | bit_of(kXScale, kDxScale), .gates = bit_of(kXScale)},
    {uncentred, kBackward, bit_of(kYShift, kDyShift)},
    {either, kBackward, kBehindAdd, bit_of(kX, kDsum, kDresidual)},
}};

}  // namespace forms

template <class Norm>
constexpr auto row_forms() {
  if constexpr (std::is_same_v<Norm, Fused>) {
    return forms::kOfResults;
  } else {
    return forms::kOfGradients;
  }
}

}  // namespace normkit::cuda
