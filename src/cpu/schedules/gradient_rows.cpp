// Plain rows, each read from memory once: its statistics, its sums and its dx while it is in cache.
#include <algorithm>

#include "cpu/gradient_kernels.hpp"
#include "cpu/schedules.hpp"

namespace normkit::cpu {
namespace {

constexpr Index kMinLength = 8;
constexpr Index kMaxLength = 32768;
constexpr Index kBatchBytes = 8192;
constexpr Index kMaxBatch = 64;
/// Each band has its own sums for the parameters, so their number must not follow the threads'.
constexpr Index kMaxBands = 64;
constexpr Index kMinBandRows = 16;
constexpr Index kMinBandElements = 32768;
constexpr Index kColumnsPerTask = 256;

class GradientRows {
 public:
  GradientRows(const Gradients& problem, const Workers& workers)
      : problem_(problem),
        element_bytes_(static_cast<Index>(size_of(problem.dtype()))),
        workers_(workers),
        bands_(std::clamp<Index>(
            std::min(problem.groups / (problem.has_parameter_gradients() ? kMinBandRows : 1),
                     problem.groups * problem.length / kMinBandElements),
            1, kMaxBands)),
        pitch_(round_up<Index>(problem.length, kMaxVectorBytes / sizeof(float))),
        sums_{.cells = problem.length, .pieces = problem.has_parameter_gradients() ? bands_ : 0},
        measure_(kernels().rows[problem.dtype()]),
        kernels_((*kernels().gradients)[problem.dtype()]) {}

  /// The weight, each worker's two running sums, and then each band's totals.
  [[nodiscard]] Index scratch_bytes() const {
    return (float_count() * static_cast<Index>(sizeof(float))) +
           (sums_.pieces * sums_.cells * static_cast<Index>(sizeof(GradientSums<double>)));
  }

  void run(std::byte* scratch) {
    floats_ = reinterpret_cast<float*>(scratch);
    sums_.data = floats_ + float_count();
    const auto [weight, dtype] = problem_.operands[kWeight];
    const Index stride = problem_.reduced()[0].stride[kWeight];
    const auto [head, tail] = problem_.epilogue.offset_as<float>();
    for (Index i = 0; i < problem_.length; ++i)
      floats_[i] =
          weight == nullptr ? 1 : (read_float<float>(weight, dtype, i * stride) + head) + tail;
    workers_.for_each(bands_, [&](Index band, int worker) { run_band(band, worker); });
    if (sums_.pieces == 0) return;
    workers_.for_each(ceil_div(problem_.length, kColumnsPerTask),
                      [&](Index task, int /*worker*/) { add_bands(task * kColumnsPerTask); });
    cpu::run(finish_columns(problem_, {sums_.data, sums_.cells, 1}), workers_);
  }

 private:
  /// Into the first, for some columns.
  void add_bands(Index first) const {
    const Index count = std::min(kColumnsPerTask, problem_.length - first);
    GradientSums<double>* const totals = &sums_.wide(0, first);
    for (Index band = 1; band < bands_; ++band) {
      const GradientSums<double>* const terms = &sums_.wide(band, first);
      for (Index i = 0; i < count; ++i) {
        totals[i].plain += terms[i].plain;
        totals[i].weighted += terms[i].weighted;
      }
    }
  }

  [[nodiscard]] Index float_count() const { return pitch_ * (1 + (2 * workers_.count())); }

  [[nodiscard]] std::byte* row_of(int role, Index row) const {
    if (!problem_.has(role)) return nullptr;
    return static_cast<std::byte*>(problem_.operands[role].data) +
           (problem_.kept().offset(role, row) * element_bytes_);
  }

  /// The rows follow one another along the first kept axis.
  void measure(Index first, Index count, Report* reports) const {
    Tile tile{};  // NOLINT(bugprone-invalid-enum-default-initialization): dtype has a default.
    tile.groups = count;
    tile.length = tile.run = problem_.length;
    tile.rule = measuring_rule<float>(problem_.rule);
    tile.bundle = 1;
    tile.operands[kX] = {row_of(kX, first), problem_.dtype(), problem_.kept()[0].stride[kX], 1};
    constexpr Index kApart = sizeof(Report) / sizeof(double);
    tile.operands[kMean] = {&reports->mean, DType::float64, kApart};
    tile.operands[kVariance] = {&reports->variance, DType::float64, kApart};
    tile.operands[kRstd] = {&reports->rstd, DType::float64, kApart};
    measure_(tile);
  }

  /// Each of the two passes fetches a row and a half, which keeps memory busy throughout: this dx,
  /// the dy of `next`, and the x of `next_measured`.
  void run_row(Index row, Index next, Index next_measured, const Report& report, Line& line) const {
    const auto length = static_cast<double>(problem_.length);
    Coefficients<float> own = start_coefficients<float>(problem_.rule, report, length);
    line.coefficients = {&own.scale, &own.pivot, &own.gain, &own.shift, &own.a, &own.b};
    line.x = row_of(kX, row);
    line.dy = row_of(kDy, row);
    line.dsum = row_of(kDsum, row);
    line.wanted = line.dx = row_of(kDx, row);
    const std::byte* const later_x = row_of(kX, next_measured);
    line.also_wanted = later_x;
    const bool has_constant_divisor = own.b == 0;
    if (line.dx != nullptr) finish_coefficients(problem_.rule, kernels_.sum(line), 1 / length, own);
    line.wanted = row_of(kDy, next);
    line.also_wanted = later_x + (problem_.length * element_bytes_ / 2);
    (line.dx != nullptr ? kernels_.apply : kernels_.accumulate)(line);
    if (line.dx != nullptr && has_tiny_sums(own) && kernels_.has_tiny_terms(line))
      mend_group(problem_, row, problem_.length, own, has_constant_divisor, Alone());
    line.coefficients = {};
  }

  void run_band(Index band, int worker) const {
    Line line = {.length = problem_.length,
                 .weight = {floats_, -1},
                 .bias = {},
                 .weighs = problem_.has(kDx),
                 .takes_signs = problem_.rule.statistic == Statistic::l1_norm};
    float* const running = floats_ + (pitch_ * (1 + (2 * worker)));
    if (sums_.pieces > 0) {
      line.plain_sums = running;
      line.weighted_sums = running + pitch_;
      std::fill_n(running, 2 * pitch_, 0.0F);
      std::fill_n(&sums_.wide(band, 0), problem_.length, GradientSums<double>());
    }
    const Index batch =
        std::clamp<Index>(kBatchBytes / (problem_.length * element_bytes_), 1, kMaxBatch);
    const Index span = problem_.kept()[0].size;
    const Index begin = problem_.groups * band / bands_;
    const Index end = problem_.groups * (band + 1) / bands_;
    std::array<Report, kMaxBatch> reports;
    for (Index first = begin, count = 0; first < end; first += count) {
      count = std::min({batch, end - first, span - (first % span)});
      measure(first, count, reports.data());
      for (Index row = first; row < first + count; ++row) {
        run_row(row, std::min(row + 1, end - 1), std::min(row + count, end - 1),
                reports[row - first], line);
        if (sums_.pieces > 0 && (row + 1 == end || (row + 1 - begin) % kMaxRunningTerms == 0))
          settle(running, running + pitch_, problem_.length, &sums_.wide(band, 0));
      }
    }
  }

  const Gradients& problem_;
  Index element_bytes_;
  Workers workers_;
  Index bands_;
  Index pitch_;
  SumTable sums_;
  void (*measure_)(const Tile&);
  const GradientKernels& kernels_;
  float* floats_ = nullptr;
};

}  // namespace

bool fuses_rows(const Gradients& problem) {
  return problem.has_plain_rows() && problem.length >= kMinLength && problem.length <= kMaxLength;
}

Schedule schedule(const Gradients& problem, Threads& threads) {
  const Workers workers =
      threads.for_bytes(problem.groups * problem.length * problem.element_bytes(kX));
  return {workers, GradientRows(problem, workers).scratch_bytes()};
}

Explanation::Kernel describe(const Gradients& /*problem*/, const Schedule& /*schedule*/) {
  return {"gradient_rows", "each row in cache", 1};
}

void run(const Gradients& problem, const Schedule& schedule, std::byte* workspace) {
  GradientRows(problem, schedule.workers).run(workspace);
}

}  // namespace normkit::cpu
