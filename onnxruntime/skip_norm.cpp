#include "skip_norm.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "normkit/error.hpp"
#include "normkit/operators.hpp"
#include "skip_sum.hpp"
#include "tensors.hpp"

namespace normkit::ort {

// The runtime takes any shape with a row's elements.
std::optional<TensorView> SkipNorm::row_input(const Invocation& invocation, Input which,
                                              const char* name, const Dims& shape) const {
  const std::optional<TensorView> given = invocation.input(which);
  if (!given) return std::nullopt;
  const Dims row = {length_from_end(shape, 1)};
  if (element_count(given->shape) == row[0]) return TensorView(given->data, given->dtype, row);
  throw Error(ErrorCode::invalid_value, operation_ + ": " + name + " has shape " +
                                            to_string(given->shape) + ", but must have shape " +
                                            to_string(row) + ", as a row of input " +
                                            to_string(shape) + " has");
}

void SkipNorm::run(const Invocation& invocation) const {
  const TensorView x = invocation.required_input(kX);
  const TensorView skip = invocation.required_input(kSkip);
  const Dims statistics = statistics_shape(x.shape, {-1}, operation_);
  const std::int64_t count = element_count(statistics);
  const std::int64_t period = element_count(statistics_shape(skip.shape, {-1}, operation_));
  // The runtime goes round a skip's batch, whatever its length.
  const auto agrees = [&](int distance) {
    return length_from_end(skip.shape, distance) == length_from_end(x.shape, distance);
  };
  if (!agrees(1) || !agrees(2) || (period == 0 && count != 0)) {
    throw Error(ErrorCode::invalid_value, operation_ + ": skip has shape " + to_string(skip.shape) +
                                              ", but must have the last two lengths of input " +
                                              to_string(x.shape));
  }

  std::optional<TensorView> gamma = row_input(invocation, kGamma, "gamma", x.shape);
  std::optional<TensorView> beta = row_input(invocation, kBeta, "beta", x.shape);
  const std::optional<TensorView> bias = row_input(invocation, kSkipBias, "bias", x.shape);
  const MutableTensorView y = invocation.required_output(kY, x.shape);
  const std::optional<MutableTensorView> sum = invocation.output(kSum, x.shape);
  const std::optional<MutableTensorView> mean = invocation.output(kMean, statistics);
  const std::optional<MutableTensorView> rstd = invocation.output(kRstd, statistics);
  if (count == 0) return;
  if (!is_centred_ && mean) {
    std::memset(mean->data, 0, static_cast<std::size_t>(count) * size_of(mean->dtype));
  }
  // Two float32 terms need no wider sum, so the library's fused kernels will do, unless it
  // overflows.
  if (x.dtype == DType::float32 && !bias && sum && broadcasts_to(skip.shape, x.shape)) {
    std::optional<Temporary> unwanted;
    const MutableTensorView scales = rstd ? *rstd : unwanted.emplace(x.dtype, statistics).view();
    const TensorView residual = broadcast(operation_, "skip", skip, x.shape);
    const Context context = invocation.context();
    if (is_centred_) {
      add_layer_norm(x, residual, y, *sum, {gamma, beta, {-1}, eps_, mean, scales}, context);
    } else {
      add_rms_norm(x, residual, y, *sum, {.weight = gamma, .eps = eps_, .rstd = scales}, context);
    }
    const auto* const first = static_cast<const float*>(scales.data);
    if (std::all_of(first, first + count, [](float scale) { return scale > 0; })) return;
  }

  std::vector<float> wide_gamma;
  std::vector<float> wide_beta;
  if (gamma) gamma = as_float32(*gamma, wide_gamma);
  if (beta) beta = as_float32(*beta, wide_beta);

  // From row `first` on, `repeats` runs of rows, each of which starts at the skip's first.
  const auto run_rows = [&](std::int64_t first, std::int64_t repeats, std::int64_t rows) {
    const std::int64_t width = length_from_end(x.shape, 1);
    // A skip of one row needs no runs, which would make tiles of one row.
    const Dims shape = rows == 1 ? Dims{1, repeats, width} : Dims{repeats, rows, width};
    const SkipSum terms = {
        .x = part_of(x, first * width, shape),
        .skip = broadcast(operation_, "skip", part_of(skip, 0, {rows, width}), shape),
        .bias = bias ? std::optional(broadcast(operation_, "bias", *bias, shape)) : std::nullopt,
        .y = part_of(y, first * width, shape),
        .sum = sum ? std::optional(part_of(*sum, first * width, shape)) : std::nullopt};
    const auto normalize = [&](const SkipSum::Tile& tile, const TensorView& total,
                               const MutableTensorView& result) {
      const auto own = [&](const std::optional<MutableTensorView>& statistic) {
        const std::int64_t row = first + (tile.sample * rows) + tile.first;
        return statistic ? std::optional(part_of(*statistic, row, {tile.count})) : std::nullopt;
      };
      if (!is_centred_) {
        return rms_norm(total, result, {.weight = gamma, .eps = eps_, .rstd = own(rstd)},
                        kOnThisThread);
      }
      layer_norm(total, result, {gamma, beta, {-1}, eps_, own(mean), own(rstd)}, kOnThisThread);
    };
    terms.run(normalize, invocation.context());
  };
  const std::int64_t rest = count % period;
  if (count >= period) run_rows(0, count / period, period);
  if (rest > 0) run_rows(count - rest, 1, rest);
}

}  // namespace normkit::ort
