// One thread's way through the tiles of a norm with neighbours, as far as the forward and the
// backward pass share it: it brings tensors into buffers, and finds each group's transform.
#pragma once

#include <utility>

#include "core/careful.hpp"
#include "cpu/arena.hpp"
#include "cpu/fused/cut.hpp"

namespace normkit::cpu {

/// Leaves in each low part what its high part can't hold, which compensates a sum over many blocks.
inline void carry_into(double* high, double* low, Index count) {
  for (Index i = 0; i < count; ++i) {
    const double next = high[i] + low[i];
    low[i] = std::isfinite(next) ? low[i] - (next - high[i]) : 0;
    high[i] = next;
  }
}

template <class C, class Norm>
class BlockWalker {
 public:
  BlockWalker(const Norm& problem, const Cut& cut, Arena& arena)
      : problem_(problem), cut_(cut), kernels_(block_kernels<C>()) {
    const Index slots = round_up(cut.groups_of_tile(), Cut::kLanes);
    for (C** array :
         {&groups_.scale, &groups_.pivot, &groups_.gain, &groups_.shift, &groups_.a, &groups_.b})
      *array = arena.take<C>(slots);
    for (double*& array : groups_.totals) array = arena.take<double>(slots);
    for (double*& array : high_totals_) array = arena.take<double>(slots);
    summaries_ = arena.take<Summary<C>>(slots);
    is_careful_ = arena.take<bool>(slots);
    ones_ = arena.take<C>(cut.pitch());
    zeros_ = arena.take<C>(cut.pitch());
    product_ = problem.has(kXScale) || problem.has(kResidual) ? take_buffer(arena) : nullptr;
    for (int role = 0; role < std::ssize(held_); ++role) {
      const bool is_input = role == kX || (role >= kWeight && role <= kResidual) ||
                            (role >= kXScale && role <= kYShift) || role == kDy || role == kDsum;
      if (is_input && problem.has(role)) held_[role].values = take_buffer(arena);
    }
    for (C*& table : angles_)
      table = arena.take<C>(round_up(problem.neighbours.pairs, Cut::kLanes));
    if (ones_ == nullptr) return;
    std::fill_n(ones_, cut.pitch(), C{1});
    // Adding −0 changes nothing, not even the sign of a zero.
    std::fill_n(zeros_, cut.pitch(), C{-0.0});
    for (Index slot = 0; slot < slots; ++slot) set(slot, {{1, 0, 0, 0}, 0, 0});
  }

 protected:
  /// A tensor's block, which is read again only when it has moved.
  struct Held {
    C* values = nullptr;
    C* slopes = nullptr;  ///< Of an operand's activation, if they are wanted.
    std::array<Index, 3> key{};
    std::uintptr_t last = 0;
  };

  C* take_buffer(Arena& arena) const { return arena.take<C>(cut_.buffer_elements()); }
  [[nodiscard]] Buffered<C> buffered(const C* values) const { return {values, cut_.pitch()}; }

  template <class Tensors>
  static Strided strided(const Tensors& tensors, int role, const Block& block) {
    const Index along_groups = tensors.kept()[0].stride[role];
    const Index along_elements = tensors.reduced()[0].stride[role];
    const bool across = block.shape.columns_are_groups;
    return {static_cast<std::byte*>(tensors.operands[role].data) +
                (tensors.offset(role, block.group, block.element) * tensors.element_bytes(role)),
            tensors.operands[role].dtype, across ? along_elements : along_groups,
            across ? along_groups : along_elements};
  }

  /// As `strided`, and expects the tensor to move as far again.
  Strided streamed(int role, const Block& block) {
    const Strided own = strided(problem_, role, block);
    const auto here = reinterpret_cast<std::uintptr_t>(own.data);
    const std::uintptr_t before = std::exchange(held_[role].last, here);
    if (before == here || own.stride != 1 || (own.line_stride == 0 && block.shape.lines > 1) ||
        upcoming_count_ == upcoming_.size())
      return own;
    const Index bytes = problem_.element_bytes(role);
    // NOLINTNEXTLINE(*-no-int-to-ptr): it may lie outside the tensor, and is never read.
    upcoming_[upcoming_count_++] = {reinterpret_cast<const void*>(here + (here - before)),
                                    own.line_stride * bytes, bytes};
    return own;
  }

  /// The block's shape for a stage that only computes, with some of what is still to be asked for.
  BlockShape computing(const Block& block) {
    BlockShape shape = block.shape;
    for (Upcoming& own : shape.upcoming)
      own = upcoming_count_ == 0 ? Upcoming{ones_} : upcoming_[--upcoming_count_];
    return shape;
  }

  /// With its offset and activation, or else the value that stands for an absent one.
  Buffered<C> input(int role, const Block& block) {
    if (!problem_.has(role))
      return {role == kWeight || role == kXScale || role == kYScale ? ones_ : zeros_, 0};
    const Strided from = streamed(role, block);
    Epilogue form;
    if (role == kWeight) form = {Activation::none, 0, problem_.epilogue.offset};
    if (role >= kXScale && role <= kYShift) form = problem_.neighbours.form(role);
    const bool has_form = form.has_offset() || form.has_activation();
    if (!has_form && from.dtype == kDTypeOf<C> && from.stride == 1 &&
        block.shape.width % Cut::kLanes == 0)
      return {static_cast<const C*>(from.data), from.line_stride};

    BlockShape shape = block.shape;
    if (from.line_stride == 0) shape.lines = 1;
    Held& held = held_[role];
    const std::array key = {static_cast<Index>(reinterpret_cast<std::uintptr_t>(from.data)),
                            shape.lines, shape.width};
    if (std::exchange(held.key, key) != key) {
      kernels_.read(shape, from, held.values);
      if (has_form) kernels_.activate(computing({shape, 0, 0}), held.values, form, held.slopes);
    }
    return {held.values, from.line_stride == 0 ? 0 : shape.pitch};
  }

  Modulation<C> modulation(const Block& block) {
    return {input(kWeight, block), input(kBias, block), input(kYScale, block),
            input(kYShift, block)};
  }

  /// s. Any sum has been written.
  Buffered<C> normalized_input(const Block& block) {
    if (!problem_.neighbours.scales_x) return input(kX, block);
    const std::array place = {block.group, block.element, block.groups()};
    if (std::exchange(place_of_product_, place) == place) return buffered(product_);
    const Buffered<C> x = input(kX, block);
    const Buffered<C> factor = input(kXScale, block);
    if (!kernels_.multiply(block.shape, x, factor, {}, product_)) return buffered(product_);
    for (Index slot = 0; slot < block.groups(); ++slot) {
      for (Index i = 0; i < block.elements(); ++i) {
        const auto of = [&](Buffered<C> values) {
          return values.data[block.at(slot, i, values.pitch)];
        };
        is_careful_[slot] |= std::abs(of(buffered(product_))) < std::numeric_limits<C>::min() &&
                             of(x) != 0 && of(factor) != 0;
      }
    }
    return buffered(product_);
  }

  template <class Visit>
  void for_each_block(Index tile, const Visit& visit) const {
    for (Index number = 0; number < cut_.blocks(); ++number) visit(cut_.block(tile, number));
  }

  void clear_totals(Index groups) const {
    for (double* const totals : groups_.totals) std::fill_n(totals, groups, 0.0);
    for (double* const high : high_totals_) std::fill_n(high, groups, 0.0);
  }

  void carry_totals(Index groups) const {
    if constexpr (std::is_same_v<C, double>) {
      for (const int sum : {0, 1}) carry_into(high_totals_[sum], groups_.totals[sum], groups);
    }
  }

  void gather_totals(Index groups) const {
    for (const int sum : {0, 1}) {
      for (Index slot = 0; slot < groups; ++slot)
        groups_.totals[sum][slot] += high_totals_[sum][slot];
    }
  }

  /// Finds the summaries of a tile's groups, and which of them `is_careful_`.
  void summarize(Index tile) {
    const Rule& rule = problem_.rule;
    const Index groups = cut_.block(tile, 0).groups();
    std::fill_n(summaries_, groups, Summary<C>());
    std::fill_n(is_careful_, groups, false);
    if (rule.statistic == Statistic::given) return;
    // Mean squares stay in range however long a group is. A mean of subnormal magnitudes would
    // round.
    const bool is_l1 = rule.statistic == Statistic::l1_norm;
    const double share = is_l1 ? 1 : 1 / static_cast<double>(problem_.length);
    for (int pass = 0, moves = 1; moves != 0; ++pass) {
      clear_totals(groups);
      for (Index slot = 0; slot < groups; ++slot) {
        groups_.scale[slot] = summaries_[slot].scale;
        groups_.pivot[slot] = summaries_[slot].pivot;
      }
      sum_moments(tile, groups, is_l1);
      moves = 0;
      for (Index slot = 0; slot < groups; ++slot) {
        const auto mean = [&](int sum) {
          return static_cast<C>(groups_.totals[sum][slot] * share);
        };
        moves += refine(summaries_[slot], {rule.centres() ? mean(0) : 0, mean(1)}, C{1}, rule, pass)
                     ? 1
                     : 0;
      }
    }
    for (Index slot = 0; slot < groups && problem_.neighbours.scales_x; ++slot)
      is_careful_[slot] |= needs_exact_products(summaries_[slot], rule);
  }

  [[nodiscard]] Summary<double> wide_summary(Index slot, Index group) const {
    const Rule& rule = problem_.rule;
    if (rule.statistic == Statistic::given)
      return {.pivot = problem_.read(kMean, group), .variance = problem_.read(kVariance, group)};
    Summary<double> summary = widen(summaries_[slot], rule);
    if (rule.averages()) return summary;
    if (summary.variance > Range<double>::kHugeSquare) {
      constexpr double kShrink = 0x1p-64;
      summary.scale *= kShrink;
      summary.variance *= rule.statistic == Statistic::l1_norm ? kShrink : kShrink * kShrink;
    }
    if (rule.statistic != Statistic::l1_norm)
      summary.variance *= static_cast<double>(problem_.length);
    return summary;
  }

  [[nodiscard]] Outcome<C> outcome(Index slot, Index group) const {
    const Summary<double> summary = wide_summary(slot, group);
    const double divisor = detail::divisor_of(summary, problem_.rule);
    if (summary.scale != 1 || !is_ordinary_divisor(divisor) || summary.variance <= 0)
      return finish_carefully<C>(summary, problem_.rule);
    const double rstd = 1 / divisor;
    if (problem_.rule.statistic == Statistic::given)
      return {transform_for<C>(summary.pivot, divisor), {summary.pivot, summary.variance, rstd}};
    return {{1, static_cast<C>(summary.pivot), static_cast<C>(rstd),
             -static_cast<C>(summary.offset * rstd)},
            {summary.pivot + summary.offset, summary.variance, rstd}};
  }

  void set(Index slot, const Coefficients<C>& own) const {
    groups_.scale[slot] = own.scale;
    groups_.pivot[slot] = own.pivot;
    groups_.gain[slot] = own.gain;
    groups_.shift[slot] = own.shift;
    groups_.a[slot] = own.a;
    groups_.b[slot] = own.b;
  }

  [[nodiscard]] Coefficients<C> get(Index slot) const {
    return {{groups_.scale[slot], groups_.pivot[slot], groups_.gain[slot], groups_.shift[slot]},
            groups_.a[slot],
            groups_.b[slot]};
  }

  /// The block is whole rows.
  void rotate(const Block& block, C* values, C direction) {
    const Neighbours& neighbours = problem_.neighbours;
    const std::array tables = {strided(problem_, kCos, {block.shape, block.group, 0}),
                               strided(problem_, kSin, {block.shape, block.group, 0})};
    const std::array bytes = {problem_.element_bytes(kCos), problem_.element_bytes(kSin)};
    Index position = 0;
    for (Index line = 0; line < block.shape.lines; ++line, values += block.shape.pitch) {
      if (line == 0 || problem_.kept()[0].stride[kPositions] != 0)
        position = position_of(problem_, block.group + line);
      if (position < 0) {
        std::fill_n(values, block.shape.width, std::numeric_limits<C>::quiet_NaN());
        continue;
      }
      for (const int table : {0, 1}) {
        Strided from = tables[table];
        from.data = static_cast<std::byte*>(from.data) +
                    (((line * from.line_stride) + (position * neighbours.position_stride[table])) *
                     bytes[table]);
        if (std::exchange(place_of_angles_[table], from.data) != from.data)
          kernels_.read({1, neighbours.pairs, 0, false}, from, angles_[table]);
      }
      kernels_.rotate(values, angles_[0], angles_[1], neighbours.pairs, neighbours.is_interleaved,
                      direction);
    }
  }

  const Norm& problem_;
  const Cut& cut_;
  const BlockKernels<C>& kernels_;
  BlockGroups<C> groups_{};
  bool* is_careful_;  ///< For each group of the tile.
  C* ones_;
  C* product_;
  std::array<Index, 3> place_of_product_ = {-1, -1, -1};
  std::array<Held, std::tuple_size_v<decltype(Norm::operands)>> held_{};

 private:
  void sum_moments(Index tile, Index groups, bool is_l1) {
    for_each_block(tile, [&](const Block& block) {
      const Buffered<C> s = normalized_input(block);
      BlockShape piece =
          block.shape.width == Cut::summed_at_once(block.shape) ? computing(block) : block.shape;
      for (Index first = 0; first < block.shape.width; first += piece.width) {
        piece.width = std::min(Cut::summed_at_once(block.shape), block.shape.width - first);
        kernels_.sum_moments(piece, {s.data + first, s.pitch}, groups_, is_l1);
        carry_totals(groups);
      }
    });
    gather_totals(groups);
  }

  std::array<Upcoming, 8> upcoming_;
  std::size_t upcoming_count_ = 0;
  Summary<C>* summaries_;
  std::array<double*, 2> high_totals_{};
  C* zeros_;
  std::array<C*, 2> angles_{};
  std::array<void*, 2> place_of_angles_{};
};

/// Each worker's walker, followed by its buffers.
template <class Walker>
class Walkers {
 public:
  template <class... Arguments>
  Walkers(int count, Arena& arena, const Arguments&... arguments)
      : first_(arena.take<Walker>(count)) {
    for (int i = 0; i < count; ++i) {
      if (first_ == nullptr) {
        const Walker only_counted(arguments..., arena);
      } else {
        new (first_ + i) Walker(arguments..., arena);
      }
    }
  }

  Walker& operator[](int worker) const { return first_[worker]; }

 private:
  Walker* first_;
};

}  // namespace normkit::cpu
