// The backward pass on tiles: find x's statistics unless they are saved or given, sum dz and dz · x̂
// over each cell, where dz is dy times the activation's slope, and write dx. The groups' sums and
// the parameters' both follow from the cells'. A block marks a tile whose dx it can't vouch for,
// and the kernel that adds up the parameters' sums does that tile again.
#include "cuda/kernels/tile.cuh"

namespace normkit::cuda {
namespace {

/// `spread` is a saved rstd, or else a variance.
template <class C>
__device__ __noinline__ Transform<C> start_from_extreme(const Gradients& problem, double mean,
                                                        double spread) {
  const Rule& rule = problem.rule;
  const double divisor =
      problem.has(kRstd) ? 1 / spread : detail::root_of_sum(spread, rule.eps, rule);
  const bool is_given = rule.statistic == Statistic::given;
  // A saved divisor stands as the norm that it is.
  constexpr Rule kOfDivisor = {.statistic = Statistic::l1_norm, .divisor = Divisor::norm};
  Transform<C> transform = start_carefully<C>(
      {.pivot = mean, .variance = is_given ? spread : divisor}, is_given ? rule : kOfDivisor);
  if (is_given) keep_gain_finite(transform, divisor);
  return transform;
}

/// The least magnitude above 0 among the packs that it has seen.
template <class T>
class LeastMagnitude {
  using C = Compute<T>;
  using Bits = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;

 public:
  /// Subtracting 1 from a zero's bits makes them the largest.
  NORMKIT_DEVICE void see(C value) {
    wide_ = min(wide_, (__builtin_bit_cast(Bits, value) * 2) - 1);
  }

  template <int kWidth>
  NORMKIT_DEVICE void see(const Pack<T, kWidth>& pack) {
#pragma unroll
    for (const auto word : pack.words) {
      if constexpr (Pack<T, kWidth>::kIsPaired) {
        paired_ = __viaddmin_u16x2(word & 0x7FFF7FFFU, ~0U, paired_);
      } else {
        see(widen(word));
      }
    }
  }

  /// 0 if all were.
  [[nodiscard]] NORMKIT_DEVICE C value() const {
    if constexpr (sizeof(T) == 2) {
      if (paired_ != ~0U) return Pack<T, 2>{{min(paired_ & 0xFFFFU, paired_ >> 16U) + 1}}[0];
    }
    return __builtin_bit_cast(C, static_cast<Bits>((wide_ + 1) / 2));
  }

 private:
  Bits wide_ = ~Bits{0};
  std::uint32_t paired_ = ~0U;
};

template <class T, int kWidth, int kColumns>
class GradientTile : Tile<T, kWidth, kColumns, Gradients> {
  using Base = Tile<T, kWidth, kColumns, Gradients>;
  using Base::column_of;
  using Base::first_group_;
  using Base::is_given;
  using Base::plan_;
  using Base::problem_;
  using Base::ring_;
  using Base::sums_;
  using typename Base::C;
  using typename Base::Line;
  using typename Base::Pair;
  using typename Base::Parameters;
  using typename Base::Place;
  using typename Base::Ring;
  using typename Base::Unit;
  using Values = typename Unit::Values;
  enum class Loop : std::uint8_t { plain, by_line, general };

 public:
  NORMKIT_DEVICE GradientTile(const Gradients& problem, const TilePlan& plan,
                              const TileWorkspace& workspace)
      : Base(problem, plan, workspace), workspace_(workspace) {}

  NORMKIT_DEVICE void run() {
    const int spread_role = problem_.has(kRstd) ? kRstd : problem_.has(kVariance) ? kVariance : -1;
    const bool sums =
        !is_given() || problem_.has(kGSum) || problem_.has(kGxSum) || workspace_.sums != nullptr;
#pragma unroll 1
    for (Index tile = sums_.band(); tile < plan_.tiles; tile += plan_.bands) {
      is_marked_ = has_tiny_term_ = false;
      this->open(
          tile, spread_role < 0 ? 1 : plan_.inputs,
          goes_by_line() && tile == sums_.band() ? static_cast<int>(plan_.lines) : 0, spread_role,
          [&](int i, const auto& pending) {
            this->affine_of(i) =
                plan_.streams_weight ? WeightAndBias<C>{1, 0} : this->fold(pending, is_marked_);
            if (goes_by_line()) line_sums()[i] = {};
          },
          [&](int group, double mean, double spread) { start_from_known(group, mean, spread); });
      if (spread_role < 0) {
        this->summarize([&](int group, const Summary<C>& summary) {
          Coefficients<C> own = {{}, 0, 1};
          const Rule& rule = problem_.rule;
          if (!this->has_plain_summaries() || !start_plainly(summary, rule, own)) [[unlikely]]
            own = start_carefully<C>(this->wide_summary(summary), rule);
          set(group, own);
        });
      }
      __syncthreads();
      bool shows_loss = is_given();
      if (sums) {
        if (kWidth > 1 && plan_.is_plain) {
          sum<kWidth == 1 ? Loop::general : Loop::plain>();
        } else if (goes_by_line()) {
          sum<kColumns == kWidth ? Loop::by_line : Loop::general>();
        } else {
          sum<Loop::general>();
        }
        if (spread_role >= 0) this->look_ahead();
        sums_.total_cells(this->cells(), 1, true);
        shows_loss |= finish_groups();
        if (workspace_.sums != nullptr && sums_.piece() == plan_.pieces.divisor - 1) hand_on_sums();
      }
      if (kWidth > 1 && plan_.is_plain) {
        apply<(kWidth > 1)>();
      } else if (problem_.has(kDx) || writes_dshift()) {
        apply<false>();
      }
      finish_copies();
      const bool is_marked = __syncthreads_or(is_marked_ || (has_tiny_term_ && shows_loss)) != 0;
      if (threadIdx.x == 0)
        workspace_.marks[(tile * plan_.pieces.divisor) + sums_.piece()] = is_marked ? 1 : 0;
    }
    if (!goes_by_line() || workspace_.sums == nullptr) return;
    this->for_each_of_block(static_cast<int>(plan_.lines), [&](int line) {
      C* const own = static_cast<C*>(workspace_.sums) + (sums_.band() * plan_.lines) + line;
      own[0] = line_sums()[line].plain;
      own[plan_.bands * plan_.lines] = line_sums()[line].weighted;
    });
  }

 private:
  [[nodiscard]] NORMKIT_DEVICE bool goes_by_line() const {
    return kColumns == kWidth && plan_.parameters == Parameters::by_line;
  }
  [[nodiscard]] NORMKIT_DEVICE bool goes_by_cell() const {
    return plan_.parameters == Parameters::by_cell;
  }
  [[nodiscard]] NORMKIT_DEVICE bool writes_dshift() const {
    return plan_.streams[TilePlan::kOfDshift].is_packed;
  }
  [[nodiscard]] NORMKIT_DEVICE Pair* line_sums() const {
    return in_shared_memory<Pair>(plan_.memory.line_sums);
  }

  NORMKIT_DEVICE void set(int group, const Coefficients<C>& own) {
    this->set_transform(group, own);
    this->finding_of(group) = {own.a, own.b};
    is_marked_ |= own.scale != 1 || own.gain == std::numeric_limits<C>::max();
  }

  NORMKIT_DEVICE void start_from_known(int group, double mean, double spread) {
    const double rstd = problem_.has(kRstd) ? spread : rsqrt(spread + problem_.rule.eps);
    const auto pivot = static_cast<C>(mean);
    Coefficients<C> own = {{1, pivot, static_cast<C>(rstd), static_cast<C>((pivot - mean) * rstd)},
                           0,
                           is_given() ? C{0} : C{1}};
    if (!is_ordinary_divisor(rstd)) [[unlikely]]
      static_cast<Transform<C>&>(own) = start_from_extreme<C>(problem_, mean, spread);
#pragma unroll 1
    for (int role = kGMean; role <= kGxMean; ++role) {
      if (!problem_.has(role)) continue;
      const double value = this->ask(role, this->place_of_group(first_group_ + group))
                               .value(problem_.operands[role], 0.0);
      own.a = role == kGMean ? static_cast<C>(value) : own.a;
      own.b = role == kGMean ? own.b : static_cast<C>(value);
      is_marked_ |= value != 0 && fabs(value) < Range<C>::kTinySquare;
    }
    set(group, own);
  }

  /// What a pass has seen of a thread's dy and of its weights.
  struct Extremes {
    LeastMagnitude<T> dy;
    LeastMagnitude<C> weight;
    C largest_weight = 0;

    NORMKIT_DEVICE void see_weight(C value) {
      weight.see(value);
      largest_weight = fmax(largest_weight, fabs(value));
    }
  };

  NORMKIT_DEVICE void note(const Extremes& seen) {
    has_tiny_term_ |= is_tiny_term(seen.dy.value(), seen.weight.value());
    is_marked_ |= has_tiny_term_ && seen.largest_weight > kMagnifyingWeight;
  }

  /// Those of a line, unless they go by cell.
  NORMKIT_DEVICE WeightAndBias<C> parameters_of_line(Place own, Line line) {
    own.within = line;
    return ring_.goes_by_element() ? this->fold(this->ask_parameters(own), is_marked_)
                                   : this->affine_of(static_cast<int>(line));
  }

  /// Times the weight, if that is streamed.
  template <bool kIsPlain>
  NORMKIT_DEVICE Values load_dy(const Place& own, Line line, unsigned place, bool notes,
                                Extremes& seen) const {
    if (kWidth == 1 && plan_.inputs == 1) {
      const auto dy = static_cast<C>(problem_.read(kDy, own.group, line));
      seen.dy.see(dy);
      return filled_with<kWidth>(dy);
    }
    const Unit dy = Ring::load(place, TilePlan::kOfSecond);
    if constexpr (!kIsPlain && kWidth == kUnit) {
      if (plan_.has_wide_dy) {
        const auto wide =
            __builtin_bit_cast(Values, std::array{dy, Ring::load(place, TilePlan::kOfThird)});
#pragma unroll
        for (const C value : wide) seen.dy.see(value);
        return wide;
      }
    }
    if (notes) seen.dy.see(dy);
    Values values = dy.values();
    if (kIsPlain || kColumns > 1 || !plan_.streams_weight) return values;
    const Unit weights = Ring::load(place, TilePlan::kOfThird);
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      const C weight = add_offset(weights[j], problem_.epilogue);
      if (notes) seen.see_weight(weight);
      values[j] *= weight;
    }
    return values;
  }

  /// Replaces x̂ · weight + bias by the activation's slope.
  template <bool kIsPlain>
  NORMKIT_DEVICE void find_slopes_with_shift(unsigned place, Values& z) const {
    if (!kIsPlain && plan_.streams_shift) {
      const Unit shift = Ring::load(place, TilePlan::kOfThird);
#pragma unroll
      for (int j = 0; j < kWidth; ++j) z[j] += shift[j];
    }
    find_slopes<kIsPlain>(problem_.epilogue, z);
  }

  template <Loop kLoop>
  NORMKIT_DEVICE void sum() {
    constexpr bool kByLine = kLoop == Loop::by_line;
    const bool weighs = kByLine || ring_.goes_by_element();
    std::array<Transform<C>, kColumns> frames;
    std::array<WeightAndBias<C>, kColumns> affine{};
    Extremes seen;
#pragma unroll
    for (int j = 0; j < kColumns; ++j) {
      frames[j] = this->transform_of(this->own_group(j));
      if (!weighs) seen.see_weight((affine[j] = this->affine_of(this->own_cell(j))).weight);
    }
    const Place own = kWidth == 1 ? this->own_place(first_group_) : Place{};
    Chains<C, kColumns> chains = this->new_chains();
    const auto add = [&](Line line, unsigned place) {
      if (weighs) {
        affine = filled_with<kColumns>(parameters_of_line(own, line));
        seen.see_weight(affine[0].weight);
      }
      const Unit x = Ring::load(place, TilePlan::kOfX);
      const Values dy = load_dy<kLoop == Loop::plain>(own, line, place, true, seen);
      Values dz = dy;
      Values factors;
#pragma unroll
      for (int j = 0; j < kWidth; ++j) factors[j] = normalized_value<C>(x[j], frames[column_of(j)]);
      if (problem_.epilogue.has_activation()) {
#pragma unroll
        for (int j = 0; j < kWidth; ++j)
          dz[j] = std::fma(factors[j], affine[column_of(j)].weight, affine[column_of(j)].bias);
        find_slopes_with_shift<kLoop == Loop::plain>(place, dz);
        // A huge given x̂ would show what a tiny dy had lost in its product with the slope.
#pragma unroll
        for (int j = 0; j < kWidth; ++j) {
          factors[j] *= dz[j];
          dz[j] *= dy[j];
        }
      }
      Pair of_line = {dz[0], dy[0] * factors[0]};
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        if (j > 0) of_line = {of_line.plain + dz[j], std::fma(dy[j], factors[j], of_line.weighted)};
        if (weighs) {
          chains[j] = {std::fma(dz[j], affine[0].weight, chains[j].plain),
                       std::fma(dy[j] * factors[j], affine[0].weight, chains[j].weighted)};
        } else if (kColumns > 1) {
          chains[j] = {chains[j].plain + dz[j], std::fma(dy[j], factors[j], chains[j].weighted)};
        }
      }
      if (!weighs && kColumns == 1) chains[0] = chains[0] + of_line;
      return of_line;
    };
    const bool is_first_slot = kByLine && this->slot() == 0;
    ring_.template walk<kLoop == Loop::plain, kByLine>(
        plan_.inputs,
        [&](Line line, unsigned place) {
          Pair of_line = !kByLine || line < ring_.end ? add(line, place) : Pair();
          if constexpr (kByLine) {
#pragma unroll
            for (int distance = 1; distance < kWarp; distance *= 2) {
              if (distance < plan_.slots.divisor) of_line = of_line + exchange(of_line, distance);
            }
            if (is_first_slot && line < ring_.end) line_sums()[line] = line_sums()[line] + of_line;
          }
        },
        [&](bool again, bool is_last) { chains.flush(again, is_last); });
    note(seen);
  }

  /// Returns whether any group's sums are so small that they would show a tiny term's loss.
  [[nodiscard]] NORMKIT_DEVICE bool finish_groups() const {
    const C inverse_length = 1 / static_cast<C>(problem_.length);
    bool has_tiny = false;
    sums_.total_groups(
        this->groups_,
        [&](int cell) { return goes_by_cell() ? this->affine_of(cell).weight : C{1}; },
        [&](int group, const Pair& sums) {
          if (is_given()) {
#pragma unroll 1
            for (int role = kGSum; role <= kGxSum && sums_.piece() == 0; ++role) {
              if (problem_.has(role))
                write_statistic(problem_.operands[role].data, problem_.operands[role].dtype,
                                this->offset(role, this->place_of_group(first_group_ + group)),
                                role == kGSum ? sums.plain : sums.weighted);
            }
            return;
          }
          Coefficients<C> own = {{}, 0, this->finding_of(group).weighted};
          finish_coefficients(problem_.rule, GradientSums<C>{sums.plain, sums.weighted},
                              inverse_length, own);
          this->finding_of(group) = {own.a, own.b};
          has_tiny |= has_tiny_sums(own);
        });
    return __syncthreads_or(has_tiny) != 0;
  }

  /// With u = (x − pivot) · gain, dx = (dz · weight − a − u · b) · gain. The shift is in a and the
  /// bias.
  struct Column : WeightAndBias<C> {
    C pivot;
    C gain;
    C a;
    C b;
  };

  template <bool kIsPlain>
  NORMKIT_DEVICE void apply() {
    const bool by_line = !kIsPlain && !goes_by_cell() && kColumns == kWidth;
    const bool signs = !kIsPlain && takes_signs(problem_);
    // Under given statistics each dx stands alone, and so has no sums that would show a loss.
    const bool notes = !kIsPlain && is_given();
    std::array<Column, kColumns> columns;
    Extremes seen;
#pragma unroll
    for (int j = 0; j < kColumns; ++j) {
      const Transform<C> own = this->transform_of(this->own_group(j));
      const auto [a, b] = this->finding_of(this->own_group(j));
      const WeightAndBias<C> affine =
          by_line ? WeightAndBias<C>{1, 0} : this->affine_of(this->own_cell(j));
      columns[j] = {{affine.weight, std::fma(own.shift, affine.weight, affine.bias)},
                    own.pivot,
                    own.gain,
                    signs ? a : std::fma(own.shift, b, a),
                    b};
      if (notes) seen.see_weight(affine.weight);
    }
    const Place own = this->own_place(first_group_);
    std::byte* const dx = this->start_of(TilePlan::kOfResult, own);
    std::byte* const dshift =
        !kIsPlain && writes_dshift() ? this->start_of(TilePlan::kOfDshift, own) : nullptr;
    ring_.template walk<kIsPlain>(
        plan_.inputs,
        [&](Line line, unsigned place) {
          const WeightAndBias<C> of_line =
              by_line ? parameters_of_line(own, line) : WeightAndBias<C>{};
          if (by_line && notes) seen.see_weight(of_line.weight);
          const Unit x = Ring::load(place, TilePlan::kOfX);
          Values dz = load_dy<kIsPlain>(own, line, place, notes, seen);
          Values values;
#pragma unroll
          for (int j = 0; j < kWidth; ++j)
            values[j] = (x[j] - columns[column_of(j)].pivot) * columns[column_of(j)].gain;
          if (problem_.epilogue.has_activation()) {
            Values slopes;
#pragma unroll
            for (int j = 0; j < kWidth; ++j)
              slopes[j] =
                  std::fma(values[j], columns[column_of(j)].weight, columns[column_of(j)].bias);
            if (by_line) {
#pragma unroll
              for (C& z : slopes) z = std::fma(z, of_line.weight, of_line.bias);
            }
            find_slopes_with_shift<kIsPlain>(place, slopes);
#pragma unroll
            for (int j = 0; j < kWidth; ++j) dz[j] *= slopes[j];
          }
          if (dshift != nullptr)
            Unit::of(dz.data()).store(
                reinterpret_cast<T*>(dshift + ring_.offset(TilePlan::kOfDshift, line)));
          if (!kIsPlain && !problem_.has(kDx)) return;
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
            const Column& column = columns[column_of(j)];
            values[j] = std::fma(values[j], -column.b, std::fma(dz[j], column.weight, -column.a)) *
                        column.gain;
          }
          if (ring_.goes_by_element() && problem_.has(kDsum))
            values[0] += static_cast<C>(problem_.read(kDsum, own.group, line));
          Unit::of(values.data())
              .store(reinterpret_cast<T*>(dx + ring_.offset(TilePlan::kOfResult, line)));
        },
        [](bool, bool) {});
    if (notes) note(seen);
  }

  /// To the kernel that adds them up: the cells' sums, or else what it needs to find its own.
  NORMKIT_DEVICE void hand_on_sums() const {
    const bool has_no_cells = ring_.goes_by_element() || plan_.streams_weight;
    this->for_each_of_block(has_no_cells ? this->groups_ : 0, [&](int group) {
      static_cast<WideCoefficients<C>*>(workspace_.sums)[first_group_ + group] = {
          WideFrame<C>::of(this->transform_of(group), 0)};
    });
    this->for_each_of_block(goes_by_cell() && !has_no_cells ? this->cells() : 0, [&](int cell) {
      const Index first =
          first_group_ < plan_.tabled_groups ? first_group_ : Index{sums_.band()} * plan_.groups;
      Pair& own = static_cast<Pair*>(workspace_.sums)[(first * plan_.group_cells.divisor) + cell];
      own = first == first_group_ ? sums_.of_cells()[cell] : own + sums_.of_cells()[cell];
    });
  }

  const TileWorkspace& workspace_;
  bool is_marked_;
  bool has_tiny_term_;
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
