// The backward pass of a norm with neighbours. A tile is summed for its statistics, then for its
// groups' Σg and Σg·x̂, and then gives dx. A tile of one block is read once.
//
// An output that is a sum has a float64 table in each *band*, a fixed range of tiles that one
// thread takes in order. For float64 input a second table follows, into which the first is carried.
#include "core/careful_gradients.hpp"
#include "core/fail.hpp"
#include "core/underflow.hpp"
#include "cpu/fused/walker.hpp"
#include "cpu/schedules.hpp"

namespace normkit::cpu {
namespace {

constexpr std::array kSummed = {kDweight, kDbias, kDxScale, kDyScale, kDyShift};
constexpr Index kMaxBands = 32;

Cut cut_of(const Gradients& problem) { return {problem, problem.neighbours.pairs != 0}; }

bool is_summed(const Gradients& problem, Role role) {
  return problem.has(role) &&
         (role < kDxScale || !problem.is_whole(role) || problem.groups * problem.length == 0);
}

/// The problem's axes, with each summed output's strides in its table.
class Tables {
 public:
  Layout<kGradientRoles> layout;
  Index bands;

  Tables(const Gradients& problem, const Cut& cut, Arena& arena)
      : layout(problem), cut_(cut), parts_(problem.dtype() == DType::float64 ? 2 : 1) {
    for (const Role role : kSummed) {
      if (is_summed(problem, role)) number_densely(role);
    }
    const Index budget =
        std::max(problem.groups * problem.length * problem.element_bytes(kX) / 25, Index{1} << 20);
    bands = problem.length == 0 ? 0 : std::min(cut.tiles(), kMaxBands);
    while (bands > 1 && parts_ * entries() * Index{sizeof(double)} > budget) bands /= 2;
    for (const Role role : kSummed) {
      for (Index band = 0; band < bands && sizes_[role] != 0; ++band) {
        const auto [first, end] = range(role, band);
        tables_[role - kDweight][band] = arena.take<double>(parts_ * (end - first));
      }
    }
  }

  [[nodiscard]] Index first_tile(Index band) const { return cut_.tiles() * band / bands; }

  /// Clears a band's tables, and returns a layout whose summed outputs they are.
  [[nodiscard]] Layout<kGradientRoles> open(Index band) const {
    Layout<kGradientRoles> own = layout;
    for (const Role role : kSummed) {
      if (sizes_[role] == 0) continue;
      const auto [first, end] = range(role, band);
      double* const table = tables_[role - kDweight][band];
      std::fill_n(table, parts_ * (end - first), 0.0);
      // Only the band's own range of this is ever used.
      const std::uintptr_t origin = reinterpret_cast<std::uintptr_t>(table) -
                                    (static_cast<std::uintptr_t>(first) * sizeof(double));
      own.operands[role] = {reinterpret_cast<void*>(origin),
                            DType::float64};  // NOLINT(*-no-int-to-ptr)
    }
    return own;
  }

  /// Returns how many entries it has gone through.
  Index carry(Index band) const {
    Index count = 0;
    for (const Role role : kSummed) {
      if (sizes_[role] == 0) continue;
      const auto [first, end] = range(role, band);
      double* const low = tables_[role - kDweight][band];
      carry_into(low + (end - first), low, end - first);
      count += end - first;
    }
    return count;
  }

  void write(const Gradients& problem, Role role, const Workers& workers) const {
    enum : std::uint8_t { kEntry, kGroup, kElement, kOutput };
    AxisTable<4> axes({}, 0);
    std::array<Index, 2> numbers = {1, 1};
    for (int i = 0; i < problem.kept_rank + problem.reduced_rank; ++i) {
      const Axis<kGradientRoles>& axis = problem.axes[i];
      const int side = i < problem.kept_rank ? 0 : 1;
      if (axis.stride[role] != 0) {
        Axis<4>& own = axes.axes[axes.rank++] = {
            axis.size, {layout.axes[i].stride[role], 0, 0, axis.stride[role]}};
        own.stride[kGroup + side] = numbers[side];
      }
      numbers[side] *= axis.size;
    }
    Layout<4> elements;
    elements.arrange(axes);
    std::array<std::pair<Index, Index>, kMaxBands> ranges;
    for (Index band = 0; band < bands; ++band) ranges[band] = range(role, band);
    const auto output = problem.operands[role];
    workers.for_each_in_tasks(elements.groups, 2048, [&](Index number) {
      const std::array<Index, 4> at = elements.kept().offsets(number);
      CompensatedSum<double> total;
      for (Index band = 0; band < bands; ++band) {
        const auto [first, end] = ranges[band];
        if (at[kEntry] < first || at[kEntry] >= end) continue;
        const double* const own = tables_[role - kDweight][band] + (at[kEntry] - first);
        total.add(parts_ == 1 ? own[0] : own[0] + own[end - first]);
      }
      double sum = total.total;
      if (bands != 0) sum *= slope_of_operand<double>(problem, role, at[kGroup], at[kElement]);
      write_float(output.data, output.dtype, at[kOutput], sum);
    });
  }

 private:
  /// A block's columns come first, and the outermost kept axis last.
  void number_densely(Role role) {
    Index& size = sizes_[role] = 1;
    const auto number = [&](int i) {
      Axis<kGradientRoles>& axis = layout.axes[i];
      if (axis.stride[role] != 0) axis.stride[role] = std::exchange(size, size * axis.size);
    };
    if (cut_.columns_are_groups()) number(0);
    for (int i = 0; i < layout.reduced_rank; ++i) number(layout.kept_rank + i);
    for (int i = cut_.columns_are_groups() ? 1 : 0; i < layout.kept_rank; ++i) number(i);
  }

  /// The entries that a band adds to.
  [[nodiscard]] std::pair<Index, Index> range(Role role, Index band) const {
    const Axis<kGradientRoles>& outermost = layout.kept()[layout.kept_rank - 1];
    const Index stride = outermost.stride[role];
    if (stride * outermost.size != sizes_[role]) return {0, sizes_[role]};
    const Index groups_of_each = layout.groups / outermost.size;
    const Block last = cut_.block(first_tile(band + 1) - 1, 0);
    return {cut_.block(first_tile(band), 0).group / groups_of_each * stride,
            (((last.group + last.groups() - 1) / groups_of_each) + 1) * stride};
  }

  [[nodiscard]] Index entries() const {
    Index count = 0;
    for (const Role role : kSummed) {
      for (Index band = 0; band < bands && sizes_[role] != 0; ++band)
        count += range(role, band).second - range(role, band).first - (sizes_[role] / bands);
    }
    return count;
  }

  const Cut& cut_;
  Index parts_;
  std::array<Index, kGradientRoles> sizes_{};
  std::array<std::array<double*, kMaxBands>, kDyShift - kDweight + 1> tables_{};
};

template <class C>
class GradientWalker : BlockWalker<C, Gradients> {
  using Base = BlockWalker<C, Gradients>;
  using Base::buffered;
  using Base::cut_;
  using Base::groups_;
  using Base::input;
  using Base::kernels_;
  using Base::problem_;
  using Sums = Layout<kGradientRoles>;

 public:
  GradientWalker(const Gradients& problem, const Cut& cut, Arena& arena)
      : Base(problem, cut, arena),
        normalized_(this->take_buffer(arena)),
        g_(this->take_buffer(arena)),
        work_(this->take_buffer(arena)),
        slopes_(problem.epilogue.has_activation() ? this->take_buffer(arena) : nullptr),
        rotated_(problem.neighbours.pairs != 0 ? this->take_buffer(arena) : nullptr) {
    for (const int operand : {kXScale, kYScale, kYShift}) {
      if (problem.is_whole(operand - kXScale + kDxScale) &&
          problem.neighbours.form(operand).has_activation())
        this->held_[operand].slopes = this->take_buffer(arena);
    }
  }

  void run_band(const Tables& tables, Index band) {
    const Sums sums = tables.open(band);
    Index due = 0;
    const auto carry = [&] {
      // After a few additions to each entry, and never for more work than those were.
      due -= cut_.buffer_elements();
      if (std::is_same_v<C, double> && due < 0) due = 4 * tables.carry(band);
    };
    for (Index tile = tables.first_tile(band); tile < tables.first_tile(band + 1); ++tile)
      run(tile, sums, carry);
  }

 private:
  template <class Carry>
  void run(Index tile, const Sums& sums, const Carry& carry) {
    const Block first = cut_.block(tile, 0);
    const bool is_given = problem_.rule.statistic == Statistic::given;
    this->summarize(tile);
    bool is_careful = false;
    for (Index slot = 0; slot < first.groups(); ++slot) {
      this->set(slot, start(slot, first.group + slot));
      is_careful |= this->is_careful_[slot];
    }
    if (is_careful) return run_carefully(first, sums);

    this->clear_totals(first.groups());
    this->for_each_block(tile, [&](const Block& block) {
      weigh(block, groups_);
      pass_back_epilogue(block, sums);
      if (is_given) differentiate(block, sums);
      this->carry_totals(first.groups());
      carry();
    });
    this->gather_totals(first.groups());
    for (Index slot = 0; slot < first.groups(); ++slot) finish(slot, first.group + slot);
    if (!is_given) {
      BlockGroups<C> without_totals = groups_;
      without_totals.totals = {};
      this->for_each_block(tile, [&](const Block& block) {
        if (cut_.blocks() > 1) weigh(block, without_totals);
        differentiate(block, sums);
        carry();
      });
    }
    for (Index slot = 0; slot < first.groups(); ++slot) {
      if (!this->is_careful_[slot]) continue;
      Alone alone;
      CarefulGradients<C> own(problem_, first.group + slot);
      if (is_given || own.has_terms(problem_.length, alone)) own.run(problem_.length, alone);
    }
  }

  [[nodiscard]] Coefficients<C> start(Index slot, Index group) const {
    const Rule& rule = problem_.rule;
    const Summary<double> summary = this->wide_summary(slot, group);
    if (rule.statistic == Statistic::given) {
      return {given_transform<C>(rule, {summary.pivot, summary.variance, 0}),
              static_cast<C>(problem_.read(kGMean, group)),
              static_cast<C>(problem_.read(kGxMean, group))};
    }
    const double norm =
        rule.statistic == Statistic::l1_norm ? summary.variance : std::sqrt(summary.variance);
    const bool is_constant = !rule.averages() && is_below_eps<C>(norm, rule.eps * summary.scale);
    return {this->outcome(slot, group).transform, 0, is_constant ? C{0} : C{1}};
  }

  /// Marks the group if it must be done again.
  void finish(Index slot, Index group) {
    const GradientSums<double> totals = {groups_.totals[0][slot], groups_.totals[1][slot]};
    const auto dy_total = static_cast<C>(groups_.totals[2][slot]);
    Coefficients<C> own = this->get(slot);
    Coefficients<C> measured = {own, 0, 1};
    const double share = 1 / static_cast<double>(problem_.length);
    finish_coefficients(problem_.rule, totals, share, measured);
    const bool is_suspect =
        may_be_spoiled(measured, dy_total, problem_.has(kXScale) ? own.gain * own.scale : 1);
    if (problem_.rule.statistic == Statistic::given) {
      problem_.write(kGSum, group, totals.plain);
      problem_.write(kGxSum, group, totals.weighted);
      this->is_careful_[slot] = is_spoiled(problem_, group, own, is_suspect);
      return;
    }
    finish_coefficients(problem_.rule, totals, share, own);
    this->set(slot, own);
    this->is_careful_[slot] = is_suspect;
  }

  /// Leaves the block's x̂, dy, slopes and g.
  void weigh(const Block& block, const BlockGroups<C>& groups) {
    const Buffered<C> s = this->normalized_input(block);
    const Modulation<C> by = this->modulation(block);
    kernels_.normalize(this->computing(block), s, groups_, normalized_);
    if (rotated_ != nullptr) {
      kernels_.read(block.shape, Base::strided(problem_, kDy, block), rotated_);
      this->rotate(block, rotated_, -1);
    }
    dy_ = rotated_ != nullptr ? buffered(rotated_) : input(kDy, block);
    if (slopes_ != nullptr) {
      const Epilogue& epilogue = problem_.epilogue;
      kernels_.modulate(this->computing(block), s, groups_, by, true, work_);
      kernels_.activate(block.shape, work_, {epilogue.activation, epilogue.slope, 0}, slopes_);
    }
    kernels_.weigh(this->computing(block), dy_, slopes_ != nullptr ? buffered(slopes_) : ones(), by,
                   buffered(normalized_), groups, g_);
  }

  [[nodiscard]] Buffered<C> ones() const { return {this->ones_, 0}; }

  /// Writes a · b, or adds a · b · c to the output's table.
  void emit(Role role, const Block& block, const Sums& sums, Buffered<C> a, Buffered<C> b,
            Buffered<C> c) {
    if (!problem_.has(role)) return;
    if (role != kDx && role != kDresidual && is_summed(problem_, role))
      return kernels_.add_products(block.shape, a, b, c, Base::strided(sums, role, block));
    const auto multiply_by = [&](Buffered<C> factor) {
      kernels_.multiply(block.shape, a, factor, {}, work_);
      a = buffered(work_);
    };
    if (b.data != this->ones_) multiply_by(b);
    if (role >= kDxScale && role <= kDyShift) {
      const int operand = role - kDxScale + kXScale;
      const Index pitch = input(operand, block).pitch;
      if (const C* const slopes = this->held_[operand].slopes) multiply_by({slopes, pitch});
    }
    kernels_.write(block.shape, a, this->streamed(role, block));
  }

  void pass_back_epilogue(const Block& block, const Sums& sums) {
    const Modulation<C> by = this->modulation(block);
    if (slopes_ != nullptr) kernels_.multiply(block.shape, dy_, buffered(slopes_), {}, slopes_);
    const Buffered<C> dz = slopes_ != nullptr ? buffered(slopes_) : dy_;
    emit(kDweight, block, sums, dz, by.scale, buffered(normalized_));
    emit(kDbias, block, sums, dz, by.scale, ones());
    emit(kDyShift, block, sums, dz, ones(), ones());
    if (!problem_.has(kDyScale)) return;
    kernels_.multiply(block.shape, buffered(normalized_), by.weight, by.bias, work_);
    emit(kDyScale, block, sums, dz, buffered(work_), ones());
  }

  void differentiate(const Block& block, const Sums& sums) {
    if (!problem_.has(kDx) && !problem_.has(kDresidual) && !problem_.has(kDxScale)) return;
    // Where b is 0 for want of a gx_mean, signs keep an x̂ that has overflowed out of dx.
    const Statistic statistic = problem_.rule.statistic;
    const bool takes_signs = statistic == Statistic::l1_norm ||
                             (statistic == Statistic::given && !problem_.has(kGxMean));
    kernels_.differentiate(this->computing(block), g_,
                           takes_signs ? this->normalized_input(block) : buffered(normalized_),
                           takes_signs, input(kDsum, block), groups_);
    emit(kDresidual, block, sums, buffered(g_), ones(), ones());
    emit(kDx, block, sums, buffered(g_), input(kXScale, block), ones());
    if (problem_.has(kDxScale))
      emit(kDxScale, block, sums, buffered(g_),
           input(problem_.neighbours.scales_x ? kX : kAddend, block), ones());
  }

  void run_carefully(const Block& first, const Sums& sums) const {
    Alone alone;
    for (Index group = first.group; group < first.group + first.groups(); ++group) {
      CarefulGradients<C> own(problem_, group);
      own.run(problem_.length, alone);
      for (const Role role : kSummed) {
        for (Index i = 0; i < problem_.length && is_summed(problem_, role); ++i)
          static_cast<double*>(sums.operands[role].data)[sums.offset(role, group, i)] +=
              static_cast<double>(own.term(role, i));
      }
    }
  }

  C* normalized_;
  C* g_;
  C* work_;
  C* slopes_;
  C* rotated_;
  Buffered<C> dy_;
};

/// With no workspace it only counts the bytes of one.
template <class C>
Index walk(const Gradients& problem, const Workers& workers, std::byte* workspace) {
  const Cut cut = cut_of(problem);
  Arena arena(workspace);
  const Tables tables(problem, cut, arena);
  // An empty tensor may have rows of any length, but needs no buffers for them.
  const int count = tables.bands == 0 ? 0 : workers.count();
  const Walkers<GradientWalker<C>> walkers(count, arena, problem, cut);
  if (workspace == nullptr) return arena.used();
  if (tables.bands != 0) {
    workers.for_each(tables.bands,
                     [&](Index band, int worker) { walkers[worker].run_band(tables, band); });
  }
  for (const Role role : {kGSum, kGxSum}) {
    if (problem.length != 0 || !problem.has(role)) continue;
    for (Index group = 0; group < problem.groups; ++group) problem.write(role, group, 0);
  }
  for (const Role role : kSummed) {
    if (is_summed(problem, role)) tables.write(problem, role, workers);
  }
  return 0;
}

}  // namespace

Index differentiate_with_neighbours(const Gradients& problem, const Workers& workers,
                                    std::byte* workspace) {
  return (problem.dtype() == DType::float64 ? walk<double> : walk<float>)(problem, workers,
                                                                          workspace);
}

Explanation::Kernel describe_with_neighbours(const Gradients& problem) {
  const Cut cut = cut_of(problem);
  const bool is_read_once =
      problem.rule.statistic == Statistic::given ||
      cut.groups_of_tile() * problem.length * problem.element_bytes(kX) <= kCachedTileBytes;
  return {
      cut.columns_are_groups() ? "fused_gradient_columns" : "fused_gradient_rows",
      join(cut.tiles(), " tiles of ", cut.groups_of_tile(), " groups in ", cut.blocks(), " blocks"),
      is_read_once ? 1 : 3};
}

}  // namespace normkit::cpu
