// Groups of a few elements, such as 3-D points or the channels of an RGB image: a thread keeps
// several in registers, and shares nothing. Rows are summed just as the staged kernel sums them.
#include "cuda/kernels/column_access.cuh"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/statistic.cuh"

namespace normkit::cuda {
namespace {

constexpr int kBlock = 128;

/// A thread's groups lie side by side. Element i of each is its "line" i.
template <class T, bool kIsPacked, int kMostLines>
class ShortColumns {
 public:
  static constexpr int kWidth = side_by_side(sizeof(T));
  static constexpr int kMaxLines = kMostLines;
  using Line = std::array<Compute<T>, kWidth>;

  NORMKIT_DEVICE explicit ShortColumns(const Problem& problem)
      : problem_(problem), own_(problem, blockIdx.x, kBlock, static_cast<int>(threadIdx.x)) {}

  [[nodiscard]] NORMKIT_DEVICE int lines() const { return static_cast<int>(problem_.length); }
  [[nodiscard]] NORMKIT_DEVICE bool exists(int j) const { return own_.exists(j); }
  [[nodiscard]] NORMKIT_DEVICE Index group(int j) const { return own_.group(j); }
  [[nodiscard]] NORMKIT_DEVICE bool can_store() const { return true; }
  [[nodiscard]] NORMKIT_DEVICE Compute<T> at(int line, int j) const { return units_[line][j]; }

  NORMKIT_DEVICE void load() {
    const Strand<T, kIsPacked> x(problem_, kX, own_, 0);
#pragma unroll
    for (int line = 0; line < kMaxLines; ++line) {
      if (line < lines()) units_[line] = x.load(line);
    }
  }

  template <class ResultsOf>
  NORMKIT_DEVICE void store(const ResultsOf& results_of) const {
    const Strand<T, kIsPacked> y(problem_, kY, own_, 0);
#pragma unroll
    for (int line = 0; line < kMaxLines; ++line) {
      if (line >= lines()) break;
      const Line results = results_of(line);
      if (exists(0)) y.store(line, results);
    }
  }

 private:
  const Problem& problem_;
  OwnColumns<T, kIsPacked> own_;
  std::array<Pack<T, kWidth>, kMaxLines> units_{};
};

/// A thread's groups are rows that lie end to end, and fill kLength packs.
template <class T, int kLength>
class ShortRows {
 public:
  static constexpr int kWidth = kPackWidth<T>;
  static constexpr int kMaxLines = kLength;
  using Line = std::array<Compute<T>, kWidth>;

  NORMKIT_DEVICE explicit ShortRows(const Problem& problem)
      : problem_(problem),
        first_(((static_cast<Index>(blockIdx.x) * kBlock) + threadIdx.x) * kWidth),
        count_(static_cast<int>(
            min(static_cast<Index>(kWidth), max(problem.groups - first_, Index{0})))) {}

  [[nodiscard]] NORMKIT_DEVICE int lines() const { return kLength; }
  [[nodiscard]] NORMKIT_DEVICE bool exists(int j) const { return j < count_; }
  [[nodiscard]] NORMKIT_DEVICE Index group(int j) const { return first_ + j; }
  [[nodiscard]] NORMKIT_DEVICE bool can_store() const { return count_ == kWidth; }
  [[nodiscard]] NORMKIT_DEVICE Compute<T> at(int line, int j) const {
    return rows_[(j * kLength) + line];
  }

  NORMKIT_DEVICE void load() {
    const T* const x = static_cast<const T*>(problem_.operands[kX].data) + (first_ * kLength);
    if (count_ == kWidth) {
      rows_ = Rows::load(x);
      return;
    }
    std::array<T, kWidth * kLength> elements{};
#pragma unroll
    for (int i = 0; i < kWidth * kLength; ++i) {
      if (exists(i / kLength)) elements[i] = x[i];
    }
    memcpy(&rows_, &elements, sizeof rows_);
  }

  template <class ResultsOf>
  NORMKIT_DEVICE void store(const ResultsOf& results_of) const {
    typename Rows::Values rows;
#pragma unroll
    for (int line = 0; line < kLength; ++line) {
      const Line results = results_of(line);
#pragma unroll
      for (int j = 0; j < kWidth; ++j) rows[(j * kLength) + line] = results[j];
    }
    store_results<T, kWidth * kLength>({problem_.operands[kY].data, kDTypeOf<T>}, first_ * kLength,
                                       rows.data());
  }

 private:
  using Rows = Pack<T, kWidth * kLength>;

  const Problem& problem_;
  Index first_;
  int count_;
  Rows rows_;
};

template <Statistic kStatistic, class Groups, class C>
NORMKIT_DEVICE Sums<C> sum_group(const Groups& groups, int j, const Summary<C>& frame) {
  constexpr int kChain = 8;
  Sums<C> total;
#pragma unroll
  for (int first = 0; first < Groups::kMaxLines; first += kChain) {
    if (first > 0 && first >= groups.lines()) break;
    Sums<C> chain;
#pragma unroll
    for (int line = first; line < min(first + kChain, Groups::kMaxLines); ++line) {
      if (line < groups.lines())
        accumulate<kStatistic>(chain, groups.at(line, j), frame.scale, frame.pivot);
    }
    total = first == 0 ? chain : total + chain;
  }
  return total;
}

template <class T, class Groups>
__global__ void __launch_bounds__(
    kBlock,
    blocks_that_fit(kBlock, sizeof(T) == 8 || Groups::kMaxLines > 4 || Groups::kWidth > 4 ? 4 : 5))
    normalize_short_groups(const __grid_constant__ Problem problem) {
  using C = Compute<T>;
  constexpr int kWidth = Groups::kWidth;
  Groups groups(problem);
  const C inverse_count = 1 / static_cast<C>(groups.lines());

  await_earlier_kernels();
  groups.load();
  // Each lane of a warp fetches the weight and bias of one line, for all.
  static_assert(Groups::kMaxLines <= kWarp);
  const bool has_affine = problem.has(kWeight) || problem.has(kBias);
  const int own_line = min(static_cast<int>(threadIdx.x) % kWarp, groups.lines() - 1);
  const C own_weight = parameter_at<T>(problem, kWeight, 0, own_line);
  const C own_bias = parameter_at<T>(problem, kBias, 0, own_line);

  std::array<Summary<C>, kWidth> summaries;
  std::array<Transform<C>, kWidth> transforms;
  bool all_plain = groups.can_store();
  with_statistic(problem.rule.statistic, [&](auto statistic) {
    // A rule whose statistic the compiler knows.
    Rule rule = problem.rule;
    rule.statistic = statistic();
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      Sums<C> sums;
      int pass = 0;
#pragma unroll 1
      do {  // NOLINT(*-avoid-do-while)
        sums = sum_group<statistic()>(groups, j, summaries[j]);
      } while (refine(summaries[j], sums, inverse_count, rule, pass++));
      all_plain &= find_plain_transform(rule, summaries[j], transforms[j]);
    }
  });

  if (problem.rule.guards_underflow &&
      __any_sync(kWholeWarp, fabs(own_weight) > kMaxHarmlessWeight) != 0) {
#pragma unroll
    for (int line = 0; line < Groups::kMaxLines; ++line) {
      if (line >= groups.lines()) break;
      const C weight = __shfl_sync(kWholeWarp, own_weight, line);
#pragma unroll
      for (int j = 0; j < kWidth; ++j)
        all_plain &= !has_underflowed(groups.at(line, j), transforms[j], weight);
    }
  }
  all_plain = __all_sync(kWholeWarp, all_plain) != 0;
  if (!all_plain || problem.has_report()) {
#pragma unroll 1
    for (int j = 0; j < kWidth && groups.exists(j); ++j) {
      const Transform<C> transform = finish(problem, groups.group(j), summaries[0], true);
      if (!all_plain && problem.has(kY))
        apply_column<T, /*kActivates=*/false>(problem, groups.group(j), transform, 0, 0,
                                              groups.lines(), 1);
#pragma unroll
      for (int k = 1; k < kWidth; ++k) summaries[k - 1] = summaries[k];
    }
    if (!all_plain || !problem.has(kY)) return;
  }
  groups.store([&](int line) {
    const C weight = has_affine ? __shfl_sync(kWholeWarp, own_weight, line) : own_weight;
    const C bias = has_affine ? __shfl_sync(kWholeWarp, own_bias, line) : own_bias;
    typename Groups::Line results;
#pragma unroll
    for (int j = 0; j < kWidth; ++j)
      results[j] = transform_value<true>(groups.at(line, j), transforms[j], weight, bias);
    return results;
  });
}

template <class T, class Groups>
void launch_for(const Problem& problem, const Queue& queue) {
  launch(normalize_short_groups<T, Groups>,
         {ceil_div<Index>(problem.groups, kBlock * Groups::kWidth), kBlock}, queue, problem);
}

template <class T, bool kIsPacked, int kMostLines = 4>
void launch_for_columns(const Problem& problem, const Queue& queue) {
  if constexpr (kMostLines < max_short_column(sizeof(T))) {
    if (problem.length > kMostLines)
      return launch_for_columns<T, kIsPacked, 2 * kMostLines>(problem, queue);
  }
  launch_for<T, ShortColumns<T, kIsPacked, kMostLines>>(problem, queue);
}

template <class T, int kLength = 1>
void launch_for_rows(const Problem& problem, const Queue& queue) {
  if constexpr (kLength < kMaxShortRow) {
    if (problem.length > kLength) return launch_for_rows<T, kLength + 1>(problem, queue);
  }
  launch_for<T, ShortRows<T, kLength>>(problem, queue);
}

}  // namespace

void launch_short_groups(const Problem& problem, ShortGroups kind, const Queue& queue) {
  with_float_type(problem.operands[kX].dtype, [&]<class T>(T) {
    if (kind == ShortGroups::packed_columns) return launch_for_columns<T, true>(problem, queue);
    if (kind == ShortGroups::columns) return launch_for_columns<T, false>(problem, queue);
    launch_for_rows<T>(problem, queue);
  });
}

}  // namespace normkit::cuda
