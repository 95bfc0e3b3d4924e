#include "cpu/schedules/tiling.hpp"

#include <numeric>

#include "platform/machine.hpp"

namespace normkit::cpu {
namespace {

/// Rows up to this long are normalized whole, and longer ones in pieces that stay in L2.
constexpr Index kMaxRowPiece = 16384;
/// The bytes of x in a tile of whole rows, unless there are too few to share out.
constexpr Index kRowTileBytes = Index{128} << 10;
/// The bytes of x in a tile that goes through buffers.
constexpr Index kStagedTileBytes = Index{128} << 10;
/// A tile of columns is narrowed until it fits in L2, but not below lines of kMinLineBytes.
constexpr Index kColumnTileBytes = Index{512} << 10;
constexpr Index kMinLineBytes = 512;
/// Columns are cut into slabs of at least kMinSlab lines until there are this many tiles.
constexpr Index kWantedColumnTiles = 32;
constexpr Index kMinSlab = 512;
/// Fewer lines would not repay turning given statistics into transforms.
constexpr Index kMinGivenSlab = 32;
/// Shorter runs are cheaper to copy together than to hand to a kernel one by one.
constexpr Index kMinDirectElements = 256;
constexpr Index kMinDirectRowRun = 2048;
/// Along shorter runs, a constant weight is cheaper to spell out than to look up.
constexpr Index kMinConstantRun = 32;
/// Bounds the buffers that hold a value for each row.
constexpr Index kMaxStagedRows = 1024;

bool is_statistic(int operand) { return operand >= kMean; }
bool is_parameter(int operand) { return operand == kWeight || operand == kBias; }

bool ignores(const AxisSpan<kForwardRoles>& axes, int operand) {
  return std::all_of(axes.axes, axes.axes + axes.rank,
                     [&](const Axis<kForwardRoles>& axis) { return axis.stride[operand] == 0; });
}

/// What a tile must go through buffers for.
struct Staged {
  bool anything = false;
  bool blocks = false;  ///< More than one value for each group.
};

/// Tiles stay within a span of groups and a span of elements.
struct Spans {
  Index groups;
  Index elements;
};

Spans choose_spans(const Problem& problem, bool columns) {
  // A run that has become a few columns continues in the next group's.
  const Index inner_groups = columns && problem.kept()[0].size <= kMaxBundle
                                 ? problem.kept().linear_extent(kX)
                                 : problem.kept()[0].size;
  const Index run = problem.reduced()[0].size;
  const bool groups_suffice = inner_groups * problem.length >= kMinDirectElements;
  const bool run_suffices = run >= (columns ? 4 * kMinSlab : kMinDirectRowRun);
  return {groups_suffice ? inner_groups : problem.groups, run_suffices ? run : problem.length};
}

/// The value of `Tiling::run`.
Index constant_run(const Problem& problem, const Spans& spans) {
  const auto reduced = problem.reduced();
  const auto suits = [&](int operand) {
    return reduced[0].stride[operand] == 0 && problem.kept().linear_extent(operand) >= spans.groups;
  };
  const bool applies = reduced.rank == 2 && reduced[0].size >= kMinConstantRun &&
                       reduced[0].size < spans.elements && suits(kWeight) && suits(kBias) &&
                       !(ignores(reduced, kWeight) && ignores(reduced, kBias));
  return applies ? reduced[0].size : 0;
}

bool is_direct(const Problem& problem, int operand, const Tiling& tiling, const Spans& spans) {
  if (problem.kept().linear_extent(operand) < spans.groups) return false;
  if (is_statistic(operand) || (is_parameter(operand) && tiling.run != 0)) return true;
  if (problem.reduced().linear_extent(operand) < spans.elements) return false;
  const Axis<kForwardRoles>& line = tiling.columns ? problem.kept()[0] : problem.reduced()[0];
  const Index stride = line.stride[operand];
  return line.size == 1 || stride == 1 || (stride == 0 && is_parameter(operand));
}

void cut_rows(const Problem& problem, const Spans& spans, Staged staged, int workers,
              Tiling& tiling) {
  const auto size = static_cast<Index>(size_of(problem.operands[kX].dtype));
  const Index piece =
      even_part(spans.elements, kMaxRowPiece, tiling.run != 0 ? tiling.run : kCacheLine);
  tiling.pieces = {problem.length, spans.elements, piece};
  Index band = spans.groups;
  if (tiling.pieces.count() > 1) {
    band = 1;
  } else if (staged.blocks) {
    band = std::max<Index>(kStagedTileBytes / 4 / (piece * size), 1);
  } else if (workers > 1) {
    band = std::min(kRowTileBytes / (piece * size), problem.groups / (Index{4} * workers));
    band = band >= 16 ? band / 16 * 16 : std::max<Index>(band, 1);
  }
  tiling.bands = {problem.groups, spans.groups,
                  staged.anything ? std::min(band, kMaxStagedRows) : band};
}

void cut_columns(const Problem& problem, const Spans& spans, Staged staged, int workers,
                 Tiling& tiling) {
  const auto size = static_cast<Index>(size_of(problem.operands[kX].dtype));
  // Bands hold whole bundles, and whole cache lines where they can.
  const Index bundle = problem.bundle;
  const Index widest = kBatchLaneBytes / std::max<Index>(size, 4) / bundle * bundle;
  const Index unit = std::lcm(kCacheLine / size, bundle) <= widest / 4
                         ? std::lcm(kCacheLine / size, bundle)
                         : bundle;
  if (staged.blocks) {
    const Index narrowest = std::min(spans.groups, round_up(kCacheLine / size, bundle));
    const Index slab = even_part(spans.elements, kStagedTileBytes / (narrowest * size), 1);
    const Index band = std::clamp(kStagedTileBytes / 4 / (slab * size), narrowest, widest);
    tiling.pieces = {problem.length, spans.elements, slab};
    tiling.bands = {problem.groups, spans.groups, band / narrowest * narrowest};
    return;
  }

  if (problem.rule.statistic == Statistic::given) {
    // With no second pass to keep a tile for, the widest lines follow memory best.
    const Index band = even_part(spans.groups, widest, unit);
    const Index bytes = std::clamp(problem.groups * problem.length * size / (Index{4} * workers),
                                   kRowTileBytes / 2, kColumnTileBytes);
    const Index slab = std::max(kMinGivenSlab, bytes / (band * size));
    tiling.pieces = {problem.length, spans.elements, even_part(spans.elements, slab, 1)};
    tiling.bands = {problem.groups, spans.groups, band};
    return;
  }

  const Index narrowest = std::min(spans.groups, round_up(kMinLineBytes / size, bundle));
  const Index most_bands = problem.groups / narrowest;
  const Index shortest = std::max(kMinSlab, kRowTileBytes / (narrowest * size));
  const Index wanted = problem.length / ceil_div(kWantedColumnTiles, most_bands);
  // Up to half as many tiles as are wanted still beat summarizing and merging slabs.
  const Index longest =
      2 * most_bands >= kWantedColumnTiles ? problem.length : std::max(shortest, wanted);
  const Index slab = even_part(spans.elements, std::min(longest, kMaxFrameLength / bundle), 1);
  tiling.pieces = {problem.length, spans.elements, slab};

  const Index fitting = kColumnTileBytes / (slab * size);
  const Index shared = problem.groups * tiling.pieces.count() / (Index{2} * workers);
  const Index band =
      std::clamp(std::min(fitting >= narrowest ? fitting : widest, shared), narrowest, widest);
  tiling.bands = {problem.groups, spans.groups, even_part(spans.groups, band, unit)};
}

}  // namespace

Region distinct_part(const Problem& problem, int operand, Region region) {
  if (!is_statistic(operand) && !is_parameter(operand)) return region;
  if (ignores(problem.reduced(), operand)) {
    region.length = 1;
  } else if (ignores(problem.kept(), operand)) {
    region.groups = 1;
  }
  return region;
}

bool is_one_tile(const Problem& problem) {
  if (problem.kept_rank != 1 || problem.reduced_rank != 1 || problem.length > kMaxRowPiece)
    return false;
  const auto& stride = problem.reduced()[0].stride;
  const auto is_contiguous = [&](int operand) {
    return stride[operand] == 1 || !problem.has(operand);
  };
  return stride[kX] == 1 && is_contiguous(kY) && is_contiguous(kWeight) && is_contiguous(kBias) &&
         is_contiguous(kAddend) && is_contiguous(kResidual) && !problem.has_columns();
}

Tiling choose_tiling(const Problem& problem, int workers) {
  Tiling tiling{};
  tiling.columns = problem.has_columns();
  const Spans spans = choose_spans(problem, tiling.columns);
  tiling.run = tiling.columns ? 0 : constant_run(problem, spans);
  unsigned buffered = 0;
  Staged staged;
  for (int operand = 0; operand < kForwardRoles; ++operand) {
    if (!problem.has(operand) || is_direct(problem, operand, tiling, spans)) continue;
    buffered |= 1U << operand;
    staged.anything = true;
    staged.blocks = staged.blocks || distinct_part(problem, operand, {0, 2, 0, 2}).length > 1;
  }
  (tiling.columns ? cut_columns : cut_rows)(problem, spans, staged, workers, tiling);

  for (int operand = 0; buffered >> operand != 0; ++operand) {
    if (((buffered >> operand) & 1U) == 0) continue;
    const Region part =
        distinct_part(problem, operand, {0, tiling.bands.largest(), 0, tiling.pieces.largest()});
    tiling.staging_bytes[operand] = round_up(
        part.groups * part.length * static_cast<Index>(size_of(problem.operands[operand].dtype)),
        kCacheLine);
  }
  return tiling;
}

bool should_stream(const Operand& x, const Operand& y, Index bytes) {
  // A server's cache is shared with other tenants, so only part of a large one counts.
  constexpr Index kMostCache = Index{32} << 20;
  return y.data != nullptr && y.data != x.data && bytes > (Index{1} << 20) &&
         4 * bytes > 3 * std::min(last_level_cache_bytes(), kMostCache);
}

}  // namespace normkit::cpu
