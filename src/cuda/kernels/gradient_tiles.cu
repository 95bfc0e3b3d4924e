// The backward pass on tiles: find x's statistics unless they are saved or given, sum dz and dz · x̂
// over each cell, where dz is dy times the activation's slope, and write dx. The groups' sums and
// the parameters' both follow from the cells'.
#include "cuda/kernels/tile.cuh"

namespace normkit::cuda {
namespace {

template <class C>
__device__ __noinline__ Coefficients<C> start_from_known(const Gradients& problem, Index group) {
  const CarefulGroup<C, Gradients> own(problem, group);
  const auto read = [&](int role) { return own.read(role, 0); };
  const Rule& rule = problem.rule;
  const double divisor =
      problem.has(kRstd) ? 1 / read(kRstd) : detail::root_of_sum(read(kVariance), rule.eps, rule);
  const bool is_given = rule.statistic == Statistic::given;
  Transform<C> transform;
  if (is_ordinary_divisor(divisor)) {
    transform = transform_for<C>(read(kMean), divisor);
  } else {
    // A saved divisor stands as the norm that it is.
    constexpr Rule kOfDivisor = {.statistic = Statistic::l1_norm, .divisor = Divisor::norm};
    transform =
        start_carefully<C>({.pivot = read(kMean), .variance = is_given ? read(kVariance) : divisor},
                           is_given ? rule : kOfDivisor);
    if (is_given) keep_gain_finite(transform, divisor);
  }
  return {transform, static_cast<C>(read(kGMean)), is_given ? static_cast<C>(read(kGxMean)) : 1};
}

/// One element of an output that is no sum.
template <class C>
__device__ __noinline__ void write_carefully(const Gradients& problem, int role, Index group,
                                             Index element, const Coefficients<C> own) {
  const bool is_given = problem.rule.statistic == Statistic::given;
  const CarefulGradients<C> careful(
      problem, group,
      {WideFrame<C>::of(own, 0), is_given ? problem.read(kGMean, group) : own.a,
       is_given ? problem.read(kGxMean, group) : own.b});
  write_sum<C>(problem, role, group, element, static_cast<double>(careful.term(role, element)));
}

template <class T, int kWidth, int kColumns>
class GradientTile : Tile<T, kWidth, kColumns, Gradients> {
  using Base = Tile<T, kWidth, kColumns, Gradients>;
  using Base::end_;
  using Base::first_group_;
  using Base::plan_;
  using Base::problem_;
  using typename Base::C;
  using typename Base::Line;
  using typename Base::Pair;
  using typename Base::Parameters;
  using typename Base::Unit;
  using Values = typename Unit::Values;

 public:
  NORMKIT_DEVICE GradientTile(const Gradients& problem, const TilePlan& plan,
                              const TileWorkspace& workspace)
      : Base(problem, plan, workspace) {}

  NORMKIT_DEVICE void run() {
    const bool is_known = is_given() || problem_.has(kRstd) || problem_.has(kVariance);
#pragma unroll 1
    for (Index tile = this->band(); tile < plan_.tiles; tile += plan_.bands) {
      this->open(tile, is_known ? plan_.inputs : 1);
      is_out_of_range_ = false;
      fill_table(tile == this->band());
      if (!is_known) this->summarize();
      this->for_each_of_block(this->groups_, [&](int group) { start_group(group, is_known); });
      is_out_of_range_ = __syncthreads_or(is_out_of_range_) != 0;
      const bool sums =
          !is_given() || problem_.has(kGSum) || problem_.has(kGxSum) || has_summed_outputs();
      bool is_spoiled = false;
      if (sums) {
        const Pair marks = goes_by_line() ? sum<kColumns == kWidth>() : sum<false>();
        if (is_known) this->look_ahead();
        this->total(1, marks, true);
        is_spoiled = finish_groups();
      }
      if (is_spoiled) {
#pragma unroll 1
        for (int group = this->piece(); group < this->groups_; group += plan_.pieces)
          differentiate_carefully<C>(problem_, first_group_ + group, problem_.length, kTileBlock,
                                     false);
      } else if (problem_.has(kDx) || problem_.has(kDyShift) || this->goes_by_element()) {
        apply();
      }
      if (sums && this->piece() == plan_.pieces - 1) hand_on_sums();
      finish_copies();
      __syncthreads();
    }
    if (!goes_by_line() || this->workspace_.sums == nullptr) return;
    this->for_each_of_block(static_cast<int>(plan_.lines), [&](int line) {
      C* const own = static_cast<C*>(this->workspace_.sums) + (this->band() * plan_.lines) + line;
      own[0] = static_cast<C>(line_sums()[line].plain);
      own[plan_.bands * plan_.lines] = static_cast<C>(line_sums()[line].weighted);
    });
  }

 private:
  [[nodiscard]] NORMKIT_DEVICE bool is_given() const {
    return problem_.rule.statistic == Statistic::given;
  }
  [[nodiscard]] NORMKIT_DEVICE bool goes_by_line() const {
    return kColumns == kWidth && plan_.parameters == Parameters::by_line;
  }
  [[nodiscard]] NORMKIT_DEVICE bool goes_by_cell() const {
    return plan_.parameters == Parameters::by_cell;
  }
  [[nodiscard]] NORMKIT_DEVICE bool writes_dshift() const {
    return plan_.streams[TilePlan::kOfDshift].is_packed;
  }
  [[nodiscard]] NORMKIT_DEVICE bool is_summed(int role) const {
    return problem_.has(role) && !(role == kDyShift && writes_dshift());
  }
  [[nodiscard]] NORMKIT_DEVICE bool has_summed_outputs() const {
    return problem_.has_parameter_gradients() || is_summed(kDyScale) || is_summed(kDyShift);
  }
  [[nodiscard]] NORMKIT_DEVICE GradientSums<double>* line_sums() const {
    return Base::template shared<GradientSums<double>>(plan_.memory.line_sums);
  }
  [[nodiscard]] NORMKIT_DEVICE Coefficients<C>& coefficients(int group) const {
    return this->template state<Coefficients<C>>(group);
  }

  NORMKIT_DEVICE WeightAndBias<C> parameters(int group, Index element) {
    const Folded<C> own = this->fold(group, element);
    is_out_of_range_ |= own.is_out_of_range;
    return own;
  }

  NORMKIT_DEVICE void fill_table(bool is_first_tile) {
    const int count = goes_by_cell()                    ? this->cells()
                      : goes_by_line() && is_first_tile ? static_cast<int>(plan_.lines)
                                                        : 0;
    this->for_each_of_block(count, [&](int i) {
      const auto own = this->place_of_cell(goes_by_cell() ? i : 0);
      this->table()[i] = parameters(own.group, goes_by_cell() ? own.element : i);
      if (!goes_by_cell()) line_sums()[i] = {};
    });
  }

  NORMKIT_DEVICE void start_group(int group, bool is_known) const {
    const Summary<C> summary = this->template state<Summary<C>>(group);
    const Coefficients<C> own =
        is_known ? start_from_known<C>(problem_, first_group_ + group)
        : this->has_plain_summaries()
            ? start(summary, problem_.rule)
            : start_carefully<C>(this->wide_summary(summary), problem_.rule);
    memcpy(&coefficients(group), &own, sizeof own);
  }

  /// The least and the largest magnitude of a thread's weights that are not 0, and whether a dy has
  /// been tiny beside them.
  struct WeightRange {
    C least = 0;
    C largest = 0;
    bool has_tiny_term = false;

    NORMKIT_DEVICE void take(C weight) {
      if (weight != 0 && (least == 0 || fabs(weight) < least)) least = fabs(weight);
      largest = fmax(largest, fabs(weight));
    }
  };

  /// Those of a line, unless they go by cell.
  NORMKIT_DEVICE WeightAndBias<C> parameters_of_line(Line line) {
    return this->goes_by_element() ? parameters(this->place(0).group, line) : this->table()[line];
  }

  NORMKIT_DEVICE Values load_dy(Line line, const Unit* packs, C least_weight, bool notes,
                                bool& has_tiny_term) const {
    if (kWidth == 1 && plan_.inputs == 1) {
      const auto dy = static_cast<C>(problem_.read(kDy, first_group_ + this->place(0).group, line));
      has_tiny_term |= notes && is_tiny_term(dy, least_weight);
      return filled_with<kWidth>(dy);
    }
    const Unit dy = Unit::load(reinterpret_cast<const T*>(packs + kTileBlock));
    if (notes) has_tiny_term |= is_tiny_term(least_magnitude(std::array{dy}), least_weight);
    return dy.values();
  }

  /// Replaces x̂ · weight + bias by the activation's slope.
  NORMKIT_DEVICE void find_slopes_with_shift(const Unit* packs, Values& z) const {
    if (plan_.inputs > TilePlan::kOfThird) {
      const Unit shift = Unit::load(reinterpret_cast<const T*>(packs + (2 * kTileBlock)));
#pragma unroll
      for (int j = 0; j < kWidth; ++j) z[j] += shift[j];
    }
    find_slopes(problem_.epilogue, z);
  }

  static constexpr NORMKIT_DEVICE int column_of(int j) { return kColumns == 1 ? 0 : j; }

  /// Returns whether the block has a tiny term, and whether a weight may magnify what it has lost.
  template <bool kByLine>
  NORMKIT_DEVICE Pair sum() {
    const bool weighs = kByLine || this->goes_by_element();
    std::array<Transform<C>, kColumns> frames;
    std::array<WeightAndBias<C>, kColumns> affine{};
    WeightRange weights;
#pragma unroll
    for (int j = 0; j < kColumns; ++j) {
      const auto own = this->place(j);
      frames[j] = coefficients(own.group);
      if (!weighs) weights.take((affine[j] = this->table()[own.cell]).weight);
    }
    typename Base::Chains chains(*this);
    const auto add = [&](Line line, const Unit* packs, Pair& of_line) {
      if (weighs) {
        affine = filled_with<kColumns>(parameters_of_line(line));
        weights.take(affine[0].weight);
      }
      const Unit x = Unit::load(reinterpret_cast<const T*>(packs));
      Values dz = load_dy(line, packs, weights.least, true, weights.has_tiny_term);
      Values weighted;
#pragma unroll
      for (int j = 0; j < kWidth; ++j)
        weighted[j] = normalized_value<C>(x[j], frames[column_of(j)]);
      if (problem_.epilogue.has_activation()) {
        Values slopes;
#pragma unroll
        for (int j = 0; j < kWidth; ++j)
          slopes[j] = fma(weighted[j], affine[column_of(j)].weight, affine[column_of(j)].bias);
        find_slopes_with_shift(packs, slopes);
        // A huge given x̂ would show what a tiny dy had lost in its product with the slope.
#pragma unroll
        for (int j = 0; j < kWidth; ++j) {
          weighted[j] = weighted[j] * slopes[j] * dz[j];
          dz[j] *= slopes[j];
        }
      } else {
#pragma unroll
        for (int j = 0; j < kWidth; ++j) weighted[j] *= dz[j];
      }
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        if (weighs) {
          chains[j] = {fma(dz[j], affine[0].weight, chains[j].plain),
                       fma(weighted[j], affine[0].weight, chains[j].weighted)};
        } else if (kColumns > 1) {
          chains[j] = chains[j] + Pair{dz[j], weighted[j]};
        }
        if (kByLine || kColumns == 1)
          of_line = j == 0 ? Pair{dz[j], weighted[j]} : of_line + Pair{dz[j], weighted[j]};
      }
      if (!weighs && kColumns == 1) chains[0] = chains[0] + of_line;
    };
    this->template walk<kByLine>(
        plan_.inputs,
        [&](Line line, const Unit* packs) {
          Pair of_line;
          if (!kByLine || line < end_) add(line, packs, of_line);
          if constexpr (kByLine) {
#pragma unroll 1
            for (int distance = 1; distance < plan_.slots.divisor; distance *= 2)
              of_line = of_line + exchange(of_line, distance);
            if (this->slot_ == 0 && line < end_)
              line_sums()[line] =
                  line_sums()[line] + GradientSums<double>{of_line.plain, of_line.weighted};
          }
        },
        [&] { chains.flush(); });
    if (__syncthreads_or(weights.has_tiny_term || is_out_of_range_) == 0) return {};
    const bool is_magnified =
        is_out_of_range_ || (weights.has_tiny_term && weights.largest > kMagnifyingWeight);
    return {1, __syncthreads_or(is_magnified) != 0 ? C{1} : C{0}};
  }

  /// Returns whether the tile needs the careful path.
  [[nodiscard]] NORMKIT_DEVICE bool finish_groups() const {
    const Pair marks = this->totals()[this->cells()];
    const C inverse_length = 1 / static_cast<C>(problem_.length);
    bool is_spoiled = marks.weighted != 0;
    const bool writes_sums = problem_.has(kGSum) || problem_.has(kGxSum);
    // Only one block may write a group's sums, so all must first know whether the careful path
    // will.
    if (writes_sums) {
      this->for_each_of_block(this->groups_, [&](int group) {
        is_spoiled |= coefficients(group).gain == std::numeric_limits<C>::max();
      });
      if (__syncthreads_or(is_spoiled || marks.plain != 0) != 0) return true;
    }
    this->total_groups([&](int cell) { return goes_by_cell() ? this->table()[cell].weight : C{1}; },
                       [&](int group, const Pair& sums) {
                         if (writes_sums && this->piece() == 0) {
                           problem_.write(kGSum, first_group_ + group, sums.plain);
                           problem_.write(kGxSum, first_group_ + group, sums.weighted);
                         }
                         if (is_given()) return;
                         finish_coefficients(problem_.rule, sums, inverse_length,
                                             coefficients(group));
                         is_spoiled |= marks.plain != 0 && has_tiny_sums(coefficients(group));
                       });
    return __syncthreads_or(is_spoiled) != 0;
  }

  /// With u = (x − pivot) · gain, dx = (dz · weight − a − u · b) · gain. The shift is in a and the
  /// bias.
  struct Column : WeightAndBias<C> {
    C pivot;
    C gain;
    C a;
    C b;
  };

  NORMKIT_DEVICE void apply() {
    const bool by_line = !goes_by_cell() && kColumns == kWidth;
    std::array<Column, kColumns> columns;
    WeightRange weights;
    bool is_extreme = false;
#pragma unroll
    for (int j = 0; j < kColumns; ++j) {
      const auto place = this->place(j);
      const Coefficients<C> own = coefficients(place.group);
      const WeightAndBias<C> affine = by_line ? WeightAndBias<C>{1, 0} : this->table()[place.cell];
      columns[j] = {{affine.weight, fma(own.shift, affine.weight, affine.bias)},
                    own.pivot,
                    own.gain,
                    fma(own.shift, own.b, own.a),
                    own.b};
      is_extreme |= own.scale != 1;
      if (is_given()) weights.take(affine.weight);
    }
    std::byte* const dx = this->start_of(TilePlan::kOfResult, first_group_);
    std::byte* const dshift =
        writes_dshift() ? this->start_of(TilePlan::kOfDshift, first_group_) : nullptr;
    const bool signs = takes_signs(problem_);
    this->walk(
        plan_.inputs,
        [&](Line line, const Unit* packs) {
          const WeightAndBias<C> of_line = by_line ? parameters_of_line(line) : WeightAndBias<C>{};
          if (by_line && is_given()) weights.take(of_line.weight);
          const Unit x = Unit::load(reinterpret_cast<const T*>(packs));
          // Under given statistics each dx stands alone, and so has no sums that would show a loss.
          Values dz = load_dy(line, packs, weights.least, is_given(), weights.has_tiny_term);
          Values values;
#pragma unroll
          for (int j = 0; j < kWidth; ++j)
            values[j] = (x[j] - columns[column_of(j)].pivot) * columns[column_of(j)].gain;
          if (problem_.epilogue.has_activation()) {
            Values slopes;
#pragma unroll
            for (int j = 0; j < kWidth; ++j)
              slopes[j] = fma(values[j], columns[column_of(j)].weight, columns[column_of(j)].bias);
            if (by_line) {
#pragma unroll
              for (C& z : slopes) z = fma(z, of_line.weight, of_line.bias);
            }
            find_slopes_with_shift(packs, slopes);
#pragma unroll
            for (int j = 0; j < kWidth; ++j) dz[j] *= slopes[j];
          }
          if (writes_dshift())
            Unit::of(dz.data()).store(
                reinterpret_cast<T*>(dshift + this->offset(TilePlan::kOfDshift, line)));
          if (this->goes_by_element()) write_whole_operands(line);
          if (!problem_.has(kDx)) return;
          if (by_line) {
#pragma unroll
            for (C& g : dz) g *= of_line.weight;
          }
          if (signs) {
#pragma unroll
            for (int j = 0; j < kWidth; ++j) values[j] = sign_of(x[j]);
          }
#pragma unroll
          for (int j = 0; j < kWidth; ++j) {
            const Column& own = columns[column_of(j)];
            values[j] = fma(values[j], -own.b, fma(dz[j], own.weight, -own.a)) * own.gain;
          }
          if (this->goes_by_element() && problem_.has(kDsum))
            values[0] +=
                static_cast<C>(problem_.read(kDsum, first_group_ + this->place(0).group, line));
          Unit::of(values.data())
              .store(reinterpret_cast<T*>(dx + this->offset(TilePlan::kOfResult, line)));
        },
        [] {});
    if (is_extreme || is_given()) mend(is_extreme || is_out_of_range_ || weights.has_tiny_term);
  }

  NORMKIT_DEVICE void write_whole_operands(Line line) const {
    if (!problem_.has_neighbours) return;
    const int group = this->place(0).group;
#pragma unroll 1
    for (int role = kDyScale; role <= kDyShift; ++role) {
      if (problem_.is_whole(role))
        write_carefully(problem_, role, first_group_ + group, line, coefficients(group));
    }
  }

  /// Writes a thread's results again, if that `is_needed` or its given numbers are extreme.
  NORMKIT_DEVICE void mend(bool is_needed) const {
#pragma unroll 1
    for (int j = 0; j < kWidth; ++j) {
      const auto own = this->place(j);
      const Index group = first_group_ + own.group;
      const auto is_lost = [&](int role) {
        return problem_.has(role) && has_lost_digits<C>(problem_, role, group);
      };
      if (!is_needed && coefficients(own.group).gain != std::numeric_limits<C>::max() &&
          !is_lost(kGMean) && !is_lost(kGxMean))
        continue;
#pragma unroll 1
      for (Line line = this->first_; line < end_; line += plan_.members.divisor) {
        const Index element = own.element + this->offset(TilePlan::kOfElements, line);
        if (problem_.has(kDx))
          write_carefully(problem_, kDx, group, element, coefficients(own.group));
        if (writes_dshift())
          write_carefully(problem_, kDyShift, group, element, coefficients(own.group));
      }
    }
  }

  /// To the outputs, or to the workspace for the kernel that adds them up.
  NORMKIT_DEVICE void hand_on_sums() const {
    void* const sums = this->workspace_.sums;
    if (this->goes_by_element() && sums != nullptr) {
      this->for_each_of_block(this->groups_, [&](int group) {
        static_cast<WideCoefficients<C>*>(sums)[first_group_ + group] = {
            WideFrame<C>::of(coefficients(group), 0)};
      });
    }
    this->for_each_of_block(goes_by_cell() ? this->cells() : 0, [&](int cell) {
      const Pair total = this->totals()[cell];
      if (sums != nullptr) {
        const Index first =
            first_group_ < plan_.tabled_groups ? first_group_ : Index{this->band()} * plan_.groups;
        C* const own = static_cast<C*>(sums) + (first * plan_.group_cells.divisor) + cell;
        C* const weighted = own + (plan_.tabled_groups * plan_.group_cells.divisor);
        *own = total.plain + (first == first_group_ ? 0 : *own);
        *weighted = total.weighted + (first == first_group_ ? 0 : *weighted);
        return;
      }
      const auto own = this->place_of_cell(cell);
      const Index group = first_group_ + own.group;
#pragma unroll 1
      for (int role = kDweight; role <= kDyShift; role = role == kDbias ? kDyScale : role + 1) {
        if (is_summed(role))
          write_sum<C>(problem_, role, group, own.element,
                       term_of_cell(problem_, role, group, own.element, total));
      }
    });
  }

  bool is_out_of_range_;  ///< A product of weight and scale is.
};

template <class T, int kWidth, int kColumns>
__global__ void __launch_bounds__(kTileBlock, 2)
    gradient_tiles(const __grid_constant__ TilePlan plan,
                   const __grid_constant__ TileWorkspace workspace,
                   const __grid_constant__ Gradients problem) {
  GradientTile<T, kWidth, kColumns>(problem, plan, workspace).run();
}

}  // namespace

bool launch_tiles(const Gradients& problem, const TilePlan& plan, const TileWorkspace& workspace,
                  const Queue& queue) {
  return launch_tile_kernel(problem, plan, workspace, queue,
                            []<class T, int kWidth, int kColumns>(TileShape<T, kWidth, kColumns>) {
                              return gradient_tiles<T, kWidth, kColumns>;
                            });
}

}  // namespace normkit::cuda
