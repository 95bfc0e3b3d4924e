#include "cpu/tiling.hpp"

#include <numeric>

#include "cpu/machine.hpp"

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
/// Shorter runs are cheaper to copy together than to hand to a kernel one by one.
constexpr Index kMinDirectElements = 256;
constexpr Index kMinDirectRowRun = 2048;

Index even_part(Index total, Index limit, Index multiple) {
  return total <= limit ? total : round_up(ceil_div(total, ceil_div(total, limit)), multiple);
}

bool is_statistic(int operand) { return operand >= kMean; }

/// Tiles stay within a span of groups and a span of elements.
struct Spans {
  Index groups;
  Index elements;
};

Spans choose_spans(const Problem& problem, bool columns) {
  const Index inner_groups = problem.kept()[0].size;
  const Index run = problem.reduced()[0].size;
  const bool groups_suffice = inner_groups * problem.length >= kMinDirectElements;
  const bool run_suffices = run >= (columns ? 4 * kMinSlab : kMinDirectRowRun);
  return {groups_suffice ? inner_groups : problem.groups, run_suffices ? run : problem.length};
}

bool is_direct(const Problem& problem, int operand, bool columns, const Spans& spans) {
  if (is_statistic(operand) && problem.bundle > 1) return true;
  if (problem.kept().linear_extent(operand) < spans.groups) return false;
  if (is_statistic(operand)) return true;
  if (problem.reduced().linear_extent(operand) < spans.elements) return false;
  const Axis<kOperandCount>& line = columns ? problem.kept()[0] : problem.reduced()[0];
  const Index stride = line.stride[operand];
  return line.size == 1 || stride == 1 || (stride == 0 && (operand == kWeight || operand == kBias));
}

void cut_rows(const Problem& problem, const Spans& spans, bool staged, int workers,
              Tiling& tiling) {
  const auto size = static_cast<Index>(size_of(problem.operands[kX].dtype));
  const Index piece = even_part(spans.elements, kMaxRowPiece, kCacheLine);
  tiling.pieces = {problem.length, spans.elements, piece};
  Index band = spans.groups;
  if (tiling.pieces.count() > 1) {
    band = 1;
  } else if (staged) {
    band = std::clamp<Index>(kStagedTileBytes / 4 / (piece * size), 1, 1024);
  } else if (workers > 1) {
    band = std::min(kRowTileBytes / (piece * size), problem.groups / (Index{4} * workers));
    band = band >= 16 ? band / 16 * 16 : std::max<Index>(band, 1);
  }
  tiling.bands = {problem.groups, spans.groups, band};
}

void cut_columns(const Problem& problem, const Spans& spans, bool staged, int workers,
                 Tiling& tiling) {
  const auto size = static_cast<Index>(size_of(problem.operands[kX].dtype));
  // Bands hold whole bundles, and whole cache lines where they can.
  const Index bundle = problem.bundle;
  const Index widest = kBatchLaneBytes / std::max<Index>(size, 4) / bundle * bundle;
  const Index unit = std::lcm(kCacheLine / size, bundle) <= widest / 4
                         ? std::lcm(kCacheLine / size, bundle)
                         : bundle;
  if (staged) {
    const Index narrowest = std::min(spans.groups, round_up(kCacheLine / size, bundle));
    const Index slab = even_part(spans.elements, kStagedTileBytes / (narrowest * size), 1);
    const Index band = std::clamp(kStagedTileBytes / 4 / (slab * size), narrowest, widest);
    tiling.pieces = {problem.length, spans.elements, slab};
    tiling.bands = {problem.groups, spans.groups, band / narrowest * narrowest};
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

Tiling choose_tiling(const Problem& problem, int workers) {
  Tiling tiling{};
  tiling.columns = problem.has_columns();
  const Spans spans = choose_spans(problem, tiling.columns);
  unsigned staged = 0;
  for (int operand = 0; operand < kOperandCount; ++operand) {
    if (problem.has(operand) && !is_direct(problem, operand, tiling.columns, spans)) {
      staged |= 1U << operand;
    }
  }
  (tiling.columns ? cut_columns : cut_rows)(problem, spans, staged != 0, workers, tiling);

  for (int operand = 0; staged >> operand != 0; ++operand) {
    if (((staged >> operand) & 1U) == 0) continue;
    const Index elements =
        tiling.bands.largest() * (is_statistic(operand) ? 1 : tiling.pieces.largest());
    tiling.staging_bytes[operand] = round_up(
        elements * static_cast<Index>(size_of(problem.operands[operand].dtype)), kCacheLine);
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
