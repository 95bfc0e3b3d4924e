// Plans reduce-then-transform problems. A row must give the same bits in any batch, so how it is
// summed follows from its length and type alone; and so does its shader, but for its alignment.
#include <algorithm>
#include <utility>

#include "webgpu/planner/builder.hpp"

namespace normkit::webgpu {
namespace {

/// The quads of a row that an invocation holds.
constexpr Index kRowSlots = 8;
/// The lines of a column that an invocation holds, and fewer if it is short or has gaps.
constexpr Index kManyLines = 32;
constexpr Index kFewLines = 8;
/// Columns side by side in a workgroup, which then reads 128 bytes of each line; or at least half
/// as many.
constexpr Index kLanes = 32;
/// More invocations would have too few registers for what they hold.
constexpr Index kMaxWorkgroup = 512;
/// Beside fewer lines, a partial for each column would be too much memory.
constexpr Index kMinBundledLines = 64;
constexpr Index kPartsPerMember = 4;

enum class Phase : std::uint8_t { whole, summarize, apply, given };

/// How invocations share the pieces of groups.
struct Tiling {
  bool is_columns;
  Index slots;
  Index workgroup;
  Index team;
  Index piece_length;
};

Tiling tile_rows(const Shape& shape, Index max_workgroup) {
  const Index per_quad = kQuadBytes / shape.tensor(Role::x).element_bytes;
  const Index quads = ceil_div(shape.length(), per_quad);
  // Two neighbours fill a 32-byte sector.
  Index team =
      std::max(ceil_to_power_of_two(ceil_div(quads, kRowSlots)), std::min<Index>(quads, 2));
  if (team > max_workgroup) team = kWorkgroup;
  return {false, kRowSlots, std::max(team, kWorkgroup), team, team * kRowSlots * per_quad};
}

Tiling tile_columns(const Shape& shape, Index max_workgroup) {
  const bool holds_few =
      shape.length() <= kFewLines * kWorkgroup / kLanes || shape.reduced.size() > 1;
  const Index lines = holds_few ? kFewLines : kManyLines;
  Index team = ceil_to_power_of_two(ceil_div(shape.length(), lines));
  Index workgroup = std::clamp(team * kLanes, kWorkgroup, max_workgroup);
  if (team * kLanes > 2 * workgroup) {
    workgroup = kWorkgroup;
    team = std::min(team, kWorkgroup / std::min(kLanes, ceil_to_power_of_two(shape.groups())));
  }
  return {true, lines / 4, workgroup, team, team * lines};
}

bool rows_are_aligned(const Shape& shape) {
  const Dimension& run = shape.reduced[0];
  const auto is_aligned = [&](Role role) { return shape.lies_in_units(role, run, kQuadBytes); };
  const auto suits_parameter = [&](Role role) { return run.stride[role] == 0 || is_aligned(role); };
  return shape.reduced.size() <= 2 &&
         run.size * shape.tensor(Role::x).element_bytes % kQuadBytes == 0 &&
         std::ranges::all_of(std::array{Role::x, Role::y, Role::addend, Role::residual},
                             is_aligned) &&
         suits_parameter(Role::weight) && suits_parameter(Role::bias);
}

/// Gives the columns of each bundle a kept dimension of their own, the first.
void separate_bundle(Shape& shape, Index bundle) {
  Dimension outer = {shape.kept[0].size / bundle, shape.kept[0].stride};
  for (Index& stride : outer.stride) stride *= bundle;
  shape.kept[0].size = bundle;
  shape.kept.insert(shape.kept.begin() + 1, outer);
}

void reduce_first_kept(Shape& shape) {
  shape.reduced.insert(shape.reduced.begin(), shape.kept[0]);
  shape.kept.erase(shape.kept.begin());
}

void add_combine(const Shape& shape, Launch launch, Builder& builder) {
  append(launch.program.files, {"team", "summary", "passes", "combine"});
  launch.program.constants.emplace_back("LEAST_SHUFFLED", 1);
  launch.workgroup = builder.capabilities().max_workgroup;
  const Index team =
      std::min(ceil_to_power_of_two(ceil_div(shape.length(), kPartsPerMember)), launch.workgroup);
  launch.uniforms.team = static_cast<std::uint32_t>(team);
  // A group's parts must be bound together.
  BoxSizes sizes = fitting_sizes(shape, builder.capabilities());
  for (std::size_t i = 0; i < shape.reduced.size(); ++i)
    sizes[shape.kept.size() + i] = shape.reduced[i].size;
  for (const Box& box : cut_into_boxes(shape, sizes)) {
    launch.workgroups = ceil_div(box.shape.groups() * team, launch.workgroup);
    builder.add(box.shape, launch);
  }
}

class Planner {
 public:
  Planner(const Problem& problem, const Target& target)
      : problem_(problem),
        builder_(target),
        shape_(shape_of(problem,
                        {Role::x, Role::y, Role::weight, Role::bias, Role::addend, Role::residual,
                         Role::mean, Role::variance, Role::rstd},
                        target)),
        dtype_(problem.operands[kX].dtype),
        is_given_(problem.rule.statistic == Statistic::given),
        is_bundled_(problem.bundle > 1 && problem.length >= kMinBundledLines && !is_given_) {
    if (problem.bundle > 1 && !is_given_) {
      separate_bundle(shape_, problem.bundle);
      if (!is_bundled_) reduce_first_kept(shape_);
    }
    const bool is_short = shape_.length() * shape_.tensor(Role::x).element_bytes < kQuadBytes;
    const bool is_columns =
        is_bundled_ || is_short || (problem.bundle == 1 && problem.groups_are_interleaved());
    tiling_ = (is_columns ? tile_columns : tile_rows)(
        shape_,
        is_given_ ? kWorkgroup : std::min(target.capabilities.max_workgroup, kMaxWorkgroup));
  }

  Plan plan() {
    const BoxSizes sizes = fitting_sizes(shape_, builder_.capabilities());
    std::vector<Box> boxes = cut_into_boxes(shape_, sizes);
    const auto can_add = [&](const Box& box) {
      return !tiling_.is_columns && rows_are_aligned(box.shape);
    };
    adds_ = shape_.has(Role::residual) && std::ranges::all_of(boxes, can_add);
    if (shape_.has(Role::residual) && !adds_) {
      Shape addition = shape_;
      addition.copy_role(Role::x, Role::y);
      builder_.add_blend(addition);
    }
    const bool is_whole = !is_bundled_ && shape_.length() <= tiling_.piece_length &&
                          boxes[0].shape.length() == shape_.length();
    if (is_given_ || is_whole) {
      for (Box& box : boxes)
        add_phase(is_given_ ? Phase::given : Phase::whole, std::move(box.shape));
    } else {
      add_split(sizes);
    }
    return builder_.finish();
  }

 private:
  /// Scratch memory holds a transform for each group, and then each piece's partials.
  void add_split(const BoxSizes& sizes) {
    Index columns = 1;
    Index groups = 1;
    for (Dimension& dimension : shape_.kept) {
      dimension.stride[Role::partials] = std::exchange(columns, columns * dimension.size);
      if (!is_bundled_ || &dimension != shape_.kept.data())
        dimension.stride[Role::transforms] = std::exchange(groups, groups * dimension.size);
    }
    const Index partials = round_up(groups * kQuadBytes, builder_.capabilities().binding_alignment);
    shape_.tensors[Role::transforms] = scratch_tensor(0, DType::float32, kQuadBytes);
    shape_.tensors[Role::partials] = scratch_tensor(partials, DType::float32, kQuadBytes);
    partial_stride_ = columns;

    std::vector<Box> boxes = cut_into_boxes(shape_, sizes);
    Index pieces = 0;
    for (const Box& box : boxes) {
      const auto reduced_start = box.start.begin() + std::ssize(shape_.kept);
      if (std::all_of(reduced_start, box.start.end(), [](Index start) { return start == 0; }))
        pieces = 0;
      Shape shape = box.shape;
      Tensor own_partials = shape.tensor(Role::partials);
      own_partials.location.offset += pieces * columns * kQuadBytes;
      own_partials.further_bytes = (count_pieces(shape) - 1) * columns * kQuadBytes;
      shape.tensors[Role::partials] = own_partials;
      pieces += count_pieces(shape);
      add_phase(Phase::summarize, std::move(shape));
    }
    builder_.require_scratch(partials + (pieces * columns * kQuadBytes));

    Shape parts = shape_;
    parts.reduced = {{pieces}};
    parts.reduced[0].stride[Role::partials] = columns;
    if (is_bundled_) reduce_first_kept(parts);
    parts.keep_only({Role::partials, Role::transforms, Role::mean, Role::variance, Role::rstd});
    Launch launch = start_launch();
    launch.program.files = {"transform"};
    launch.program.accesses = {{Role::partials, Unit::quad}, {Role::transforms, Unit::quad, true}};
    access_statistics(Phase::whole, false, launch.program.accesses);
    launch.dtype = DType::float32;
    add_combine(parts, std::move(launch), builder_);

    if (!shape_.has(Role::y)) return;
    for (; !boxes.empty(); boxes.pop_back()) add_phase(Phase::apply, std::move(boxes.back().shape));
  }

  [[nodiscard]] Index count_pieces(const Shape& shape) const {
    return ceil_div(shape.length(), tiling_.piece_length);
  }

  [[nodiscard]] Launch start_launch() const {
    const Rule& rule = problem_.rule;
    Launch launch = {.program = {.constants = {{"IS_L1", rule.statistic == Statistic::l1_norm}}},
                     .dtype = dtype_};
    const Wide eps = to_wide(rule.eps);
    Uniforms& uniforms = launch.uniforms;
    uniforms.divisor = static_cast<std::uint32_t>(rule.divisor);
    uniforms.centres = static_cast<std::uint32_t>(rule.centres());
    uniforms.has_silu = static_cast<std::uint32_t>(problem_.extras.has_silu);
    // An eps that is flushed to zero is negligible beside a plain spread.
    if (rule.divisor != Divisor::eps_beside_root && rule.floor < 0x1p100)
      uniforms.plain_floor = rule.narrow_floor;
    uniforms.eps_mantissa = eps.mantissa;
    uniforms.eps_exponent = eps.exponent;
    uniforms.offset_head = problem_.extras.narrow_offset;
    uniforms.offset_tail = problem_.extras.narrow_offset_tail;
    return launch;
  }

  static void access_statistics(Phase phase, bool adds, std::vector<Access>& accesses) {
    accesses.push_back({Role::mean, Unit::word, phase != Phase::given});
    // No fused add returns a variance, which would be a ninth storage buffer.
    if (!adds) accesses.push_back({Role::variance, Unit::word, phase != Phase::given});
    accesses.push_back({Role::rstd, Unit::word, true});
  }

  [[nodiscard]] static std::vector<Access> accesses_of(Phase phase, bool adds, Unit input,
                                                       Unit output) {
    std::vector<Access> accesses = {{Role::x, input, adds}};
    if (adds) append(accesses, {{Role::addend, input}, {Role::residual, input}});
    if (phase == Phase::summarize) {
      accesses.push_back({Role::partials, Unit::quad, true});
      return accesses;
    }
    append(accesses, {{Role::y, output, true}, {Role::weight, input}, {Role::bias, input}});
    if (phase == Phase::apply) {
      accesses.push_back({Role::transforms, Unit::quad});
    } else {
      access_statistics(phase, adds, accesses);
    }
    return accesses;
  }

  void add_phase(Phase phase, Shape shape) {
    const bool sums = phase == Phase::whole || phase == Phase::summarize;
    const bool adds = adds_ && sums;
    const bool stores = phase != Phase::summarize;
    if (!adds) shape.tensors[Role::addend] = shape.tensors[Role::residual] = std::nullopt;
    const bool is_aligned = !tiling_.is_columns && rows_are_aligned(shape);
    const bool is_paired = tiling_.is_columns && shape.is_paired();
    const bool shuffles = sums && !tiling_.is_columns && builder_.capabilities().has_subgroups;
    const bool parameters_vary =
        stores && tiling_.is_columns &&
        std::ranges::any_of(shape.reduced, [](const Dimension& dimension) {
          return dimension.stride[Role::weight] != 0 || dimension.stride[Role::bias] != 0;
        });

    Launch launch = start_launch();
    Program& program = launch.program;
    append(program.constants, {{"SUMS", sums},
                               {"IS_SUMMARIZE", !stores},
                               {"IS_APPLY", phase == Phase::apply},
                               {"IS_GIVEN", is_given_},
                               {"ADDS", adds},
                               {"IS_ALIGNED", is_aligned},
                               {"IS_PAIRED", is_paired},
                               {"COLUMNS", is_paired ? 2 : 1},
                               {"HAS_RUNS", shape.reduced.size() > 1},
                               {"PARAMETERS_VARY", parameters_vary},
                               {"HAS_SUBGROUPS", shuffles},
                               {"LEAST_SHUFFLED", shuffles ? 4 : 1},
                               {"SLOTS", static_cast<int>(tiling_.slots)}});
    if (sums) program.files = {"team", "summary", "passes"};
    if (stores) append(program.files, {"transform", "apply"});
    if (stores && !is_aligned) program.files.emplace_back("store");
    if (stores && !tiling_.is_columns) program.files.emplace_back("row_store");
    program.files.emplace_back(tiling_.is_columns ? "columns" : "rows");
    const Unit input = is_aligned ? Unit::quad : Unit::word;
    program.accesses = accesses_of(phase, adds, input,
                                   is_aligned || is_paired ? input : unit_for_elements(dtype_));

    const Index pieces = count_pieces(shape);
    const Index teams = tiling_.workgroup / tiling_.team;
    launch.workgroup = tiling_.workgroup;
    launch.workgroups = tiling_.is_columns
                            ? ceil_div(shape.groups(), teams * (is_paired ? 2 : 1)) * pieces
                            : ceil_div(shape.groups() * pieces, teams);
    launch.uniforms.team = static_cast<std::uint32_t>(tiling_.team);
    launch.uniforms.pieces = static_cast<std::uint32_t>(pieces);
    launch.uniforms.piece_length = static_cast<std::uint32_t>(tiling_.piece_length);
    launch.uniforms.partial_stride = static_cast<std::int32_t>(partial_stride_);
    builder_.add(shape, std::move(launch));
  }

  const Problem& problem_;
  Builder builder_;
  Shape shape_;
  DType dtype_;
  bool is_given_;
  bool is_bundled_;
  Tiling tiling_{};
  bool adds_ = false;
  Index partial_stride_ = 0;
};

}  // namespace

Plan plan(const Problem& problem, const Target& target) { return Planner(problem, target).plan(); }

Plan plan(const MergeProblem& problem, const Target& target) {
  MergeProblem on_device = problem;
  std::vector<float> counts;
  if (problem.counts_on_host) {
    const auto [data, dtype] = problem.operands[MergeProblem::kCounts];
    const Index stride = problem.reduced()[0].stride[MergeProblem::kCounts];
    for (Index i = 0; i < problem.length; ++i)
      counts.push_back(static_cast<float>(read_number(data, dtype, i * stride)));
    on_device.drop(MergeProblem::kCounts);
  }
  if (problem.length == 0) {
    for (const int operand :
         {MergeProblem::kMeans, MergeProblem::kVariances, MergeProblem::kCounts})
      on_device.drop(operand);
  }
  Shape shape = shape_of(
      on_device, {Role::x, Role::addend, Role::residual, Role::mean, Role::variance}, target);
  if (!counts.empty()) {
    shape.tensors[Role::residual] = {
        {kUpload, 0, std::ssize(counts) * kWordBytes}, DType::float32, kWordBytes};
    shape.reduced[0].stride[Role::residual] = 1;
  }

  Launch launch = {.program = {.constants = {{"MERGES_MOMENTS", 1}},
                               .accesses = {{Role::x, Unit::word},
                                            {Role::addend, Unit::word},
                                            {Role::residual, Unit::word},
                                            {Role::mean, Unit::word, true},
                                            {Role::variance, Unit::word, true}}},
                   .dtype = on_device.operands[MergeProblem::kMeans].dtype};
  launch.uniforms.centres = 1;
  Builder builder(target);
  add_combine(shape, std::move(launch), builder);
  Plan result = builder.finish();
  result.upload = std::move(counts);
  return result;
}

}  // namespace normkit::webgpu
