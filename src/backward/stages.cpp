#include "backward/stages.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "core/normalization.hpp"

namespace normkit::backward {
namespace {

/// A cell this long has sums that are small beside its elements.
constexpr Index kMinSharedCell = 32;

/// The operands beside those of `Role`.
enum : std::uint8_t { kGroup = Role::count, kCell, kMeasuredRstd, kAllRoles };
constexpr int kNone = -1;

/// Sets of axes are bit masks, in the order of the problem's list.
class Planner {
 public:
  Planner(const Gradients& problem, PieceLength piece_length, std::byte* scratch)
      : problem_(problem),
        piece_length_(piece_length),
        scratch_(reinterpret_cast<std::uintptr_t>(scratch)) {
    std::ranges::copy(problem.operands, operands_.begin());
    for (int i = 0; i < problem.kept_rank + problem.reduced_rank; ++i) {
      if (problem.axes[i].size == 1) continue;
      if (i < problem.kept_rank) group_axes_ |= 1U << table_.rank;
      Axis<kAllRoles>& axis = table_.axes[table_.rank++] = {problem.axes[i].size, {}};
      std::ranges::copy(problem.axes[i].stride, axis.stride.begin());
    }
    number_densely(kGroup, group_axes_);
  }

  Stages plan() {
    const bool is_given = problem_.rule.statistic == Statistic::given;
    const bool wants_group_sums =
        is_given ? problem_.has(Role::g_sum) || problem_.has(Role::gx_sum) : problem_.has(Role::dx);
    if (problem_.groups * problem_.length == 0) {
      // Every sum is 0.
      if (is_given) add_finish(Finish::Kind::groups, group_axes_, group_axes_, {});
      for (const int role : {Role::dweight, Role::dbias})
        add_finish(Finish::Kind::parameters, axes_of(role), axes_of(role), {}, role);
      return std::move(stages_);
    }

    coefficients_ = {take(problem_.groups * kCoefficients * compute_bytes()), problem_.groups,
                     static_cast<Marks*>(take(problem_.groups * Index{sizeof(Marks)}))};
    if (!is_given) add_measuring();
    add_finish(Finish::Kind::start, group_axes_, group_axes_, {});
    if (problem_.rule.statistic == Statistic::moments && problem_.dtype() == DType::float64)
      add_recentring();

    const std::uint32_t cells =
        group_axes_ | axes_of(Role::weight) | axes_of(Role::dweight) | axes_of(Role::dbias);
    const bool shares = size_along(~cells) >= kMinSharedCell;
    SumTable sums;
    if (shares && (wants_group_sums || problem_.has_parameter_gradients()))
      sums = add_summing(cells, false);
    if (wants_group_sums && shares) {
      add_finish(Finish::Kind::groups, group_axes_, cells, sums, Role::weight);
    } else if (wants_group_sums) {
      add_finish(Finish::Kind::groups, group_axes_, group_axes_, add_summing(group_axes_, true));
    }
    bool has_own_sums = false;
    for (const int role : {Role::dweight, Role::dbias}) {
      if (!problem_.has(role)) continue;
      const std::uint32_t axes = axes_of(role);
      if (!shares && !(std::exchange(has_own_sums, true) && axes == axes_of(Role::dweight)))
        sums = add_summing(axes, false);
      add_finish(Finish::Kind::parameters, axes, shares ? cells : axes, sums, role);
    }
    if (problem_.has(Role::dx))
      stages_.steps.emplace_back(sweep_over(shares ? cells : group_axes_, true));
    if (wants_group_sums || problem_.has(Role::dx)) add_mending();
    return std::move(stages_);
  }

 private:
  void add_mending() {
    const auto is_sweep = [](const Step& step) { return std::holds_alternative<Sweep>(step); };
    std::get<Sweep>(*std::find_if(stages_.steps.rbegin(), stages_.steps.rend(), is_sweep))
        .sets_marks = true;
    stages_.steps.emplace_back(Mend{problem_, coefficients_});
  }

  [[nodiscard]] Index compute_bytes() const { return problem_.dtype() == DType::float64 ? 8 : 4; }

  void* take(Index bytes) {
    const Index offset = stages_.table_bytes;
    stages_.table_bytes += round_up<Index>(bytes, Job::kScratchAlignment);
    return reinterpret_cast<void*>(scratch_ + offset);  // NOLINT(*-no-int-to-ptr)
  }

  /// Those along which an operand varies.
  [[nodiscard]] std::uint32_t axes_of(int role) const {
    std::uint32_t axes = 0;
    for (int i = 0; i < table_.rank; ++i) axes |= table_.axes[i].stride[role] != 0 ? 1U << i : 0;
    return axes;
  }

  [[nodiscard]] Index size_along(std::uint32_t axes) const {
    Index size = 1;
    for (int i = 0; i < table_.rank; ++i) size *= ((axes >> i) & 1U) != 0 ? table_.axes[i].size : 1;
    return size;
  }

  /// In x's memory order, so that axes which merge for x still do.
  void number_densely(int role, std::uint32_t axes) {
    std::vector<int> order(table_.rank);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int i) {
      return static_cast<std::uint64_t>(std::abs(table_.axes[i].stride[Role::x])) - 1;
    });
    Index count = 1;
    for (const int i : order) {
      Axis<kAllRoles>& axis = table_.axes[i];
      axis.stride[role] = ((axes >> i) & 1U) != 0 ? std::exchange(count, count * axis.size) : 0;
    }
  }

  /// Over the axes `visited`, of which those in `kept` number the groups.
  template <int kOperands>
  void arrange(Layout<kOperands>& layout,
               const std::array<int, static_cast<std::size_t>(kOperands)>& roles,
               std::uint32_t kept, std::uint32_t visited = ~0U) const {
    AxisTable<kOperands> table = table_.select(roles);
    table.reduced_mask = ~kept;
    for (int i = 0; i < table.rank; ++i) {
      if (((visited >> i) & 1U) == 0) table.axes[i].size = 1;
    }
    for (int i = 0; i < kOperands; ++i)
      layout.operands[i] = roles[i] == kNone ? Operand{} : operands_[roles[i]];
    layout.arrange(table);
  }

  void add_measuring() {
    for (const int role : std::array<int, 3>{Role::mean, Role::variance, kMeasuredRstd}) {
      operands_[role] = {take(problem_.groups * 8), DType::float64};
      number_densely(role, group_axes_);
    }
    Problem measuring;
    arrange(measuring,
            {Role::x, kNone, kNone, kNone, kNone, kNone, Role::mean, Role::variance, kMeasuredRstd},
            group_axes_);
    measuring.rule = (problem_.dtype() == DType::float64 ? measuring_rule<double>
                                                         : measuring_rule<float>)(problem_.rule);
    bundle_short_runs(measuring);
    stages_.steps.emplace_back(measuring);
  }

  /// A float64 mean can't hold the centre of float64 values. Each group's b, which is still 1,
  /// stands in for dy.
  void add_recentring() {
    const auto saved = std::pair(operands_, table_);
    operands_[Role::dy].data = coefficients_.column<double>(kCoefficients - 1);
    number_densely(Role::dy, group_axes_);
    const SumTable sums = add_summing(group_axes_, false);
    std::get<Sweep>(stages_.steps.back()).extras = {};
    add_finish(Finish::Kind::recentre, group_axes_, group_axes_, sums);
    std::tie(operands_, table_) = saved;
  }

  Sweep sweep_over(std::uint32_t cells, bool applies) {
    number_densely(kCell, cells);
    const auto if_applying = [&](int role) { return applies ? role : kNone; };
    const bool has_silu = problem_.extras.has_silu;
    Sweep sweep;
    arrange(sweep,
            {Role::x, Role::dy, if_applying(Role::dx), if_applying(Role::dsum), Role::weight,
             has_silu ? Role::bias : kNone, kGroup, applies ? kNone : kCell},
            cells);
    sweep.coefficients = coefficients_;
    sweep.extras = problem_.extras;
    sweep.weighs = applies;
    // Where b is 0 for want of a gx_mean, signs keep an x̂ that has overflowed out of dx.
    sweep.takes_signs =
        problem_.rule.statistic == Statistic::l1_norm ||
        (problem_.rule.statistic == Statistic::given && !problem_.has(Role::gx_mean));
    sweep.piece_length = piece_length_(sweep);
    sweep.sums.pieces = ceil_div(sweep.length, sweep.piece_length);
    return sweep;
  }

  SumTable add_summing(std::uint32_t cells, bool weighs) {
    Sweep sweep = sweep_over(cells, false);
    sweep.weighs = weighs;
    sweep.sums.cells = sweep.groups;
    sweep.sums.data =
        take(sweep.groups * sweep.sums.pieces * static_cast<Index>(sizeof(Sums<double>)));
    stages_.steps.emplace_back(sweep);
    return sweep.sums;
  }

  /// `with` is the weight, dweight or dbias.
  void add_finish(Finish::Kind kind, std::uint32_t kept, std::uint32_t cells, const SumTable& sums,
                  int with = kNone) {
    const auto only = [&](int role) { return with == role ? role : kNone; };
    const auto of_group = [&](int role) { return kind == Finish::Kind::parameters ? kNone : role; };
    Finish finish;
    arrange(finish,
            {sums.data == nullptr ? kGroup : kCell, of_group(kGroup), only(Role::weight),
             only(Role::dweight), only(Role::dbias), of_group(Role::mean), of_group(Role::variance),
             of_group(kMeasuredRstd), of_group(Role::g_sum), of_group(Role::gx_sum),
             of_group(Role::g_mean), of_group(Role::gx_mean)},
            kept, cells);
    finish.kind = kind;
    finish.rule = problem_.rule;
    finish.weight_offset = problem_.extras.offset;
    finish.group_length = static_cast<double>(problem_.length);
    finish.is_float64 = problem_.dtype() == DType::float64;
    finish.coefficients = coefficients_;
    finish.sums = sums;
    stages_.steps.emplace_back(finish);
  }

  const Gradients& problem_;
  PieceLength piece_length_;
  std::uintptr_t scratch_;
  std::uint32_t group_axes_ = 0;
  std::array<Operand, kAllRoles> operands_;
  AxisTable<kAllRoles> table_ = {{}, 0};
  CoefficientTable coefficients_;
  Stages stages_;
};

}  // namespace

Stages plan_stages(const Gradients& problem, PieceLength piece_length, std::byte* scratch) {
  return Planner(problem, piece_length, scratch).plan();
}

Finish finish_columns(const Gradients& problem, const SumTable& sums) {
  Finish finish;
  AxisTable<12> table({problem.length}, 0);
  table.axes[0].stride[Finish::cell] = 1;
  for (const auto& [operand, role] : {std::pair<int, int>(Finish::dweight, Role::dweight),
                                      std::pair<int, int>(Finish::dbias, Role::dbias)}) {
    finish.operands[operand] = problem.operands[role];
    table.axes[0].stride[operand] = problem.reduced()[0].stride[role];
  }
  finish.arrange(table);
  finish.kind = Finish::Kind::parameters;
  finish.sums = sums;
  return finish;
}

bool Gradients::has_plain_rows() const {
  if (groups == 0 || length < 2 || reduced_rank != 1 || dtype() == DType::float64 ||
      rule.statistic == Statistic::given || extras.has_silu)
    return false;
  const auto is_contiguous = [&](int role) { return !has(role) || reduced()[0].stride[role] == 1; };
  const auto is_common = [&](int role) {
    const auto varies = [&](const Axis<Role::count>& axis) { return axis.stride[role] != 0; };
    return !has(role) || (reduced()[0].stride[role] != 0 &&
                          std::none_of(axes.begin(), axes.begin() + kept_rank, varies));
  };
  return std::ranges::all_of(std::array{Role::x, Role::dy, Role::dx, Role::dsum}, is_contiguous) &&
         std::ranges::all_of(std::array{Role::weight, Role::dweight, Role::dbias}, is_common);
}

}  // namespace normkit::backward
