#include "webgpu/planner/builder.hpp"

#include <algorithm>
#include <cmath>

#include "webgpu/planner/bindings.hpp"

namespace normkit::webgpu {
namespace {

void describe(const Shape& shape, Uniforms& uniforms) {
  std::size_t axis = 0;
  for (const Dimensions* list : {&shape.reduced, &shape.kept}) {
    for (const Dimension& dimension : *list) {
      Place& place = uniforms.axes.at(axis++);
      place.size = static_cast<std::uint32_t>(dimension.size);
      // Shaders compute offsets modulo 2^32.
      std::ranges::transform(dimension.stride, place.of.begin(),
                             [](Index stride) { return static_cast<std::int32_t>(stride); });
    }
  }
  uniforms.outermost = uniforms.axes.at(axis - 1);
  uniforms.kept_rank = static_cast<std::uint32_t>(shape.kept.size());
  uniforms.reduced_rank = static_cast<std::uint32_t>(shape.reduced.size());
  uniforms.groups = static_cast<std::uint32_t>(shape.groups());
  uniforms.length = static_cast<std::uint32_t>(shape.length());
}

}  // namespace

Wide to_wide(double value) {
  constexpr std::int32_t kExponentOfZero = -100000;
  if (value == 0) return {0, kExponentOfZero};
  const int exponent = std::ilogb(value);
  const float largest = std::nextafter(2.0F, 0.0F);
  return {std::clamp(static_cast<float>(std::ldexp(value, -exponent)), -largest, largest),
          exponent};
}

Offset to_offset(double offset) {
  // Unless it is scaled, neither part is subnormal.
  const int exponent = offset != 0 && std::abs(offset) < 0x1p-60 ? std::ilogb(offset) : 0;
  const double scaled = std::ldexp(offset, -exponent);
  const auto head = static_cast<float>(scaled);
  return {head, static_cast<float>(scaled - head), exponent};
}

void include_activation(const Epilogue& form, Launch& launch) {
  if (!form.has_activation()) return;
  const auto number = static_cast<int>(form.activation);
  Constants& constants = launch.program.constants;
  for (const Constants::value_type& constant :
       Constants{{"ACTIVATES", 1}, {choices::activation.at(number), number}}) {
    if (std::ranges::find(constants, constant) == constants.end()) constants.push_back(constant);
  }
  add_file(launch.program, "activations");
  launch.uniforms.factor = form.narrow_slope;
}

void add_operand(const Shape& shape, Role role, const Epilogue& form, Unit unit, int layout,
                 Launch& launch) {
  launch.program.accesses.push_back(
      {role, unit, false, {shape.tensor(role).dtype, layout, form.activation, form.has_offset()}});
  add_file(launch.program, "operands");
  include_activation(form, launch);
  launch.uniforms.operand_offsets.at(static_cast<int>(role) - static_cast<int>(Role::x_scale)) =
      to_offset(form.offset);
}

Dispatch& Builder::add(const Shape& shape, Launch launch) {
  Program& program = launch.program;
  program.files.insert(program.files.begin(), {"layout", "numbers", "elements"});
  const DType y_dtype = launch.y_dtype.value_or(launch.dtype);
  append(program.constants, {{"DTYPE", static_cast<int>(launch.dtype)},
                             {"IS_FLOAT32", launch.dtype == DType::float32},
                             {"Y_DTYPE", static_cast<int>(y_dtype)},
                             {"Y_IS_FLOAT32", y_dtype == DType::float32},
                             {"WORKGROUP", static_cast<int>(launch.workgroup)},
                             {"PACKS_TO_NEAREST_EVEN", capabilities().packs_to_nearest_even},
                             {"UNPACKS_SUBNORMALS", capabilities().unpacks_subnormals},
                             {"BINDS_X", program.accesses[0].role == Role::x}});

  const Index layers = ceil_div(launch.workgroups, capabilities().max_workgroups);
  Dispatch& dispatch = schedule_.dispatches.emplace_back(
      Dispatch{.label = launch.label,
               .program = std::move(program),
               .uniforms = launch.uniforms,
               .bindings = {},
               .workgroups = {static_cast<std::uint32_t>(ceil_div(launch.workgroups, layers)),
                              static_cast<std::uint32_t>(layers)}});
  dispatch.uniforms.workgroups = static_cast<std::uint32_t>(launch.workgroups);
  describe(shape, dispatch.uniforms);
  bind(shape, target_, dispatch);
  return dispatch;
}

void Builder::add_elementwise(Shape shape, const std::array<double, 2>& factors,
                              const Epilogue& of_x_scale) {
  shape.keep_only({Role::y, Role::addend, Role::residual, Role::x_scale});
  shape.kept.insert(shape.kept.end(), shape.reduced.begin(), shape.reduced.end());
  shape.reduced.clear();
  std::ranges::sort(shape.kept, {}, [](const Dimension& dimension) {
    return static_cast<std::uint64_t>(std::abs(dimension.stride[Role::y])) - 1;
  });
  const DType dtype = shape.tensor(Role::y).dtype;
  const Index workgroup = capabilities().usual_workgroup();
  const bool has_factors = factors != std::array{1.0, 1.0};
  const Wide first = to_wide(factors[0]);
  const Wide second = to_wide(factors[1]);
  for (const Box& box : cut_into_boxes(shape, fitting_sizes(shape, capabilities()))) {
    Launch launch = {.label = {"elementwise", "two elements to an invocation"},
                     .program = {.files = {"store", "elementwise"},
                                 .constants = {{"HAS_FACTORS", has_factors}},
                                 .accesses = {{Role::y, unit_for_elements(dtype), true},
                                              {Role::addend, Unit::word},
                                              {Role::residual, Unit::word}}},
                     .dtype = dtype,
                     .workgroup = workgroup,
                     .workgroups = ceil_div(box.shape.groups(), 2 * workgroup)};
    launch.uniforms.factor_mantissa = first.mantissa;
    launch.uniforms.factor_exponent = first.exponent;
    launch.uniforms.second_mantissa = second.mantissa;
    launch.uniforms.second_exponent = second.exponent;
    if (shape.has(Role::x_scale))
      add_operand(shape, Role::x_scale, of_x_scale, Unit::word, 0, launch);
    add(box.shape, std::move(launch));
  }
}

}  // namespace normkit::webgpu
