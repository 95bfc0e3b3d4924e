// Plans reduce-then-transform problems.
#include <algorithm>
#include <cmath>
#include <utility>

#include "webgpu/planner/builder.hpp"
#include "webgpu/planner/tiling.hpp"

namespace normkit::webgpu {
namespace {

/// Beside fewer lines, a partial for each column would be too much memory.
constexpr Index kMinBundledLines = 64;
constexpr Index kPartsPerMember = 4;

struct Units {
  Unit x;
  Unit y;
  Unit parameters;
};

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
  append(launch.program.constants, {{"LEAST_SHUFFLED", 1}, {"COLUMNS", 1}, {"COMBINES", 1}});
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

/// In two parts, as the weight may cancel the first. Unless it is scaled, neither is subnormal.
void set_offset(double offset, Uniforms& uniforms) {
  if (offset != 0 && std::abs(offset) < 0x1p-60) uniforms.offset_exponent = std::ilogb(offset);
  const double scaled = std::ldexp(offset, -uniforms.offset_exponent);
  uniforms.offset_head = static_cast<float>(scaled);
  uniforms.offset_tail = static_cast<float>(scaled - uniforms.offset_head);
}

/// Only their ratios matter, which float32 may hold where it can't hold the counts.
std::vector<float> relative_counts(const MergeProblem& problem) {
  const Operand& given = problem.operands[MergeProblem::kCounts];
  const Index stride = problem.reduced()[0].stride[MergeProblem::kCounts];
  const auto count_at = [&](Index i) { return read_number(given.data, given.dtype, i * stride); };
  double largest = 0;
  for (Index i = 0; i < problem.length; ++i) largest = std::max(largest, count_at(i));
  const int exponent = to_wide(largest).exponent - 126;
  std::vector<float> counts(problem.length);
  for (Index i = 0; i < problem.length; ++i)
    counts[i] = static_cast<float>(std::ldexp(count_at(i), -exponent));
  return counts;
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
    is_columns_ =
        is_bundled_ || is_short || (problem.bundle == 1 && problem.groups_are_interleaved());
  }

  Schedule plan() {
    const BoxSizes sizes = fitting_sizes(shape_, builder_.capabilities());
    std::vector<Box> boxes = cut_into_boxes(shape_, sizes);
    const auto can_add = [&](const Box& box) {
      return !is_columns_ && row_access(box.shape).stores == RowStore::quads;
    };
    adds_ = shape_.has(Role::residual) && std::ranges::all_of(boxes, can_add);
    if (shape_.has(Role::residual) && !adds_) {
      Shape addition = shape_;
      addition.copy_role(Role::x, Role::y);
      builder_.add_elementwise(addition);
    }
    const bool is_whole = !is_bundled_ && shape_.length() <= tiling_of(Phase::whole).piece_length &&
                          boxes[0].shape.length() == shape_.length();
    if (is_given_ || is_whole) {
      for (Box& box : boxes)
        add_phase(is_given_ ? Phase::given : Phase::whole, std::move(box.shape));
    } else {
      add_slabs(sizes);
    }
    return builder_.finish();
  }

 private:
  /// Splits as many groups at a time as there is scratch memory for.
  void add_slabs(const BoxSizes& sizes) {
    Index boxes = 1;
    Index box_length = 1;
    for (std::size_t i = 0; i < shape_.reduced.size(); ++i) {
      boxes *= ceil_div(shape_.reduced[i].size, sizes[shape_.kept.size() + i]);
      box_length *= sizes[shape_.kept.size() + i];
    }
    const Index pieces = boxes * ceil_div(box_length, tiling_of(Phase::summarize).piece_length);
    const Index columns =
        std::max(builder_.capabilities().scratch_room() / ((pieces + 1) * kQuadBytes),
                 is_bundled_ ? shape_.kept[0].size : 1);
    for (Box& slab : cut_into_boxes(shape_, slab_sizes(shape_, columns))) {
      shape_ = std::move(slab.shape);
      add_split(sizes);
    }
  }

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
      const Index own_pieces = ceil_div(shape.length(), tiling_of(Phase::summarize).piece_length);
      Tensor own_partials = shape.tensor(Role::partials);
      own_partials.location.offset += pieces * columns * kQuadBytes;
      own_partials.further_bytes = (own_pieces - 1) * columns * kQuadBytes;
      shape.tensors[Role::partials] = own_partials;
      pieces += own_pieces;
      add_phase(Phase::summarize, std::move(shape));
    }
    builder_.require_scratch(partials + (pieces * columns * kQuadBytes));

    Shape parts = shape_;
    parts.reduced = {{pieces}};
    parts.reduced[0].stride[Role::partials] = columns;
    if (is_bundled_) reduce_first_kept(parts);
    parts.keep_only({Role::partials, Role::transforms, Role::mean, Role::variance, Role::rstd});
    Launch launch = start_launch();
    launch.label = {"merge_pieces", "a team to a group", 0};
    launch.program.files = {"transform"};
    launch.program.accesses = {{Role::partials, Unit::quad}, {Role::transforms, Unit::quad, true}};
    access_statistics(false, launch.program);
    launch.dtype = DType::float32;
    add_combine(parts, std::move(launch), builder_);

    if (!shape_.has(Role::y)) return;
    for (; !boxes.empty(); boxes.pop_back()) add_phase(Phase::apply, std::move(boxes.back().shape));
  }

  [[nodiscard]] Tiling tiling_of(Phase phase) const {
    return (is_columns_ ? tile_columns : tile_rows)(shape_, phase, builder_.capabilities());
  }

  [[nodiscard]] Launch start_launch() const {
    const Rule& rule = problem_.rule;
    Launch launch = {.program = {.constants = {{"IS_L1", rule.statistic == Statistic::l1_norm},
                                               {"CENTRES", rule.centres()}}},
                     .dtype = dtype_};
    const Wide eps = to_wide(rule.eps);
    Uniforms& uniforms = launch.uniforms;
    uniforms.divisor = static_cast<std::uint32_t>(rule.divisor);
    // An eps that is flushed to zero is negligible beside a plain spread.
    if (rule.divisor != Divisor::eps_beside_root && rule.floor < 0x1p100)
      uniforms.plain_floor = rule.narrow_floor;
    uniforms.eps_mantissa = eps.mantissa;
    uniforms.eps_exponent = eps.exponent;
    set_offset(problem_.epilogue.offset, uniforms);
    return launch;
  }

  /// A spare buffer for statistics that nobody asked for would make each call wait for the last.
  void access_statistics(bool adds, Program& program) const {
    const bool reports = shape_.has(Role::rstd) ||
                         (!is_given_ && (shape_.has(Role::mean) || shape_.has(Role::variance)));
    program.constants.emplace_back("REPORTS", reports);
    if (reports || is_given_) {
      program.accesses.push_back({Role::mean, Unit::word, !is_given_});
      // No fused add returns a variance, which would be a ninth storage buffer.
      if (!adds) program.accesses.push_back({Role::variance, Unit::word, !is_given_});
    }
    if (reports) program.accesses.push_back({Role::rstd, Unit::word, true});
  }

  /// Adds what only the kernel for rows has, and returns the units of x, y and the parameters.
  static Units choose_rows(const Shape& shape, bool stores, Program& program) {
    const RowAccess access = row_access(shape);
    const bool stores_held = stores && access.stores != RowStore::elements;
    append(program.constants, {{"COLUMNS", 1},
                               {"LOADS_QUADS", access.loads == RowLoad::quads},
                               {"IS_CONTIGUOUS", access.loads == RowLoad::words},
                               {"STORES_HELD", stores_held},
                               {"STORES_QUADS", stores && access.stores == RowStore::quads},
                               {"WEIGHT_FORM", stores_held ? static_cast<int>(access.weight) : 0},
                               {"BIAS_FORM", stores_held ? static_cast<int>(access.bias) : 0}});
    append(program.files, {"row_load", "rows"});
    if (stores) program.files.emplace_back(stores_held ? "row_store" : "element_store");
    if (stores && access.stores != RowStore::quads) program.files.emplace_back("store");
    const auto growth = size_of(shape.y_dtype()) <=> size_of(shape.tensor(Role::x).dtype);
    append(program.constants,
           {{"NARROWS", stores && growth < 0}, {"WIDENS", stores && growth > 0}});
    const Unit of_quads = growth < 0 ? Unit::word : Unit::quad;
    return {.x = access.loads == RowLoad::quads ? Unit::quad : Unit::word,
            .y = access.stores == RowStore::quads ? of_quads : unit_for_elements(shape.y_dtype()),
            .parameters = stores_held ? Unit::quad : Unit::word};
  }

  static Units choose_columns(const Shape& shape, bool stores, Program& program) {
    const bool is_paired = shape.is_paired();
    const auto has_parameters = [](const Dimension& dimension) {
      return dimension.stride[Role::weight] != 0 || dimension.stride[Role::bias] != 0;
    };
    append(program.constants,
           {{"COLUMNS", is_paired ? 2 : 1},
            {"IS_PAIRED", is_paired},
            {"PARAMETERS_VARY", stores && std::ranges::any_of(shape.reduced, has_parameters)}});
    program.files.emplace_back("columns");
    if (stores) program.files.emplace_back("store");
    return {.x = Unit::word,
            .y = is_paired ? Unit::word : unit_for_elements(shape.y_dtype()),
            .parameters = Unit::word};
  }

  void access_tensors(Phase phase, bool adds, const Units& units, Program& program) const {
    std::vector<Access>& accesses = program.accesses;
    accesses.push_back({Role::x, units.x, adds});
    if (adds) append(accesses, {{Role::addend, units.x}, {Role::residual, units.x}});
    if (phase == Phase::summarize) return accesses.push_back({Role::partials, Unit::quad, true});
    append(accesses, {{Role::y, units.y, true},
                      {Role::weight, units.parameters},
                      {Role::bias, units.parameters}});
    if (phase == Phase::apply) return accesses.push_back({Role::transforms, Unit::quad});
    access_statistics(adds, program);
  }

  void add_epilogue(const Shape& shape, Launch& launch) const {
    const Epilogue& epilogue = problem_.epilogue;
    Program& program = launch.program;
    launch.y_dtype = shape.y_dtype();
    launch.uniforms.factor = epilogue.narrow_slope;
    append(program.files, {"transform", "apply"});
    program.constants.emplace_back("HAS_OFFSET", epilogue.has_offset());
    if (!epilogue.has_activation()) return;
    program.files.emplace_back("activations");
    append(program.constants,
           {{"ACTIVATES", 1}, {choices::activation.at(static_cast<int>(epilogue.activation)), 1}});
  }

  [[nodiscard]] Label label_of(Phase phase, const Shape& shape) const {
    constexpr std::array kPhases = {"whole groups", "summarize", "apply", "given statistics"};
    const char* const name = kPhases.at(static_cast<int>(phase));
    const bool stores = phase != Phase::summarize && shape.has(Role::y);
    if (is_columns_)
      return {"columns", name, 1, stores && size_of(shape.y_dtype()) == 2 && !shape.is_paired()};
    const RowAccess access = row_access(shape);
    return {access.loads == RowLoad::quads ? "packed_rows" : "ragged_rows", name, 1,
            access.loads == RowLoad::elements || (stores && access.stores == RowStore::elements)};
  }

  void add_phase(Phase phase, Shape shape) {
    const bool sums = phase == Phase::whole || phase == Phase::summarize;
    const bool adds = adds_ && sums;
    const bool stores = phase != Phase::summarize;
    if (!adds) shape.tensors[Role::addend] = shape.tensors[Role::residual] = std::nullopt;
    const bool shuffles = sums && !is_columns_ && builder_.capabilities().has_subgroups;
    const Tiling tiling = tiling_of(phase);

    Launch launch = start_launch();
    Program& program = launch.program;
    append(program.constants, {{"SUMS", sums},
                               {"IS_WHOLE", phase == Phase::whole},
                               {"IS_SUMMARIZE", !stores},
                               {"IS_APPLY", phase == Phase::apply},
                               {"IS_GIVEN", is_given_},
                               {"INFINITY_GIVES_NAN", problem_.rule.infinite_variance_gives_nan},
                               {"ADDS", adds},
                               {"HAS_RUNS", shape.reduced.size() > 1},
                               {"HAS_SUBGROUPS", shuffles},
                               {"LEAST_SHUFFLED", shuffles ? 4 : 1},
                               {"IS_ALONE", tiling.is_alone},
                               {"WALKS", tiling.walks},
                               {"SLOTS", static_cast<int>(tiling.slots)}});
    if (sums) program.files = {"team", "summary", "passes"};
    if (stores) add_epilogue(shape, launch);
    const Units units = (is_columns_ ? choose_columns : choose_rows)(shape, stores, program);
    access_tensors(phase, adds, units, program);
    launch.label = label_of(phase, shape);

    const Index pieces = ceil_div(shape.length(), tiling.piece_length);
    const Index teams = tiling.workgroup / tiling.team;
    launch.workgroup = tiling.workgroup;
    launch.workgroups = is_columns_
                            ? ceil_div(shape.groups(), teams * (shape.is_paired() ? 2 : 1)) * pieces
                            : ceil_div(shape.groups() * pieces, teams);
    launch.uniforms.team = static_cast<std::uint32_t>(tiling.team);
    launch.uniforms.pieces = static_cast<std::uint32_t>(pieces);
    launch.uniforms.piece_length = static_cast<std::uint32_t>(tiling.piece_length);
    launch.uniforms.rounds = static_cast<std::uint32_t>(tiling.rounds);
    launch.uniforms.partial_stride = static_cast<std::int32_t>(partial_stride_);
    builder_.add(shape, std::move(launch));
  }

  const Problem& problem_;
  Builder builder_;
  Shape shape_;
  DType dtype_;
  bool is_given_;
  bool is_bundled_;
  bool is_columns_;
  bool adds_ = false;
  Index partial_stride_ = 0;
};

}  // namespace

Schedule plan(const Problem& problem, const Target& target) {
  return Planner(problem, target).plan();
}

Schedule plan(const MergeProblem& problem, const Target& target) {
  MergeProblem on_device = problem;
  std::vector<float> counts;
  if (problem.counts_on_host) {
    counts =
        target.is_only_explained ? std::vector<float>(problem.length) : relative_counts(problem);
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

  Launch launch = {.label = {"merge_moments", "a team to a group"},
                   .program = {.constants = {{"MERGES_MOMENTS", 1}, {"CENTRES", 1}, {"IS_L1", 0}},
                               .accesses = {{Role::x, Unit::word},
                                            {Role::addend, Unit::word},
                                            {Role::residual, Unit::word},
                                            {Role::mean, Unit::word, true},
                                            {Role::variance, Unit::word, true}}},
                   .dtype = on_device.operands[MergeProblem::kMeans].dtype};
  Builder builder(target);
  add_combine(shape, std::move(launch), builder);
  Schedule result = builder.finish();
  result.upload = std::move(counts);
  return result;
}

}  // namespace normkit::webgpu
