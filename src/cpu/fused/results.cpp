// The forward pass of a norm with neighbours. A tile is summed, and then each of its blocks goes
// through the stages of the epilogue. A tile of one block is read once.
#include "core/fail.hpp"
#include "cpu/fused/walker.hpp"
#include "cpu/schedules.hpp"

namespace normkit::cpu {
namespace {

/// A task of given statistics takes about this many blocks, of any tiles.
constexpr Index kBlocksPerTask = 16;

Cut cut_of(const Fused& problem) {
  return {problem, problem.neighbours.pairs != 0 || problem.has(kValues)};
}

bool has_plain_rows(const Fused& problem) {
  Problem rows = plain_problem(problem);
  rows.axes[1] = rows.reduced()[0];
  rows.kept_rank = 1;
  // What is rotated goes to a buffer first.
  if (problem.neighbours.pairs != 0) rows.drop(kY);
  return is_one_tile(rows);
}

/// It is several times as quick as the stages, and gives the very y that a call has without values.
bool takes_plain_kernel(const Fused& problem) {
  if (problem.only_quantizes) return false;
  if (problem.neighbours.pairs == 0) return problem.has(kValues) && problem.has_plain_y();
  return !problem.has(kXScale) && !problem.has(kYScale) && !problem.has(kYShift) &&
         !problem.epilogue.has_activation() && has_plain_rows(problem);
}

template <class C>
class ResultWalker : BlockWalker<C, Fused> {
  using Base = BlockWalker<C, Fused>;
  using Base::cut_;
  using Base::kernels_;
  using Base::problem_;

 public:
  ResultWalker(const Fused& problem, const Cut& cut, Arena& arena)
      : Base(problem, cut, arena),
        results_(this->take_buffer(arena)),
        plain_y_(takes_plain_kernel(problem) ? this->take_buffer(arena) : nullptr),
        bytes_(problem.has(kValues) ? arena.take<std::uint8_t>(cut.pitch()) : nullptr) {}

  /// Only given statistics let the blocks be fewer than all.
  void run(Index tile, Index first_block, Index end_block) {
    const Block first = cut_.block(tile, first_block);
    if (problem_.only_quantizes) return quantize(first, this->input(kX, first));
    if (plain_y_ != nullptr) {
      run_plain_kernel(first);
      return problem_.neighbours.pairs != 0 ? store(first)
                                            : quantize(first, this->buffered(results_));
    }
    if (problem_.has(kResidual))
      this->for_each_block(tile, [&](const Block& block) { add(block); });
    this->summarize(tile);
    bool has_careful = false;
    for (Index slot = 0; slot < first.groups(); ++slot) {
      const auto [transform, report] = this->outcome(slot, first.group + slot);
      this->set(slot, {transform, 0, 0});
      if (first_block == 0 && problem_.has_report())
        problem_.write_report(first.group + slot, report);
      has_careful |= this->is_careful_[slot];
    }
    if (!has_careful) {
      for (Index number = first_block; number < end_block; ++number)
        apply(cut_.block(tile, number));
      return;
    }
    // The others keep the bits that they have in any batch.
    for (Index slot = 0; slot < first.groups(); ++slot) {
      if (this->is_careful_[slot]) {
        Alone alone;
        CarefulResults<C>(problem_, first.group + slot).run(problem_.length, alone);
        continue;
      }
      this->set(0, this->get(slot));
      this->for_each_block(tile, [&](Block block) {
        block.group += slot;
        (block.shape.columns_are_groups ? block.shape.width : block.shape.lines) = 1;
        apply(block);
      });
    }
  }

 private:
  void add(const Block& block) {
    kernels_.multiply(block.shape, this->input(kAddend, block), this->input(kXScale, block),
                      this->input(kResidual, block), this->product_);
    kernels_.write(block.shape, this->buffered(this->product_), this->streamed(kX, block));
  }

  void apply(const Block& block) {
    const Buffered<C> s = this->normalized_input(block);
    const Modulation<C> by = this->modulation(block);
    if (kernels_.modulate(this->computing(block), s, this->groups_, by, problem_.rule.centres(),
                          results_))
      mend(block, s, by);
    const Epilogue& epilogue = problem_.epilogue;
    if (epilogue.has_activation())
      kernels_.activate(this->computing(block), results_, {epilogue.activation, epilogue.slope, 0},
                        nullptr);
    store(block);
  }

  void store(const Block& block) {
    if (problem_.neighbours.pairs != 0) this->rotate(block, results_, 1);
    if (problem_.has(kY))
      kernels_.write(block.shape, this->buffered(results_), this->streamed(kY, block));
    if (!problem_.has(kValues)) return;
    kernels_.round(block.shape, results_, problem_.neighbours.y_dtype);
    quantize(block, this->buffered(results_));
  }

  void mend(const Block& block, Buffered<C> s, const Modulation<C>& by) const {
    for (Index slot = 0; slot < block.groups(); ++slot) {
      const Transform<C> own = this->get(slot);
      for (Index i = 0; i < block.elements() && !std::isnan(own.gain); ++i) {
        const auto of = [&](Buffered<C> values) {
          return values.data[block.at(slot, i, values.pitch)];
        };
        const C normalized = (((of(s) * own.scale) - own.pivot) * own.gain) + own.shift;
        C& z = results_[block.at(slot, i, cut_.pitch())];
        if (needs_care(problem_.rule.centres(), of(s), normalized, of(by.weight),
                       (normalized * of(by.weight)) + of(by.bias), of(by.scale), z))
          z = preactivate_carefully(problem_, block.group + slot, block.element + i, own);
      }
    }
  }

  /// Leaves y in the results, or what is to be rotated.
  void run_plain_kernel(const Block& block) {
    Tile tile = {block.shape.lines,
                 block.shape.width,
                 block.shape.width,
                 {},  // NOLINT(*-invalid-enum-default-initialization): each has its own default.
                 problem_.rule,
                 problem_.epilogue,
                 1,
                 false,
                 true,
                 nullptr,
                 1,
                 nullptr};
    for (int role = 0; role < kForwardRoles; ++role) {
      if (!problem_.has(role)) continue;
      const Strided own = Base::strided(problem_, role, block);
      tile.operands[role] = {own.data, own.dtype, own.line_stride, own.stride};
    }
    TileOperand& y = tile.operands[kY];
    const bool rotates = problem_.neighbours.pairs != 0;
    if (rotates) y = {results_, kDTypeOf<C>, block.shape.pitch, 1};
    if (y.data == nullptr) y = {plain_y_, problem_.neighbours.y_dtype, block.shape.width, 1};
    kernels().rows[problem_.dtype()](tile);
    if (!rotates) kernels_.read(block.shape, {y.data, y.dtype, y.group_stride, 1}, results_);
  }

  void quantize(const Block& block, Buffered<C> y) const {
    const Neighbours& neighbours = problem_.neighbours;
    const Strided values = Base::strided(problem_, kValues, block);
    const Operand& scales = problem_.operands[kScales];
    const Index width = block.shape.width;
    const Index first_scale = problem_.kept().offset(kScales, block.group);
    auto divisor = static_cast<float>(problem_.read(kGivenScale, 0));
    for (Index line = 0; line < block.shape.lines; ++line) {
      std::uint8_t* const own =
          static_cast<std::uint8_t*>(values.data) + (line * values.line_stride);
      std::uint8_t* const to = values.stride == 1 ? own : bytes_;
      Index at = first_scale + (line * problem_.kept()[0].stride[kScales]);
      for (Index i = 0; i < width;
           i += neighbours.block, at += problem_.reduced()[0].stride[kScales]) {
        const Index count = std::min(neighbours.block, width - i);
        if (scales.data != nullptr) {
          divisor = divisor_of_block(kernels_.largest_magnitude(y.line(line) + i, count),
                                     neighbours.min_amax, values.dtype, scales.dtype);
          write_scale(scales, at, divisor);
        }
        kernels_.quantize(y.line(line) + i, count, divisor, values.dtype, to + i);
      }
      for (Index i = 0; i < width && to != own; ++i) own[i * values.stride] = to[i];
    }
  }

  C* results_;
  C* plain_y_;
  std::uint8_t* bytes_;
};

/// With no workspace it only counts the bytes of one.
template <class C>
Index walk(const Fused& problem, const Workers& workers, std::byte* workspace) {
  const Cut cut = cut_of(problem);
  Arena arena(workspace);
  const Walkers<ResultWalker<C>> walkers(workers.count(), arena, problem, cut);
  if (workspace == nullptr) return arena.used();
  if (problem.length == 0) {
    Alone alone;
    for (Index group = 0; group < problem.groups; ++group)
      CarefulResults<C>(problem, group).run(0, alone);
    return 0;
  }
  const Index blocks = cut.blocks();
  const Index per_part =
      problem.rule.statistic == Statistic::given ? std::min(blocks, 4 * kBlocksPerTask) : blocks;
  const Index parts = ceil_div(blocks, per_part);
  const Index items = cut.tiles() * parts;
  const Index per_task = ceil_div(kBlocksPerTask, per_part);
  workers.for_each(ceil_div(items, per_task), [&](Index task, int worker) {
    for (Index item = task * per_task; item < std::min((task + 1) * per_task, items); ++item) {
      const Index first = item / cut.tiles() * per_part;
      walkers[worker].run(item % cut.tiles(), first, std::min(first + per_part, blocks));
    }
  });
  return 0;
}

Index walk(const Fused& problem, const Workers& workers, std::byte* workspace) {
  return (problem.dtype() == DType::float64 ? walk<double> : walk<float>)(problem, workers,
                                                                          workspace);
}

}  // namespace

bool quantizes_within(const Fused& problem) {
  // Without the values, interleaved groups are summed as columns, which gives y other bits.
  if (!problem.has_plain_y())
    return problem.neighbours.pairs != 0 || !problem.groups_are_interleaved();
  return has_plain_rows(problem);
}

Schedule schedule(const Fused& problem, Threads& threads) {
  const Workers workers =
      threads.for_bytes(problem.groups * problem.length * problem.element_bytes(kX));
  return {workers, walk(problem, workers, nullptr)};
}

Explanation::Kernel describe(const Fused& problem, const Schedule& /*schedule*/) {
  const Cut cut = cut_of(problem);
  const bool is_read_once =
      problem.rule.statistic == Statistic::given ||
      cut.groups_of_tile() * problem.length * problem.element_bytes(kX) <= kCachedTileBytes;
  return {
      cut.columns_are_groups() ? "fused_columns" : "fused_rows",
      join(cut.tiles(), " tiles of ", cut.groups_of_tile(), " groups in ", cut.blocks(), " blocks"),
      is_read_once ? 1 : 2,
      !cut.columns_are_groups() && problem.length > 1 && problem.reduced()[0].stride[kX] != 1};
}

void run(const Fused& problem, const Schedule& schedule, std::byte* workspace) {
  walk(problem, schedule.workers, workspace);
}

}  // namespace normkit::cpu
