// Plans reduce-then-transform problems.
#include <algorithm>
#include <cmath>
#include <utility>

#include "webgpu/planner/builder.hpp"
#include "webgpu/planner/neighbours.hpp"
#include "webgpu/planner/tiling.hpp"

namespace normkit::webgpu {
namespace {

/// Beside fewer lines, a partial for each column would be too much memory.
constexpr Index kMinBundledLines = 64;
constexpr Index kPartsPerMember = 4;
constexpr Index kProductsPerMember = 8;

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
  const BoxSizes sizes = fitting_sizes_of_whole_groups(shape, builder.capabilities());
  for (const Box& box : cut_into_boxes(shape, sizes)) {
    launch.workgroups = ceil_div(box.shape.groups() * team, launch.workgroup);
    builder.add(box.shape, launch);
  }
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
      : rule_(problem.rule),
        epilogue_(problem.epilogue),
        builder_(target),
        shape_(shape_of(problem,
                        {Role::x, Role::y, Role::weight, Role::bias, Role::addend, Role::residual,
                         Role::mean, Role::variance, Role::rstd},
                        target)),
        dtype_(problem.operands[kX].dtype),
        parameter_dtype_(dtype_),
        is_given_(problem.rule.statistic == Statistic::given),
        is_bundled_(problem.bundle > 1 && problem.length >= kMinBundledLines && !is_given_) {
    if (problem.bundle > 1 && !is_given_) {
      separate_bundle(shape_, problem.bundle);
      if (!is_bundled_) reduce_first_kept(shape_);
    }
    is_columns_ =
        is_bundled_ || is_short() || (problem.bundle == 1 && problem.groups_are_interleaved());
  }

  Planner(const Fused& problem, const Target& target)
      : rule_(problem.rule),
        epilogue_(problem.epilogue),
        fused_(&problem),
        builder_(target),
        shape_(shape_of(problem, target)),
        dtype_(problem.dtype()),
        parameter_dtype_(problem.has(kAddend) ? problem.operands[kAddend].dtype : dtype_),
        is_given_(problem.rule.statistic == Statistic::given),
        is_columns_(!rotates() && !scales_x() && (is_short() || problem.groups_are_interleaved())) {
    if (is_columns_ || scales_x() || !runs_suit_columns()) return;
    shape_.kept.insert(shape_.kept.begin(), shape_.reduced[0]);
    shape_.reduced.erase(shape_.reduced.begin());
    is_columns_ = true;
    is_bundled_ = !is_given_;
  }

  Schedule plan() {
    const bool needs_whole_groups = rotates() || scales_x() || shape_.has(Role::values);
    const BoxSizes sizes = (needs_whole_groups ? fitting_sizes_of_whole_groups : fitting_sizes)(
        shape_, builder_.capabilities());
    std::vector<Box> boxes = cut_into_boxes(shape_, sizes);
    const Tiling whole = tiling_of(Phase::whole);
    is_split_ = !is_given_ && !scales_x() &&
                (is_bundled_ || shape_.length() > whole.piece_length ||
                 boxes[0].shape.length() != shape_.length());
    choose_what_to_fuse(boxes, whole);
    if (shape_.has(Role::residual) && !adds_) {
      Shape addition = shape_;
      addition.copy_role(Role::x, Role::y);
      builder_.add_elementwise(addition, {1, 1},
                               fused_ == nullptr ? Epilogue() : form_of(Role::x_scale));
    }
    if (is_split_) {
      add_slabs(sizes);
    } else {
      for (Box& box : boxes)
        add_results(is_given_ ? Phase::given : Phase::whole, std::move(box.shape));
    }
    return builder_.finish();
  }

 private:
  [[nodiscard]] bool rotates() const { return fused_ != nullptr && fused_->neighbours.pairs != 0; }
  [[nodiscard]] bool scales_x() const { return fused_ != nullptr && fused_->neighbours.scales_x; }
  [[nodiscard]] bool modulates() const {
    return shape_.has(Role::scale) || shape_.has(Role::shift);
  }

  [[nodiscard]] const Epilogue& form_of(Role role) const {
    return fused_->neighbours.forms.at(static_cast<int>(role) - static_cast<int>(Role::x_scale));
  }

  [[nodiscard]] bool is_short() const {
    return shape_.length() * shape_.tensor(Role::x).element_bytes < kQuadBytes;
  }

  /// Short runs that lie beside the next group's, as the channels of a channels-last group do.
  [[nodiscard]] bool runs_suit_columns() const {
    const Dimension& run = shape_.reduced[0];
    return run.size <= kMaxBundle && shape_.length() >= run.size * kMinBundledLines &&
           run.stride[Role::x] == 1 && shape_.kept[0].stride[Role::x] == run.size;
  }

  /// How many more tensors than the device can bind a kernel has that writes results.
  [[nodiscard]] Index excess_bindings(bool adds, bool quantizes) const {
    const auto count = [&](std::initializer_list<Role> roles) -> Index {
      return std::ranges::count_if(roles, [&](Role role) { return shape_.has(role); });
    };
    using enum Role;
    return count({x, weight, bias, scale, shift, cos, sin, positions}) +
           (quantizes ? count({y, values, scales}) : 1) +
           (is_split_ ? 1 : count({mean, variance, rstd})) +
           (adds || scales_x() ? count({addend, residual, x_scale}) : 0) -
           builder_.capabilities().max_storage_buffers;
  }

  /// Any other addition or quantizing is a kernel of its own, and gives the same bits.
  void choose_what_to_fuse(const std::vector<Box>& boxes, const Tiling& whole) {
    const auto all = [&](const auto& holds) {
      return std::ranges::all_of(boxes, holds, &Box::shape);
    };
    const bool holds_row = !is_split_ && !whole.walks;
    may_hold_ = !rotates() || (holds_row && all([&](const Shape& shape) {
                                 return can_rotate_held(*fused_, shape, whole) &&
                                        row_access(shape, true).stores == RowStore::quads;
                               }));
    const auto has_quads = [&](const Shape& shape) {
      return !is_columns_ && !scales_x() && row_access(shape, may_hold_).stores == RowStore::quads;
    };
    quantizes_ = shape_.has(Role::values) && holds_row && excess_bindings(false, true) <= 0 &&
                 all([&](const Shape& shape) {
                   return has_quads(shape) && can_quantize_held(*fused_, shape);
                 });
    adds_ = shape_.has(Role::residual) && excess_bindings(true, quantizes_) <= 0 && all(has_quads);
  }

  /// Adds a phase that writes results. What it needs in scratch memory, it has for a slab at a
  /// time.
  void add_results(Phase phase, Shape shape) {
    if (fused_ == nullptr) return add_phase(phase, std::move(shape));
    if (!adds_ && !scales_x()) shape.drop(Role::x_scale);
    const bool quantizes_apart = shape.has(Role::values) && !quantizes_;
    const bool lacks_y = quantizes_apart && !shape.has(Role::y);
    const std::vector<Role> staged = roles_to_stage(shape, excess_bindings(adds_, quantizes_));
    const Index group_bytes =
        (std::ssize(staged) + (lacks_y ? 1 : 0)) * kWordBytes * shape.length();
    const Index groups =
        group_bytes == 0 ? shape.groups() : builder_.capabilities().scratch_room() / group_bytes;
    for (Box& slab : cut_into_boxes(shape, slab_sizes(shape, groups))) {
      Index offset = round_up(split_bytes_, builder_.capabilities().binding_alignment);
      if (lacks_y) offset = place_y_in_scratch(slab.shape, offset, builder_);
      for (const Role role : staged) offset = stage(slab.shape, role, offset, builder_);
      scales_x() ? add_products(slab.shape) : add_phase(phase, slab.shape);
      if (quantizes_apart) add_quantizing(*fused_, std::move(slab.shape), builder_);
    }
  }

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
    split_bytes_ = partials + (pieces * columns * kQuadBytes);
    builder_.require_scratch(split_bytes_);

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

    if (!shape_.has(Role::y) && !shape_.has(Role::values)) return;
    for (; !boxes.empty(); boxes.pop_back())
      add_results(Phase::apply, std::move(boxes.back().shape));
  }

  [[nodiscard]] Tiling tiling_of(Phase phase) const {
    return (is_columns_ ? tile_columns : tile_rows)(shape_, phase, builder_.capabilities());
  }

  [[nodiscard]] Launch start_launch() const {
    const Rule& rule = rule_;
    Launch launch = {
        .program = {.constants = {{"IS_L1", rule.statistic == Statistic::l1_norm},
                                  {"CENTRES", rule.centres()},
                                  {"PARAMETER_DTYPE", static_cast<int>(parameter_dtype_)}},
                    .binds_absent = fused_ == nullptr},
        .dtype = dtype_};
    const Wide eps = to_wide(rule.eps);
    Uniforms& uniforms = launch.uniforms;
    uniforms.divisor = static_cast<std::uint32_t>(rule.divisor);
    // An eps that is flushed to zero is negligible beside a plain spread.
    if (rule.divisor != Divisor::eps_beside_root && rule.floor < 0x1p100)
      uniforms.plain_floor = rule.narrow_floor;
    uniforms.eps_mantissa = eps.mantissa;
    uniforms.eps_exponent = eps.exponent;
    const Offset offset = to_offset(epilogue_.offset);
    uniforms.offset_head = offset.head;
    uniforms.offset_tail = offset.tail;
    uniforms.offset_exponent = offset.exponent;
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
  Units choose_rows(const Shape& shape, bool stores, Launch& launch) const {
    Program& program = launch.program;
    const RowAccess access = row_access(shape, may_hold_);
    const bool stores_held = stores && access.stores != RowStore::elements;
    append(program.constants, {{"COLUMNS", 1},
                               {"LOADS_QUADS", access.loads == RowLoad::quads},
                               {"IS_CONTIGUOUS", access.loads == RowLoad::words},
                               {"STORES_HELD", stores_held},
                               {"STORES_QUADS", stores && access.stores == RowStore::quads},
                               {"WEIGHT_FORM", stores_held ? static_cast<int>(access.weight) : 0},
                               {"BIAS_FORM", stores_held ? static_cast<int>(access.bias) : 0}});
    append(program.files, {"row_load", "rows"});
    if (stores_held || shape.has(Role::residual)) program.files.emplace_back("row_parameters");
    if (stores_held) {
      program.files.emplace_back("row_store");
      if (rotates()) add_held_rotation(*fused_, shape, tiling_of(Phase::whole), launch);
      if (quantizes_) add_held_quantizing(*fused_, shape, tiling_of(Phase::whole), launch);
    } else if (stores && (rotates() || modulates())) {
      add_pair_store(shape, launch);
    } else if (stores) {
      program.files.emplace_back("element_store");
    }
    if (stores && access.stores != RowStore::quads) program.files.emplace_back("store");
    const auto growth = size_of(shape.y_dtype()) <=> size_of(shape.tensor(Role::x).dtype);
    append(program.constants,
           {{"NARROWS", stores && growth < 0}, {"WIDENS", stores && growth > 0}});
    const Unit of_quads = growth < 0 ? Unit::word : Unit::quad;
    return {.x = access.loads == RowLoad::quads ? Unit::quad : Unit::word,
            .y = access.stores == RowStore::quads ? of_quads : unit_for_elements(shape.y_dtype()),
            .parameters = stores_held ? Unit::quad : Unit::word};
  }

  void add_pair_store(const Shape& shape, Launch& launch) const {
    launch.program.files.emplace_back("pairs");
    append(launch.program.constants,
           {{"STORES_PAIRS", 1}, {"INTERLEAVES", fused_->neighbours.is_interleaved}});
    if (rotates()) add_rotation(*fused_, shape, Unit::word, launch);
  }

  static Units choose_columns(const Shape& shape, bool stores, Program& program) {
    const bool is_paired = shape.is_paired();
    const auto varies = [&](Role role) {
      return stores && std::ranges::any_of(shape.reduced, [&](const Dimension& dimension) {
               return dimension.stride[role] != 0;
             });
    };
    const auto& across = shape.kept[0].stride;
    append(program.constants,
           {{"COLUMNS", is_paired ? 2 : 1},
            {"IS_PAIRED", is_paired},
            {"WEIGHT_VARIES", varies(Role::weight)},
            {"BIAS_VARIES", varies(Role::bias)},
            {"SHARES_PARAMETERS", stores && across[Role::weight] == 0 && across[Role::bias] == 0}});
    program.files.emplace_back("columns");
    if (stores) program.files.emplace_back("store");
    return {.x = Unit::word,
            .y = is_paired ? Unit::word : unit_for_elements(shape.y_dtype()),
            .parameters = Unit::word};
  }

  void access_tensors(const Shape& shape, Phase phase, const Units& units, Launch& launch) const {
    const bool adds = shape.has(Role::residual);
    const auto access_operand = [&](Role role, Unit unit) {
      if (!shape.has(role)) return;
      const int along_rows =
          unit == Unit::quad ? static_cast<int>(form_along_rows(shape, role)) : 0;
      add_operand(shape, role, form_of(role), unit,
                  is_columns_ ? static_cast<int>(form_along_columns(shape, role)) : along_rows,
                  launch);
    };
    std::vector<Access>& accesses = launch.program.accesses;
    accesses.insert(accesses.begin(), {Role::x, units.x, adds});
    if (adds) append(accesses, {{Role::addend, units.x}, {Role::residual, units.x}});
    access_operand(Role::x_scale, units.x);
    if (phase == Phase::summarize) return accesses.push_back({Role::partials, Unit::quad, true});
    append(accesses, {{Role::y, units.y, true},
                      {Role::weight, units.parameters},
                      {Role::bias, units.parameters}});
    for (const Role role : {Role::scale, Role::shift}) access_operand(role, units.parameters);
    if (phase == Phase::apply) return accesses.push_back({Role::transforms, Unit::quad});
    access_statistics(adds, launch.program);
  }

  void add_epilogue(const Shape& shape, Launch& launch) const {
    Program& program = launch.program;
    launch.y_dtype = shape.y_dtype();
    append(program.files, {"transform", "apply"});
    append(program.constants, {{"HAS_OFFSET", epilogue_.has_offset()},
                               {"MODULATES", modulates()},
                               {"ACTIVATION", static_cast<int>(epilogue_.activation)}});
    include_activation(epilogue_, launch);
  }

  [[nodiscard]] Label label_of(Phase phase, const Shape& shape) const {
    constexpr std::array kPhases = {"whole groups", "summarize", "apply", "given statistics"};
    const char* const name = kPhases.at(static_cast<int>(phase));
    const bool stores = phase != Phase::summarize && shape.has(Role::y);
    if (is_columns_)
      return {"columns", name, 1, stores && size_of(shape.y_dtype()) == 2 && !shape.is_paired()};
    const RowAccess access = row_access(shape, may_hold_);
    return {access.loads == RowLoad::quads ? "packed_rows" : "ragged_rows", name, 1,
            access.loads == RowLoad::elements || (stores && access.stores == RowStore::elements)};
  }

  void add_products(const Shape& shape) {
    Launch launch = start_launch();
    launch.label = {"products", "a team to a group", 1, true};
    launch.program.files = {"team", "summary", "store", "products"};
    append(launch.program.constants, {{"SCALES_X", 1}, {"IS_GIVEN", 0}, {"LEAST_SHUFFLED", 1}});
    add_epilogue(shape, launch);
    add_pair_store(shape, launch);
    access_tensors(shape, Phase::whole,
                   {Unit::word, unit_for_elements(shape.y_dtype()), Unit::word}, launch);
    const Index team = std::min(ceil_to_power_of_two(ceil_div(shape.length(), kProductsPerMember)),
                                builder_.capabilities().max_workgroup);
    launch.workgroup = std::max(team, builder_.capabilities().usual_workgroup());
    launch.workgroups = ceil_div(shape.groups() * team, launch.workgroup);
    launch.uniforms.team = static_cast<std::uint32_t>(team);
    builder_.add(shape, std::move(launch));
  }

  void add_phase(Phase phase, Shape shape) {
    const bool sums = phase == Phase::whole || phase == Phase::summarize;
    const bool adds = adds_ && sums;
    const bool stores = phase != Phase::summarize;
    if (!adds) {
      for (const Role role : {Role::addend, Role::residual, Role::x_scale}) shape.drop(role);
    }
    const bool shuffles = sums && !is_columns_ && builder_.capabilities().has_subgroups;
    const Tiling tiling = tiling_of(phase);

    Launch launch = start_launch();
    Program& program = launch.program;
    append(program.constants, {{"SUMS", sums},
                               {"IS_WHOLE", phase == Phase::whole},
                               {"IS_SUMMARIZE", !stores},
                               {"IS_APPLY", phase == Phase::apply},
                               {"IS_GIVEN", is_given_},
                               {"INFINITY_GIVES_NAN", rule_.infinite_variance_gives_nan},
                               {"ADDS", adds},
                               {"HAS_RUNS", shape.reduced.size() > 1},
                               {"HAS_SUBGROUPS", shuffles},
                               {"LEAST_SHUFFLED", shuffles ? 4 : 1},
                               {"IS_ALONE", tiling.is_alone},
                               {"WALKS", tiling.walks},
                               {"SLOTS", static_cast<int>(tiling.slots)}});
    if (sums) program.files = {"team", "summary", "passes"};
    if (stores) add_epilogue(shape, launch);
    const Units units =
        is_columns_ ? choose_columns(shape, stores, program) : choose_rows(shape, stores, launch);
    access_tensors(shape, phase, units, launch);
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

  const Rule& rule_;
  const Epilogue& epilogue_;
  const Fused* fused_ = nullptr;
  Builder builder_;
  Shape shape_;
  DType dtype_;
  DType parameter_dtype_;  ///< Of the addend, and of the parameters that aren't float32.
  bool is_given_;
  bool is_bundled_ = false;
  bool is_columns_;
  bool is_split_ = false;
  bool may_hold_ = true;
  bool adds_ = false;
  bool quantizes_ = false;
  Index split_bytes_ = 0;  ///< Of scratch memory, for partials and transforms.
  Index partial_stride_ = 0;
};

}  // namespace

Schedule plan(const Problem& problem, const Target& target) {
  return Planner(problem, target).plan();
}

Schedule plan(const Fused& problem, const Target& target) {
  if (!problem.only_quantizes) return Planner(problem, target).plan();
  Shape shape = shape_of(problem, target);
  shape.copy_role(Role::x, Role::y);
  shape.drop(Role::x);
  Builder builder(target);
  for (Box& box : cut_into_boxes(shape, fitting_sizes_of_whole_groups(shape, target.capabilities)))
    add_quantizing(problem, std::move(box.shape), builder);
  return builder.finish();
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
