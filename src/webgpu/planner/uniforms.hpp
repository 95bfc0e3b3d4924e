// The uniforms of every kernel, laid out as in shaders/layout.wgsl, which explains them.
#pragma once

#include <array>
#include <cstdint>

namespace normkit::webgpu {

/// The tensors that a kernel can have.
enum class Role : std::uint8_t {
  x,
  y,
  weight,
  bias,
  addend,
  residual,
  partials,
  transforms,
  mean,
  variance,
  rstd,
  x_scale,
  scale,
  shift,
  cos,
  sin,
  positions,
  values,
  scales,
};
inline constexpr int kRoles = 19;

/// One value for each role.
template <class Value>
struct ByRole : std::array<Value, kRoles> {
  Value& operator[](Role role) { return this->at(static_cast<int>(role)); }
  const Value& operator[](Role role) const { return this->at(static_cast<int>(role)); }
};

struct Place {
  ByRole<std::int32_t> of{};
  std::uint32_t size = 0;
};

struct Offset {
  float head = 0;
  float tail = 0;
  std::int32_t exponent = 0;
  std::uint32_t spare = 0;
};

struct Uniforms {
  std::uint32_t kept_rank = 0;
  std::uint32_t reduced_rank = 0;
  std::uint32_t groups = 0;
  std::uint32_t length = 0;

  std::uint32_t workgroups = 0;
  std::uint32_t team = 1;
  std::uint32_t pieces = 1;
  std::uint32_t piece_length = 0;

  std::int32_t partial_stride = 0;
  std::uint32_t divisor = 0;
  std::uint32_t rounds = 1;
  float plain_floor = -1;

  float eps_mantissa = 0;
  std::int32_t eps_exponent = 0;
  float offset_head = 0;
  float offset_tail = 0;

  std::uint32_t zero = 0;
  std::uint32_t first_output = 0;
  std::uint32_t end_output = 0;
  std::uint32_t channels_are_adjacent = 0;

  std::uint32_t below = 0;
  std::uint32_t above = 0;
  float least_base = 0;
  float greatest_base = 0;

  float factor = 1;
  float addend = 0;
  float exponent = 0;

  float exponent_head = 0;
  float exponent_tail = 0;
  float factor_mantissa = 0;
  std::int32_t factor_exponent = 0;

  float addend_mantissa = 0;
  std::int32_t addend_exponent = 0;
  float second_mantissa = 0;
  std::int32_t second_exponent = 0;

  std::int32_t offset_exponent = 0;

  std::array<Offset, 3> operand_offsets;

  std::array<std::int32_t, 2> pair_strides{};
  std::array<std::int32_t, 2> position_strides{};

  std::uint32_t pairs = 0;
  std::uint32_t positions = 0;
  std::int32_t block_stride = 0;
  std::uint32_t block = 0;

  std::uint32_t block_members = 0;
  float min_amax = 0;
  std::array<std::uint32_t, 2> spare{};

  Place origin;
  Place types;
  Place outermost;
  std::array<Place, 20> axes;
};

static_assert(sizeof(Place) == 80 && sizeof(Uniforms) % 16 == 0);

}  // namespace normkit::webgpu
