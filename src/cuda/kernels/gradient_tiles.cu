// The backward pass on tiles: find x's statistics unless they are saved or given, sum dz and dz · x̂
// over each cell, where dz is dy times the activation's slope, and write dx. The groups' sums and
// the parameters' both follow from the cells'.
#include "cuda/kernels/tile.cuh"

namespace normkit::cuda {
namespace {

template <class C>
__device__ __noinline__ Coefficients<C> start_from_known(const Gradients& problem, Index group) {
  const auto read = [&](int role) { return problem.read(role, group); };
  if (problem.rule.statistic == Statistic::given) {
    return {given_transform<C>(problem.rule, {read(kMean), read(kVariance), 0}),
            static_cast<C>(read(kGMean)), static_cast<C>(read(kGxMean))};
  }
  const double divisor = problem.has(kRstd)
                             ? 1 / read(kRstd)
                             : detail::root_of_sum(read(kVariance), problem.rule.eps, problem.rule);
  return {transform_for<C>(read(kMean), divisor), 0, 1};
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
  write_sum(problem, role, group, element, static_cast<double>(careful.term(role, element)));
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
  using Affine = std::array<WeightAndBias<C>, kColumns>;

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

  [[nodiscard]] NORMKIT_DEVICE Affine affine_of_cells() const {
    Affine affine{};
#pragma unroll
    for (int j = 0; j < kColumns; ++j) {
      if (goes_by_cell()) affine[j] = this->table()[this->place(j).cell];
    }
    return affine;
  }

  /// The least magnitude of a weight that is not 0.
  static NORMKIT_DEVICE C least_weight(const Affine& affine) {
    C least = 0;
#pragma unroll
    for (const WeightAndBias<C>& own : affine) {
      if (own.weight != 0 && (least == 0 || fabs(own.weight) < least)) least = fabs(own.weight);
    }
    return least;
  }

  struct Terms {
    Values dy;
    Values normalized;
    Values slope;  ///< Set only if there is an activation.
    C least_dy;
  };

  /// Also moves `affine` to the line, unless it goes by cell.
  template <class Frame>
  NORMKIT_DEVICE Terms terms_of(Line line, const Unit* packs,
                                const std::array<Frame, kColumns>& frames, Affine& affine,
                                bool by_line) {
    if (by_line) affine = filled_with<kColumns>(this->table()[line]);
    const Unit x = Unit::load(reinterpret_cast<const T*>(packs));
    Terms terms;
    if (this->goes_by_element()) affine[0] = parameters(this->place(0).group, line);
    if (kWidth == 1 && plan_.inputs == 1) {
      terms.dy[0] = static_cast<C>(problem_.read(kDy, first_group_ + this->place(0).group, line));
      terms.least_dy = fabs(terms.dy[0]);
    } else {
      const Unit dy = Unit::load(reinterpret_cast<const T*>(packs + kTileBlock));
      terms.dy = dy.values();
      terms.least_dy = least_magnitude(std::array{dy});
    }
#pragma unroll
    for (int j = 0; j < kWidth; ++j)
      terms.normalized[j] = normalized_value<C>(x[j], frames[kColumns == 1 ? 0 : j]);
    if (!problem_.epilogue.has_activation()) return terms;
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      const WeightAndBias<C>& own = affine[kColumns == 1 ? 0 : j];
      terms.slope[j] = fma(terms.normalized[j], own.weight, own.bias);
    }
    if (plan_.inputs > TilePlan::kOfThird) {
      const Unit shift = Unit::load(reinterpret_cast<const T*>(packs + (2 * kTileBlock)));
#pragma unroll
      for (int j = 0; j < kWidth; ++j) terms.slope[j] += shift[j];
    }
    find_slopes(problem_.epilogue, terms.slope);
    return terms;
  }

  /// Returns whether the block has a tiny term, and whether a weight may magnify what it has lost.
  template <bool kByLine>
  NORMKIT_DEVICE Pair sum() {
    std::array<Transform<C>, kColumns> frames;
#pragma unroll
    for (int j = 0; j < kColumns; ++j) frames[j] = coefficients(this->place(j).group);
    Affine affine = affine_of_cells();
    C least = least_weight(affine);
    typename Base::Chains chains(*this);
    bool has_tiny_term = false;
    bool is_magnified = false;
    const auto add = [&](Line line, const Unit* packs, Pair& of_line) {
      auto [dy, factor, slope, least_dy] = terms_of(line, packs, frames, affine, kByLine);
      const bool weighs = kByLine || this->goes_by_element();
      if (is_tiny_term(least_dy, weighs ? affine[0].weight : least)) [[unlikely]] {
        has_tiny_term = true;
#pragma unroll
        for (const WeightAndBias<C>& own : affine)
          is_magnified |= fabs(own.weight) > kMagnifyingWeight;
      }
      Values dz = dy;
      if (problem_.epilogue.has_activation()) {
        // A huge given x̂ would show what a tiny dy had lost in its product with the slope.
#pragma unroll
        for (int j = 0; j < kWidth; ++j) {
          dz[j] *= slope[j];
          factor[j] *= slope[j];
        }
      }
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        Pair& own = kColumns == 1 && !kByLine ? of_line : chains[j];
        if (!weighs) {
          own = {own.plain + dz[j], fma(dy[j], factor[j], own.weighted)};
          continue;
        }
        const C weighted = dy[j] * factor[j];
        own = {fma(dz[j], affine[0].weight, own.plain),
               fma(weighted, affine[0].weight, own.weighted)};
        if constexpr (kByLine) of_line = of_line + Pair{dz[j], weighted};
      }
    };
    this->template walk<kByLine>(
        plan_.inputs,
        [&](Line line, const Unit* packs) {
          Pair of_line;
          if (line < end_) add(line, packs, of_line);
          if constexpr (kByLine) {
#pragma unroll 1
            for (int distance = 1; distance < plan_.slots.divisor; distance *= 2)
              of_line = of_line + exchange(of_line, distance);
            if (this->slot_ == 0 && line < end_)
              line_sums()[line] =
                  line_sums()[line] + GradientSums<double>{of_line.plain, of_line.weighted};
          } else if constexpr (kColumns == 1) {
            chains[0] = chains[0] + of_line;
          }
        },
        [&] { chains.flush(); });
    if (__syncthreads_or(has_tiny_term || is_out_of_range_) == 0) return {};
    return {1, __syncthreads_or(is_magnified || is_out_of_range_) != 0 ? C{1} : C{0}};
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

  NORMKIT_DEVICE void apply() {
    std::array<Coefficients<C>, kColumns> frames;
    // Under given statistics each dx stands alone, and so is mended alone.
    bool is_extreme = is_out_of_range_;
#pragma unroll
    for (int j = 0; j < kColumns; ++j) {
      const Coefficients<C>& own = frames[j] = coefficients(this->place(j).group);
      if (!is_given()) continue;
      const Index group = first_group_ + this->place(j).group;
      is_extreme |= own.gain == std::numeric_limits<C>::max() ||
                    has_lost_digits<C>(problem_, kGMean, group) ||
                    has_lost_digits<C>(problem_, kGxMean, group);
    }
    Affine affine = affine_of_cells();
    const C least = least_weight(affine);
    std::byte* const dx = this->start_of(TilePlan::kOfResult, first_group_);
    std::byte* const dshift =
        writes_dshift() ? this->start_of(TilePlan::kOfDshift, first_group_) : nullptr;
    const bool by_line = goes_by_line();
    const bool signs = takes_signs(problem_);
    this->walk(
        plan_.inputs,
        [&](Line line, const Unit* packs) {
          auto [dz, values, slope, least_dy] = terms_of(line, packs, frames, affine, by_line);
          if (problem_.epilogue.has_activation()) {
#pragma unroll
            for (int j = 0; j < kWidth; ++j) dz[j] *= slope[j];
          }
          if (writes_dshift())
            Unit::of(dz.data()).store(
                reinterpret_cast<T*>(dshift + this->offset(TilePlan::kOfDshift, line)));
          if (this->goes_by_element()) write_whole_operands(line);
          if (!problem_.has(kDx)) return;
          if (is_given() && (is_extreme || (this->goes_by_element() && is_out_of_range_) ||
                             is_tiny_term(least_dy, goes_by_cell() ? least : affine[0].weight)))
              [[unlikely]]
            return mend(line);
          if (signs) {
            const Unit x = Unit::load(reinterpret_cast<const T*>(packs));
#pragma unroll
            for (int j = 0; j < kWidth; ++j) values[j] = sign_of(x[j]);
          }
#pragma unroll
          for (int j = 0; j < kWidth; ++j) {
            const Coefficients<C>& own = frames[kColumns == 1 ? 0 : j];
            const C centred = fma(dz[j], affine[kColumns == 1 ? 0 : j].weight, -own.a);
            values[j] = fma(values[j], -own.b, centred) * own.gain * own.scale;
          }
          if (this->goes_by_element() && problem_.has(kDsum))
            values[0] +=
                static_cast<C>(problem_.read(kDsum, first_group_ + this->place(0).group, line));
          Unit::of(values.data())
              .store(reinterpret_cast<T*>(dx + this->offset(TilePlan::kOfResult, line)));
        },
        [] {});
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

  NORMKIT_DEVICE void mend(Line line) const {
#pragma unroll 1
    for (int j = 0; j < kWidth; ++j) {
      const auto own = this->place(j);
      write_carefully(problem_, kDx, first_group_ + own.group,
                      own.element + this->offset(TilePlan::kOfElements, line),
                      coefficients(own.group));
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
          write_sum(problem_, role, group, own.element,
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
  return launch_tile_kernel(problem, plan, workspace, queue, []<class T, int kWidth, int kColumns> {
    return gradient_tiles<T, kWidth, kColumns>;
  });
}

}  // namespace normkit::cuda
