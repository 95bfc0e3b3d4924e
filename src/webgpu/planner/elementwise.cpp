// Plans the problems that reduce nothing: LRN, sums and the probe.
#include <algorithm>
#include <cmath>
#include <utility>

#include "webgpu/planner/builder.hpp"

namespace normkit::webgpu {
namespace {

/// The channels that one invocation writes.
constexpr int kOutputs = 8;
constexpr Index kMaxRegisterTaps = 11;

float bounded(float value) { return std::clamp(value, -1e30F, 1e30F); }

/// Whether the power can exceed 1, and so make a normal number of a subnormal x.
bool magnifies(const LrnFormula& formula) { return formula.beta < 0 || formula.bias < 1; }

Uniforms uniforms_of(const LrnProblem& problem) {
  const LrnConstants<float>& constants = problem.narrow_constants;
  Uniforms uniforms;
  uniforms.below = static_cast<std::uint32_t>(problem.below);
  uniforms.above = static_cast<std::uint32_t>(problem.above);
  // Whatever is flushed to zero must be negligible in the base.
  const double flushed =
      0x1p-100 * std::max(1.0, double{constants.factor} * static_cast<double>(problem.taps()));
  uniforms.least_base = std::max(constants.least, static_cast<float>(flushed));
  uniforms.greatest_base = std::max(constants.greatest, 0.0F);
  uniforms.factor = constants.factor;
  uniforms.addend = constants.bias;
  uniforms.exponent = bounded(constants.exponent);
  uniforms.exponent_head = bounded(constants.exponent_head);
  uniforms.exponent_tail = bounded(constants.exponent_tail);
  const Wide alpha = to_wide(problem.formula.alpha);
  uniforms.factor_mantissa = static_cast<float>(alpha.mantissa / problem.formula.size);
  uniforms.factor_exponent = alpha.exponent;
  const Wide bias = to_wide(problem.formula.bias);
  uniforms.addend_mantissa = bias.mantissa;
  uniforms.addend_exponent = bias.exponent;
  return uniforms;
}

/// Writes the channels of y in `outputs`, which begin at channel `start`.
void add_lrn(const LrnProblem& problem, const Shape& outputs, const Shape& whole, Index start,
             Builder& builder) {
  // The shader sees only the channels that these outputs' windows reach.
  const Index first = std::min(start, problem.below);
  Dimension channels = whole.reduced[0];
  channels.size = first + std::min(channels.size - start, outputs.length() + problem.above);
  // Each gets a dimension of channels to itself while it is bound.
  Shape shape = outputs;
  Tensor x = shape.tensor(Role::x);
  x.location.offset -= first * channels.stride[Role::x] * x.element_bytes;
  shape.tensors[Role::x] = x;
  const bool is_paired = shape.is_paired();
  shape.reduced[0].stride[Role::x] = 0;
  shape.reduced.push_back({channels.size});
  shape.reduced[1].stride[Role::x] = channels.stride[Role::x];

  const DType dtype = shape.tensor(Role::x).dtype;
  const int sides = is_paired ? 2 : 1;
  const int taps = problem.taps() <= kMaxRegisterTaps ? static_cast<int>(problem.taps()) : 0;
  const Index pixels = shape.groups() / sides;
  const Index pieces = ceil_div<Index>(outputs.length(), kOutputs);
  const Index workgroup = builder.capabilities().usual_workgroup();
  const bool are_adjacent = pixels < workgroup || std::abs(channels.stride[Role::y]) <
                                                      std::abs(shape.kept[0].stride[Role::y]);
  Uniforms& uniforms =
      builder
          .add(shape,
               {.label = {"lrn", taps == 0 ? "windows from cache" : "windows in registers", 1,
                          taps == 0},
                .program =
                    {.files = {"store", "lrn"},
                     .constants = {{"IS_PAIRED", is_paired},
                                   {"SIDES", sides},
                                   {"POWER", static_cast<int>(problem.narrow_constants.power)},
                                   {"MAGNIFIES",
                                    dtype != DType::float16 && magnifies(problem.formula)},
                                   {"TAPS", taps},
                                   {"BELOW", taps == 0 ? 0 : static_cast<int>(problem.below)},
                                   {"OUTPUTS", kOutputs},
                                   {"OUTPUT_PAIRS", kOutputs / 2},
                                   {"LOADS", kOutputs + taps - 1}},
                     .accesses = {{Role::x, Unit::word},
                                  {Role::y, is_paired ? Unit::word : unit_for_elements(dtype),
                                   true}}},
                .dtype = dtype,
                .workgroup = workgroup,
                .workgroups = are_adjacent ? ceil_div(pixels * pieces, workgroup)
                                           : ceil_div(pixels, workgroup) * pieces,
                .uniforms = uniforms_of(problem)})
          .uniforms;
  uniforms.axes[0].of[Role::x] = static_cast<std::int32_t>(channels.stride[Role::x]);
  uniforms.origin.of[Role::y] =
      static_cast<std::int32_t>(uniforms.origin.of[Role::y] - (first * channels.stride[Role::y]));
  uniforms.length = static_cast<std::uint32_t>(channels.size);
  uniforms.pieces = static_cast<std::uint32_t>(pieces);
  uniforms.first_output = static_cast<std::uint32_t>(first);
  uniforms.end_output = static_cast<std::uint32_t>(first + outputs.length());
  uniforms.channels_are_adjacent = static_cast<std::uint32_t>(are_adjacent);
}

void add_lrn_boxes(const LrnProblem& problem, const Shape& shape, const BoxSizes& sizes,
                   Builder& builder) {
  for (const Box& box : cut_into_boxes(shape, sizes))
    add_lrn(problem, box.shape, shape, box.start.back(), builder);
}

/// Returns the shape with a dense copy in place of x.
Shape copy_aside(const Shape& shape, Builder& builder) {
  Shape staged = shape;
  std::vector<Dimension*> order;
  for (Dimension& dimension : staged.kept) order.push_back(&dimension);
  const bool channels_lead =
      std::abs(shape.reduced[0].stride[Role::x]) < std::abs(shape.kept[0].stride[Role::x]);
  order.insert(channels_lead ? order.begin() : order.end(), staged.reduced.data());
  staged.copy_role(Role::x, Role::addend);
  Index elements = 1;
  for (Dimension* dimension : order)
    dimension->stride[Role::x] = std::exchange(elements, elements * dimension->size);
  const Tensor& x = shape.tensor(Role::x);
  staged.tensors[Role::x] = scratch_tensor(0, x.dtype, x.element_bytes);
  builder.require_scratch(round_up(elements * x.element_bytes, kQuadBytes));

  Shape copy = staged;
  copy.copy_role(Role::x, Role::y);
  builder.add_elementwise(copy);
  staged.keep_only({Role::x, Role::y});
  return staged;
}

}  // namespace

Schedule plan(const LrnProblem& problem, const Target& target) {
  const Shape shape = shape_of(problem, {Role::x, Role::y}, target);
  Builder builder(target);
  BoxSizes sizes = fitting_sizes(shape, target.capabilities);
  // In place, a window would read results. And its channels must be bound at once.
  if (problem.operands[kX].data != problem.operands[kY].data && sizes.back() == problem.length) {
    add_lrn_boxes(problem, shape, sizes, builder);
    return builder.finish();
  }

  const Index room = target.capabilities.scratch_room() / shape.tensor(Role::x).element_bytes;
  for (const Box& box : cut_into_boxes(shape, slab_sizes(shape, room / problem.length))) {
    const Shape staged = copy_aside(box.shape, builder);
    sizes = fitting_sizes(staged, target.capabilities);
    sizes.back() = std::min(sizes.back(), room);  // Leaves room for the windows at its ends.
    add_lrn_boxes(problem, staged, sizes, builder);
  }
  return builder.finish();
}

Schedule plan(const ElementwiseProblem& problem, const Target& target) {
  Builder builder(target);
  builder.add_elementwise(shape_of(problem, {Role::y, Role::addend, Role::residual}, target),
                          problem.factors);
  return builder.finish();
}

Schedule plan_probe(const void* result, const Target& target) {
  constexpr Index kFloat16Patterns = 65536;
  Shape shape;
  shape.tensors[Role::y] = {target.locate(result), DType::int32, kWordBytes};
  shape.kept = {{sizeof(ProbeResult) / kWordBytes}};
  shape.kept[0].stride[Role::y] = 1;
  const Index workgroup = target.capabilities.usual_workgroup();
  Builder builder(target);
  builder.add(shape,
              {.program = {.files = {"probe"},
                           .constants = {{"HAS_SUBGROUPS", target.capabilities.has_subgroups}},
                           .accesses = {{Role::y, Unit::atomic_word, true}}},
               .workgroup = workgroup,
               .workgroups = kFloat16Patterns / workgroup});
  return builder.finish();
}

}  // namespace normkit::webgpu
