#include <algorithm>
#include <numeric>
#include <utility>

#include "core/fail.hpp"
#include "cpu/schedules.hpp"

namespace normkit::cpu {
namespace {

constexpr unsigned bit(int operand) { return 1U << operand; }
constexpr unsigned kEverything = bit(kForwardRoles) - 1;
constexpr unsigned kForSummaries = bit(kX) | bit(kAddend) | bit(kResidual);
constexpr unsigned kForResults = bit(kX) | bit(kY) | bit(kWeight) | bit(kBias);

/// One task merges about this many partials, which takes a few microseconds.
constexpr Index kPartsPerMerge = 128;
/// Too little to share among threads.
constexpr Index kSmallBytes = Index{64} << 10;
/// A longer row does not stay in L2 beside a weight and a bias of its own length.
constexpr Index kCachedRowBytes = Index{1} << 20;

Index bytes_of_x(const Problem& problem) {
  return problem.groups * problem.length * static_cast<Index>(size_of(problem.operands[kX].dtype));
}

/// Whether rows taken one by one would each fetch the same weight or bias from beyond L2.
bool has_long_parameters(const Problem& problem, const Tiling& tiling) {
  const auto is_long = [&](int operand) {
    return problem.has(operand) && problem.kept()[0].stride[operand] == 0 &&
           problem.reduced()[0].stride[operand] != 0 &&
           problem.length * static_cast<Index>(size_of(problem.operands[operand].dtype)) >
               kCachedRowBytes;
  };
  return !tiling.columns && (is_long(kWeight) || is_long(kBias));
}

/// How many bands the workers share at a time. A few rows repay fetching long parameters, and more
/// would leave the cache before their second pass.
Index bands_at_once(const Problem& problem, const Tiling& tiling, Index workers) {
  if (!has_long_parameters(problem, tiling)) return tiling.bands.count();
  constexpr Index kFewRows = 8;
  return std::min(tiling.bands.count(),
                  std::max(kFewRows, ceil_div(4 * workers, tiling.pieces.count())));
}

class TileRunner {
 public:
  TileRunner(const Problem& problem, const Workers& workers, const Tiling& tiling)
      : problem_(problem),
        workers_(workers),
        tiling_(tiling),
        staging_bytes_(std::reduce(tiling_.staging_bytes.begin(), tiling_.staging_bytes.end())),
        streams_(tiling_.staging_bytes[kY] == 0 &&
                 problem.operands[kY].data != problem.operands[kAddend].data &&
                 should_stream(problem.operands[kX], problem.operands[kY], bytes_of_x(problem))),
        merges_(tiling_.pieces.count() > 1 && problem.rule.statistic != Statistic::given),
        bands_at_once_(bands_at_once(problem, tiling_, workers_.count())),
        // With bands to spare, each is finished by one thread while its cache holds it.
        bands_are_private_(
            (workers_.count() == 1 || tiling_.bands.count() >= Index{4} * workers_.count()) &&
            !has_long_parameters(problem, tiling_)) {
    kernel_ = (tiling_.columns ? kernels().columns : kernels().rows)[problem.operands[kX].dtype];
  }

  [[nodiscard]] Index scratch_bytes() const {
    const Index merge_slots = bands_are_private_ ? workers_.count() : bands_at_once_;
    return (workers_.count() * staging_bytes_) + (merges_ ? merge_slots * merge_slot_bytes() : 0);
  }

  void run(std::byte* scratch) {
    scratch_ = scratch;
    const Index bands = tiling_.bands.count();
    const Index pieces = tiling_.pieces.count();
    if (pieces == 1) {
      workers_.for_each(bands,
                        [&](Index band, int worker) { run_tile(band, 0, worker, kEverything); });
    } else if (!merges_) {
      workers_.for_each(bands * pieces, [&](Index task, int worker) {
        const Index piece = task / bands;
        run_tile(task % bands, piece, worker, piece == 0 ? kEverything : kEverything & ~bit(kRstd));
      });
    } else if (bands_are_private_) {
      workers_.for_each(bands,
                        [&](Index band, int worker) { run_in_pieces(Workers(), band, 1, worker); });
    } else {
      for (Index first = 0; first < bands; first += bands_at_once_)
        run_in_pieces(workers_, first, std::min(bands_at_once_, bands - first), 0);
    }
  }

 private:
  // A merge slot holds one band's transforms and then its partials, group by group.

  [[nodiscard]] Index merge_slot_bytes() const {
    const Index per_group =
        static_cast<Index>(sizeof(Transform<double>) + (tiling_.pieces.count() * sizeof(Partial)));
    return round_up(tiling_.bands.largest() * per_group, kCacheLine);
  }

  [[nodiscard]] void* transforms_in(Index slot) const {
    return scratch_ + (workers_.count() * staging_bytes_) + (slot * merge_slot_bytes());
  }

  [[nodiscard]] Partial* partials_in(Index slot) const {
    return reinterpret_cast<Partial*>(static_cast<Transform<double>*>(transforms_in(slot)) +
                                      tiling_.bands.largest());
  }

  /// Summarizes, merges and transforms `bands` bands. Workers and slots are counted from `base`.
  void run_in_pieces(const Workers& workers, Index first_band, Index bands, int base) const {
    const Index pieces = tiling_.pieces.count();
    // Bands vary fastest, so that they share each piece of weight and bias while it is in cache.
    workers.for_each(bands * pieces, [&](Index task, int worker) {
      const Index band = task % bands;
      run_tile(first_band + band, task / bands, base + worker, kForSummaries,
               partials_in(base + band) + (task / bands));
    });
    const Index at_once = std::max<Index>(kPartsPerMerge / pieces, 1) * problem_.bundle;
    const Index merges = ceil_div(tiling_.bands.largest(), at_once);
    const auto merge_in_type = problem_.operands[kX].dtype == DType::float64
                                   ? &TileRunner::merge<double>
                                   : &TileRunner::merge<float>;
    workers.for_each(bands * merges, [&](Index task, int /*worker*/) {
      const Index band = task / merges;
      (this->*merge_in_type)(first_band + band, base + band, task % merges * at_once, at_once);
    });
    if (!problem_.has(kY)) return;
    // What was read last is likeliest to be still in cache.
    workers.for_each(
        bands * pieces,
        [&](Index task, int worker) {
          const Index band = task % bands;
          run_tile(first_band + band, task / bands, base + worker, kForResults, nullptr,
                   transforms_in(base + band));
        },
        /*backwards=*/true);
  }

  /// Merges up to `count` of a band's groups from `begin`. The columns of a bundle fare alike.
  template <class C>
  void merge(Index band, Index slot, Index begin, Index count) const {
    const Index pieces = tiling_.pieces.count();
    const auto [first, groups] = tiling_.bands[band];
    for (Index group = begin; group < std::min(begin + count, groups); group += problem_.bundle) {
      const Partial* const parts = partials_in(slot) + (group * pieces);
      const Outcome<C> outcome = finish_carefully<C>(
          merge_parts(pieces, problem_.rule, [&](Index piece) { return parts[piece]; }),
          problem_.rule);
      std::fill_n(static_cast<Transform<C>*>(transforms_in(slot)) + group, problem_.bundle,
                  outcome.transform);
      problem_.write_report(first + group, outcome.report);
    }
  }

  [[nodiscard]] bool is_output(int operand, unsigned used) const {
    if (operand == kX) return problem_.has(kResidual) && (used & bit(kResidual)) != 0;
    const bool given = problem_.rule.statistic == Statistic::given;
    return operand == kY || operand == kRstd || (operand >= kMean && !given);
  }

  [[nodiscard]] TileOperand in_place(int operand, const Region& region) const {
    const Operand& tensor = problem_.operands[operand];
    const auto reduced = problem_.reduced();
    const Index offset = problem_.kept().offset(operand, region.first_group) +
                         reduced.offset(operand, region.first_element);
    return {
        static_cast<std::byte*>(tensor.data) + (offset * static_cast<Index>(size_of(tensor.dtype))),
        tensor.dtype, problem_.kept()[0].stride[operand], reduced[0].stride[operand],
        tiling_.run != 0 ? reduced[1].stride[operand] : 0};
  }

  /// A dense buffer for `part` of a tile, which repeats along a side that the part has cut to 1.
  [[nodiscard]] TileOperand in_buffer(int operand, const Region& region, const Region& part,
                                      std::byte* buffer) const {
    const Index group_stride = tiling_.columns ? 1 : part.length;
    const Index element_stride = tiling_.columns ? part.groups : 1;
    return {buffer, problem_.operands[operand].dtype,
            part.groups < region.groups ? 0 : group_stride,
            part.length < region.length ? 0 : element_stride};
  }

  /// Runs the kernel on one tile of the operands in the set `used`.
  void run_tile(Index band, Index piece, int worker, unsigned used, Partial* partials = nullptr,
                const void* transforms = nullptr) const {
    const Region region = tiling_.region(band, piece);
    Tile tile = {
        .groups = region.groups,
        .length = region.length,
        .run = tiling_.run != 0 ? tiling_.run : region.length,
        // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): dtype has a default.
        .operands = {},
        .rule = problem_.rule,
        .epilogue = problem_.epilogue,
        .bundle = problem_.bundle,
        .streams = streams_,
        .has_fixed_width = tiling_.staging_bytes[kX] != 0 || !tiling_.bands.cuts_spans(),
        .partials = partials,
        .partial_stride = tiling_.pieces.count(),
        .transforms = transforms};
    std::byte* buffer = scratch_ + (worker * staging_bytes_);
    unsigned to_scatter = 0;
    for (int operand = 0; operand < kForwardRoles; ++operand) {
      if (!problem_.has(operand) || (used & bit(operand)) == 0) continue;
      if (tiling_.staging_bytes[operand] == 0) {
        tile.operands[operand] = in_place(operand, region);
        continue;
      }
      const Region part = distinct_part(problem_, operand, region);
      tile.operands[operand] = in_buffer(operand, region, part, buffer);
      buffer += tiling_.staging_bytes[operand];
      if (is_output(operand, used)) {
        to_scatter |= bit(operand);
      } else {
        gather(problem_, operand, part, tile.operands[operand]);
      }
    }
    kernel_(tile);
    for (int operand = 0; to_scatter >> operand != 0; ++operand) {
      if ((to_scatter & bit(operand)) == 0) continue;
      scatter(problem_, operand, distinct_part(problem_, operand, region), tile.operands[operand]);
    }
  }

  const Problem& problem_;
  Workers workers_;
  const Tiling& tiling_;
  Index staging_bytes_;  ///< For each worker.
  bool streams_;
  bool merges_;
  Index bands_at_once_;
  bool bands_are_private_;
  void (*kernel_)(const Tile&);
  std::byte* scratch_ = nullptr;
};

/// A schedule would take as long as such a problem does.
template <std::size_t... kOperands>
void run_small_tile(const Problem& problem, std::index_sequence<kOperands...> /*all*/) {
  const Axis<kForwardRoles>& groups = problem.kept()[0];
  const Axis<kForwardRoles>& elements = problem.reduced()[0];
  kernels().rows[problem.operands[kX].dtype](
      {.groups = problem.groups,
       .length = problem.length,
       .run = problem.length,
       .operands = {TileOperand{problem.operands[kOperands].data, problem.operands[kOperands].dtype,
                                groups.stride[kOperands], elements.stride[kOperands]}...},
       .rule = problem.rule,
       .epilogue = problem.epilogue,
       .bundle = 1,
       .streams = false,
       .has_fixed_width = true,
       .partials = nullptr,
       .partial_stride = 1,
       .transforms = nullptr});
}

}  // namespace

NormSchedule schedule(const Problem& problem, Threads& threads) {
  NormSchedule chosen;
  if (bytes_of_x(problem) <= kSmallBytes && is_one_tile(problem)) return chosen;
  chosen.workers = threads.for_bytes(bytes_of_x(problem));
  const Tiling& tiling = chosen.tiling.emplace(choose_tiling(problem, chosen.workers.count()));
  chosen.workspace_bytes = TileRunner(problem, chosen.workers, tiling).scratch_bytes();
  return chosen;
}

Explanation::Kernel describe(const Problem& problem, const NormSchedule& schedule) {
  if (!schedule.tiling) return {"rows", "one tile", 1};
  const Tiling& tiling = *schedule.tiling;
  const bool merges = tiling.pieces.count() > 1 && problem.rule.statistic != Statistic::given;
  std::string details = join(tiling.bands.count() * tiling.pieces.count(), " tiles of ",
                             tiling.bands.largest(), " × ", tiling.pieces.largest());
  for (int operand = 0; operand < kForwardRoles; ++operand) {
    if (tiling.staging_bytes[operand] != 0) details += join(", ", kRoles[operand].name, " staged");
  }
  return {tiling.columns ? "columns" : "rows", details, merges && problem.has(kY) ? 2 : 1};
}

void run(const Problem& problem, const NormSchedule& schedule, std::byte* workspace) {
  if (!schedule.tiling) return run_small_tile(problem, std::make_index_sequence<kForwardRoles>());
  TileRunner(problem, schedule.workers, *schedule.tiling).run(workspace);
}

}  // namespace normkit::cpu
