// The backward pass of a norm. Each tile has one pass that sums its groups, and one that writes dx
// and sums the parameters. Usually a thread takes a whole tile, which the second pass then finds in
// its cache. Large or few tiles are taken in turn by all threads together.
#include <algorithm>

#include "core/fail.hpp"
#include "cpu/gradients/walker.hpp"
#include "cpu/schedules.hpp"

namespace normkit::cpu {
namespace {

/// Calls `visit(place, next)` for a task's share of what `locate(with_parameters, other)` places.
template <class Locate, class Visit>
void for_each_of(const Sharing& sharing, Index task, const Locate& locate, const Visit& visit) {
  const auto share = [](Index count, Index number, Index shares) {
    const Index first = count * number / shares;
    return std::pair(first, (count * (number + 1) / shares) - first);
  };
  const auto [first_own, owns] =
      share(sharing.with_parameters, task % sharing.parts, sharing.parts);
  const auto [first_other, others] = share(sharing.others, task / sharing.parts, sharing.bands);
  const auto at = [&, own = first_own, other = first_other, owns = owns, others = others](Index i) {
    const Index outer = owns == 1 ? 0 : quick_divide(i, others);
    return locate(own + outer, other + i - (outer * others));
  };
  Place place = at(0);
  for (Index i = 1; i < owns * others; ++i) {
    const Place next = at(i);
    visit(place, next);
    place = next;
  }
  visit(place, place);
}

template <class C>
class Backward {
 public:
  Backward(const Gradients& problem, const Workers& workers, std::byte* workspace)
      : problem_(problem),
        grid_(problem),
        workers_(workers.at_most(grid_.shared().tasks())),
        arena_(workspace),
        paths_(problem, grid_, arena_),
        tables_(problem.has_parameter_gradients()
                    ? arena_.take<double>(grid_.shared().bands * kParameterSums * grid_.entries)
                    : nullptr),
        partials_(grid_.shares_blocks
                      ? arena_.take<double>(grid_.blocks.tasks() * kGroupSums * partial_pitch())
                      : nullptr) {
    Arena counter(nullptr);
    const Worker worker(*this, counter);
    worker_bytes_ = counter.used();
    of_workers_ = arena_.take<std::byte>(worker_bytes_ * workers_.count());
  }

  [[nodiscard]] Index workspace_bytes() const { return arena_.used(); }

  void run() const {
    const Index table_size = kParameterSums * grid_.entries;
    if (tables_ != nullptr) {
      workers_.for_each(grid_.shared().bands, [&](Index band, int /*worker*/) {
        std::fill_n(tables_ + (band * table_size), table_size, 0.0);
      });
    }
    if (problem_.groups * problem_.length == 0) {
      for (Index group = 0; group < problem_.groups && problem_.has(kMean); ++group) {
        for (const Role role : {kGSum, kGxSum}) problem_.write(role, group, 0);
      }
    } else {
      paths_.list(grid_);
      grid_.shares_blocks ? take_tiles_together() : share_tiles();
    }
    if (tables_ == nullptr) return;
    add_bands();
    write_parameter(kDweightTrack, tables_ + (kWeighted * grid_.entries));
    write_parameter(kDbiasTrack, tables_ + (kPlain * grid_.entries));
  }

 private:
  /// Sums that other cores have written come slowly, so few of them are worth a task.
  static constexpr Index kSumsPerTask = 4096;

  struct Worker {
    Worker(const Backward& call, Arena& arena)
        : groups(call.problem_, call.grid_, arena),
          walker(call.problem_, call.grid_, call.paths_, arena) {}

    Groups<C> groups;
    Walker<C> walker;
  };

  /// The blocks of a tile that one task takes.
  struct Share {
    const Place& tile;
    const Place& next_tile;
    Index task;
  };

  [[nodiscard]] Worker worker_for(int number) const {
    Arena arena(of_workers_ + (number * worker_bytes_));
    return {*this, arena};
  }

  [[nodiscard]] Index partial_pitch() const { return round_up<Index>(grid_.slots, 8); }

  [[nodiscard]] Totals table_of(Index task) const {
    if (tables_ == nullptr) return {};
    double* const table = tables_ + (task / grid_.shared().parts * kParameterSums * grid_.entries);
    return {table, table + grid_.entries};
  }

  template <class Visit>
  void for_each_block(const Share& share, const Visit& visit) const {
    if (grid_.blocks.count() == 1) return visit(share.tile, share.tile);
    for_each_of(
        grid_.blocks, share.task,
        [&](Index own, Index other) { return grid_.block(share.tile, own, other); }, visit);
  }

  template <class Visit>
  void for_each_tile(Index task, const Visit& visit) const {
    for_each_of(
        grid_.tiles, task, [&](Index own, Index other) { return grid_.tile(own, other); }, visit);
  }

  /// Keeps memory busy in both passes.
  void look_ahead(Walker<C>& walker, const Share& share, Track left_to_other_pass,
                  const Place& block, const Place& next) const {
    constexpr Index kStreamDistance = 4096;
    if (grid_.wanted == Wanted::further_on) return walker.look_ahead(kStreamDistance);
    if (grid_.wanted == Wanted::next_block) return walker.look_ahead(block, next);
    walker.look_ahead(share.tile, share.next_tile, left_to_other_pass);
  }

  void sum(Walker<C>& walker, const Groups<C>& groups, const Share& share, Summed summed,
           const Totals& totals) const {
    for (double* const array : totals) std::fill_n(array, share.tile.groups, 0.0);
    walker.take(groups);
    for_each_block(share, [&](const Place& block, const Place& next) {
      // An activation reads dy for the last time in its own pass.
      look_ahead(walker, share, summed == Summed::in_frame ? kDyTrack : kXTrack, block, next);
      walker.sum(block, summed, totals);
    });
    walker.group_sums.flush();
  }

  void apply(Walker<C>& walker, const Groups<C>& groups, const Share& share,
             const Totals& table) const {
    walker.take(groups);
    for_each_block(share, [&](const Place& block, const Place& next) {
      look_ahead(walker, share, kXTrack, block, next);
      walker.apply(block, groups.needs_sums, table);
    });
  }

  /// A pass that finds the mean far from the pivot is wasted, so a large tile is sampled first.
  void guess_pivots(Worker& own, const Place& tile) const {
    constexpr Index kSamples = 4;
    const Sharing& blocks = grid_.blocks;
    if (grid_.tile_stays_in_cache() || !problem_.rule.centres()) return;
    for (double* const array : own.groups.totals) std::fill_n(array, tile.groups, 0.0);
    own.walker.take(own.groups);
    Index elements = 0;
    for (Index odd = 1; odd < 2 * kSamples; odd += 2) {
      const Place block = grid_.block(tile, blocks.with_parameters * odd / (2 * kSamples),
                                      blocks.others * odd / (2 * kSamples));
      own.walker.sum(block, Summed::in_frame, own.groups.totals);
      elements += block.width * block.lines;
    }
    own.walker.group_sums.flush();
    own.groups.guess_pivots(elements / tile.groups);
  }

  /// `sum_tile(summed)` leaves its sums in the groups' totals.
  template <class SumTile, class ApplyTile>
  void differentiate(Worker& own, const Place& tile, const SumTile& sum_tile,
                     const ApplyTile& apply_tile) const {
    Groups<C>& groups = own.groups;
    const bool has_group_results = problem_.has(kDx) || problem_.has(kGSum) || problem_.has(kGxSum);
    groups.start(tile);
    if (problem_.rule.statistic != Statistic::given) {
      guess_pivots(own, tile);
      sum_tile(Summed::in_frame);
      for (int pass = 0; !groups.finish(pass); ++pass) sum_tile(Summed::in_frame);
    }
    if (groups.needs_sums && has_group_results) {
      sum_tile(Summed::normalized);
      groups.take_sums();
    }
    if (problem_.has(kDx) || tables_ != nullptr) apply_tile();
    if (!has_group_results) return;
    groups.mend([&] {
      bool found = false;
      for (Index task = 0; task < grid_.blocks.tasks(); ++task) {
        for_each_block({tile, tile, task}, [&](const Place& block, const Place& /*next*/) {
          found = found || own.walker.has_tiny_terms(block);
        });
      }
      return found;
    });
  }

  void share_tiles() const {
    workers_.for_each(grid_.tiles.tasks(), [&](Index task, int number) {
      Worker own = worker_for(number);
      const Totals table = table_of(task);
      for_each_tile(task, [&](const Place& tile, const Place& next) {
        const Share whole = {tile, next, 0};
        differentiate(
            own, tile,
            [&](Summed summed) { sum(own.walker, own.groups, whole, summed, own.groups.totals); },
            [&] { apply(own.walker, own.groups, whole, table); });
      });
      own.walker.parameter_sums.flush();
    });
  }

  void take_tiles_together() const {
    const Index tasks = grid_.blocks.tasks();
    const auto partial = [&](Index task, int sum) {
      return partials_ + (((task * kGroupSums) + sum) * partial_pitch());
    };
    for_each_tile(0, [&](const Place& tile, const Place& /*next*/) {
      // The first worker borrows the leader's buffers, but not its groups.
      Worker leader = worker_for(0);
      const Groups<C>& groups = leader.groups;
      const auto sum_tile = [&](Summed summed) {
        workers_.for_each(tasks, [&](Index task, int number) {
          Worker own = worker_for(number);
          sum(own.walker, groups, {tile, tile, task}, summed,
              {partial(task, 0), partial(task, 1), partial(task, 2), partial(task, 3)});
        });
        const Workers adders = tasks * tile.groups < kSumsPerTask ? Workers() : workers_;
        const Index each = round_up<Index>(ceil_div(kSumsPerTask, tasks), 8);
        adders.for_each(kGroupSums * ceil_div(tile.groups, each), [&](Index number,
                                                                      int /*worker*/) {
          const auto sum = static_cast<int>(number % kGroupSums);
          const Index first = number / kGroupSums * each;
          const Index count = std::min(each, tile.groups - first);
          double* const total = groups.totals[sum] + first;
          std::copy_n(partial(0, sum) + first, count, total);
          for (Index task = 1; task < tasks; ++task)
            std::transform(total, total + count, partial(task, sum) + first, total, std::plus());
        });
        leader.walker.forget();
      };
      const auto apply_task = [&](Index task, int number) {
        Worker own = worker_for(number);
        apply(own.walker, groups, {tile, tile, task}, table_of(task));
        own.walker.parameter_sums.flush();
      };
      differentiate(leader, tile, sum_tile, [&] {
        // What was read last is likeliest to be still in cache.
        workers_.for_each(tasks, apply_task, /*backwards=*/true);
        leader.walker.forget();
      });
    });
  }

  /// Into the first.
  void add_bands() const {
    const Index size = kParameterSums * grid_.entries;
    const Index bands = grid_.shared().bands;
    if (bands == 1) return;
    const Index each = round_up<Index>(ceil_div(kSumsPerTask, bands), 8);
    workers_.for_each(ceil_div(size, each), [&](Index task, int /*worker*/) {
      double* const first = tables_ + (task * each);
      double* const end = std::min(first + each, tables_ + size);
      for (Index band = 1; band < bands; ++band)
        std::transform(first, end, first + (band * size), first, std::plus());
    });
  }

  /// An element is the sum of the entries along the axes that only other parameters have.
  void write_parameter(Track track, const double* table) const {
    const Operand to = problem_.operands[kRoleOfTrack[track]];
    if (to.data == nullptr) return;
    AxisTable<2> axes({}, 0);
    for (const GridAxis& axis : grid_.axes()) {
      if (!axis.has_parameters) continue;
      if (axis.stride[track] == 0) axes.reduced_mask |= 1U << axes.rank;
      axes.axes[axes.rank++] = {axis.size, {axis.stride[kEntryTrack], axis.stride[track]}};
    }
    Layout<2> layout;
    layout.arrange(axes);
    if (layout.length == 1 && layout.kept_rank == 1 && to.dtype == DType::float32) {
      const Index stride = layout.kept()[0].stride[1];
      for (Index i = 0; i < layout.groups; ++i)
        static_cast<float*>(to.data)[i * stride] = static_cast<float>(table[i]);
      return;
    }
    workers_.for_each_in_tasks(layout.groups, 8192, [&](Index element) {
      const double* const entries = table + layout.kept().offset(0, element);
      CompensatedSum<double> sum = {entries[0]};
      for (Index i = 1; i < layout.length; ++i) sum.add(entries[layout.reduced().offset(0, i)]);
      write_float(to.data, to.dtype, layout.kept().offset(1, element), sum.total);
    });
  }

  const Gradients& problem_;
  Grid grid_;
  Workers workers_;
  Arena arena_;
  Paths paths_;
  double* tables_;    ///< For each band, each parameter's two sums.
  double* partials_;  ///< For each task that shares a tile, each group's sums.
  Index worker_bytes_;
  std::byte* of_workers_;
};

}  // namespace

Schedule schedule(const Gradients& problem, Threads& threads) {
  const Workers workers =
      threads.for_bytes(problem.groups * problem.length * problem.element_bytes(kX));
  if (problem.has_neighbours)
    return {workers, differentiate_with_neighbours(problem, workers, nullptr)};
  return {workers, problem.dtype() == DType::float64
                       ? Backward<double>(problem, workers, nullptr).workspace_bytes()
                       : Backward<float>(problem, workers, nullptr).workspace_bytes()};
}

Explanation::Kernel describe(const Gradients& problem, const Schedule& /*schedule*/) {
  if (problem.has_neighbours) return describe_with_neighbours(problem);
  const Grid grid(problem);
  const bool is_given = problem.rule.statistic == Statistic::given;
  const int passes = grid.tile_stays_in_cache() || is_given ? 1
                     : problem.epilogue.has_activation()    ? 3
                                                            : 2;
  return {grid.columns.has_groups ? "gradient_columns" : "gradient_rows",
          join(grid.tiles.count(), " tiles of ", grid.slots, " groups, blocks of ",
               grid.lines.count, " x ", grid.columns.count, ", ", grid.shared().tasks(),
               grid.shares_blocks ? " tasks to a tile" : " tasks"),
          passes, grid.runs_across};
}

void run(const Gradients& problem, const Schedule& schedule, std::byte* workspace) {
  if (problem.has_neighbours) {
    differentiate_with_neighbours(problem, schedule.workers, workspace);
    return;
  }
  if (problem.dtype() == DType::float64)
    return Backward<double>(problem, schedule.workers, workspace).run();
  Backward<float>(problem, schedule.workers, workspace).run();
}

}  // namespace normkit::cpu
