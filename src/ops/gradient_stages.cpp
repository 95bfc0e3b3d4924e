// The backward pass of a back end that has no kernel for the whole of it. A cell is the elements
// that share both a group and a parameter.
#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "ops/lowering.hpp"

namespace normkit {
namespace {

/// A cell this long has sums that are small beside its elements.
constexpr Index kMinSharedCell = 32;

/// The roles beside those of `Gradients`: the entries of the tables of coefficients and of sums.
enum : std::uint8_t { kGroup = kGradientRoles, kCell, kAllRoles };
constexpr int kNone = -1;

/// Sets of axes are bit masks, in the order of the problem's list.
class Planner {
 public:
  Planner(const Gradients& problem, const Backend& backend, Plan& plan)
      : problem_(problem), backend_(backend), plan_(plan) {
    std::ranges::copy(problem.operands, operands_.begin());
    for (int i = 0; i < problem.kept_rank + problem.reduced_rank; ++i) {
      if (problem.axes[i].size == 1) continue;
      if (i < problem.kept_rank) group_axes_ |= 1U << table_.rank;
      Axis<kAllRoles>& axis = table_.axes[table_.rank++] = {problem.axes[i].size, {}};
      std::ranges::copy(problem.axes[i].stride, axis.stride.begin());
    }
    number_densely(kGroup, group_axes_);
  }

  void plan() {
    const bool is_given = problem_.rule.statistic == Statistic::given;
    const bool wants_group_sums =
        is_given ? problem_.has(kGSum) || problem_.has(kGxSum) : problem_.has(kDx);
    if (problem_.groups * problem_.length == 0) return add_sums_of_nothing(is_given);

    coefficients_ = {take(problem_.groups * kCoefficients * compute_bytes()), problem_.groups,
                     static_cast<Marks*>(take(problem_.groups * Index{sizeof(Marks)}))};
    if (!is_given) add_measuring();
    add_finish(Finish::Kind::start, group_axes_, group_axes_, {});
    if (problem_.rule.statistic == Statistic::moments && problem_.dtype() == DType::float64)
      add_recentring();

    const std::uint32_t cells =
        group_axes_ | axes_of(kWeight) | axes_of(kDweight) | axes_of(kDbias);
    const bool has_long_cells = size_along(~cells) >= kMinSharedCell;
    if (has_long_cells) {
      add_sums_of_cells(cells, wants_group_sums);
    } else {
      add_separate_sums(wants_group_sums);
    }
    if (problem_.has(kDx)) plan_.add(sweep_over(has_long_cells ? cells : group_axes_, true));
    if (wants_group_sums || problem_.has(kDx)) add_mending();
  }

 private:
  void add_sums_of_nothing(bool is_given) {
    if (is_given) add_finish(Finish::Kind::groups, group_axes_, group_axes_, {});
    for (const int role : {kDweight, kDbias})
      add_finish(Finish::Kind::parameters, axes_of(role), axes_of(role), {}, role);
  }

  /// One sweep serves all: the groups' and the parameters' sums follow from those of the cells.
  void add_sums_of_cells(std::uint32_t cells, bool wants_group_sums) {
    if (!wants_group_sums && !problem_.has_parameter_gradients()) return;
    const SumTable sums = add_summing(cells, false);
    if (wants_group_sums) add_finish(Finish::Kind::groups, group_axes_, cells, sums, kWeight);
    for (const int role : {kDweight, kDbias}) {
      if (problem_.has(role))
        add_finish(Finish::Kind::parameters, axes_of(role), cells, sums, role);
    }
  }

  /// Each kind of sum has a sweep, though dweight and dbias share one if they have the same axes.
  void add_separate_sums(bool wants_group_sums) {
    if (wants_group_sums)
      add_finish(Finish::Kind::groups, group_axes_, group_axes_, add_summing(group_axes_, true));
    const std::uint32_t of_weight = axes_of(kDweight);
    const std::uint32_t of_bias = axes_of(kDbias);
    SumTable sums;
    if (problem_.has(kDweight)) {
      sums = add_summing(of_weight, false);
      add_finish(Finish::Kind::parameters, of_weight, of_weight, sums, kDweight);
    }
    if (problem_.has(kDbias)) {
      if (!problem_.has(kDweight) || of_bias != of_weight) sums = add_summing(of_bias, false);
      add_finish(Finish::Kind::parameters, of_bias, of_bias, sums, kDbias);
    }
  }

  void add_mending() {
    const std::span<Step> steps = plan_.steps();
    const auto is_sweep = [](const Step& step) { return std::holds_alternative<Sweep>(step); };
    std::get<Sweep>(*std::find_if(steps.rbegin(), steps.rend(), is_sweep)).sets_marks = true;
    plan_.add(Mend{problem_, coefficients_});
  }

  [[nodiscard]] Index compute_bytes() const { return problem_.dtype() == DType::float64 ? 8 : 4; }

  void* take(Index bytes) { return plan_.temporary(static_cast<std::uint64_t>(bytes)); }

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
    std::ranges::sort(order, {}, [&](int i) {
      return std::pair(static_cast<std::uint64_t>(std::abs(table_.axes[i].stride[kX])) - 1, i);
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
    for (const int role : {kMean, kVariance, kRstd}) {
      operands_[role] = {take(problem_.groups * 8), DType::float64};
      number_densely(role, group_axes_);
    }
    Problem measuring;
    arrange(measuring, {kX, kNone, kNone, kNone, kNone, kNone, kMean, kVariance, kRstd},
            group_axes_);
    measuring.rule = (problem_.dtype() == DType::float64 ? measuring_rule<double>
                                                         : measuring_rule<float>)(problem_.rule);
    bundle_short_runs(measuring);
    plan_.add(measuring);
  }

  /// A float64 mean can't hold the centre of float64 values. Each group's b, which is still 1,
  /// stands in for dy.
  void add_recentring() {
    const auto saved = std::pair(operands_, table_);
    operands_[kDy].data = coefficients_.column<double>(kCoefficients - 1);
    number_densely(kDy, group_axes_);
    const SumTable sums = add_summing(group_axes_, false);
    std::get<Sweep>(plan_.steps().back()).epilogue = {};
    add_finish(Finish::Kind::recentre, group_axes_, group_axes_, sums);
    std::tie(operands_, table_) = saved;
  }

  Sweep sweep_over(std::uint32_t cells, bool applies) {
    number_densely(kCell, cells);
    const auto if_applying = [&](int role) { return applies ? role : kNone; };
    Sweep sweep;
    arrange(sweep,
            {kX, kDy, if_applying(kDx), if_applying(kDsum), kWeight, kBias, kGroup,
             applies ? kNone : kCell},
            cells);
    sweep.coefficients = coefficients_;
    sweep.epilogue = problem_.epilogue;
    sweep.weighs = applies;
    // Where b is 0 for want of a gx_mean, signs keep an x̂ that has overflowed out of dx.
    sweep.takes_signs = problem_.rule.statistic == Statistic::l1_norm ||
                        (problem_.rule.statistic == Statistic::given && !problem_.has(kGxMean));
    sweep.piece_length = backend_.piece_length(sweep);
    sweep.sums.pieces = ceil_div(sweep.length, sweep.piece_length);
    return sweep;
  }

  SumTable add_summing(std::uint32_t cells, bool weighs) {
    Sweep sweep = sweep_over(cells, false);
    sweep.weighs = weighs;
    sweep.sums.cells = sweep.groups;
    sweep.sums.data =
        take(sweep.groups * sweep.sums.pieces * static_cast<Index>(sizeof(GradientSums<double>)));
    plan_.add(sweep);
    return sweep.sums;
  }

  /// `with` is the weight, dweight or dbias.
  void add_finish(Finish::Kind kind, std::uint32_t kept, std::uint32_t cells, const SumTable& sums,
                  int with = kNone) {
    const auto only = [&](int role) { return with == role ? role : kNone; };
    const auto of_group = [&](int role) { return kind == Finish::Kind::parameters ? kNone : role; };
    Finish finish;
    arrange(finish,
            {sums.data == nullptr ? kGroup : kCell, of_group(kGroup), only(kWeight), only(kDweight),
             only(kDbias), of_group(kMean), of_group(kVariance), of_group(kRstd), of_group(kGSum),
             of_group(kGxSum), of_group(kGMean), of_group(kGxMean)},
            kept, cells);
    finish.kind = kind;
    finish.rule = problem_.rule;
    finish.weight_offset = problem_.epilogue.offset;
    finish.group_length = static_cast<double>(problem_.length);
    finish.is_float64 = problem_.dtype() == DType::float64;
    finish.coefficients = coefficients_;
    finish.sums = sums;
    if (finish.groups > 0) plan_.add(finish);
  }

  const Gradients& problem_;
  const Backend& backend_;
  Plan& plan_;
  std::uint32_t group_axes_ = 0;
  std::array<Operand, kAllRoles> operands_;
  AxisTable<kAllRoles> table_ = {{}, 0};
  CoefficientTable coefficients_;
};

}  // namespace

void add_gradient_stages(const Gradients& problem, const Backend& backend, Plan& plan) {
  Planner(problem, backend, plan).plan();
}

Finish finish_columns(const Gradients& problem, const SumTable& sums) {
  Finish finish;
  AxisTable<12> table({problem.length}, 0);
  table.axes[0].stride[Finish::cell] = 1;
  for (const auto& [operand, role] : {std::pair<int, int>(Finish::dweight, kDweight),
                                      std::pair<int, int>(Finish::dbias, kDbias)}) {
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
      rule.statistic == Statistic::given || epilogue.has_activation() ||
      operands[kDy].dtype != dtype())
    return false;
  const auto is_contiguous = [&](int role) { return !has(role) || reduced()[0].stride[role] == 1; };
  const auto is_common = [&](int role) {
    const auto varies = [&](const Axis<kGradientRoles>& axis) { return axis.stride[role] != 0; };
    return !has(role) || (reduced()[0].stride[role] != 0 &&
                          std::none_of(axes.begin(), axes.begin() + kept_rank, varies));
  };
  return std::ranges::all_of(std::array{kX, kDy, kDx, kDsum}, is_contiguous) &&
         std::ranges::all_of(std::array{kWeight, kDweight, kDbias}, is_common);
}

}  // namespace normkit
