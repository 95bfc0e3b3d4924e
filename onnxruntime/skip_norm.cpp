#include "skip_norm.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "normkit/operators.hpp"
#include "skip_sum.hpp"
#include "tensors.hpp"

namespace normkit::ort {

// The runtime takes any shape with a row's elements.
std::optional<TensorView> SkipNorm::row_input(const Invocation& invocation, std::size_t which,
                                              const char* name, const Dims& shape) const {
  const std::optional<TensorView> given = invocation.input(which);
  if (!given) return std::nullopt;
  const Dims row = {length_from_end(shape, 1)};
  if (element_count(given->shape) == row[0]) return TensorView(given->data, given->dtype, row);
  return form_.row_of(name, *given, shape);
}

void SkipNorm::run(const Invocation& invocation) const {
  using Form = onnx::SkipForm;
  const std::string_view operation = form_.op_type();
  const bool is_centred = form_.is_centred();
  const TensorView x = invocation.required_input(Form::kInput);
  const TensorView skip = invocation.required_input(Form::kSkip);
  const Dims statistics = statistics_shape(x.shape, {-1}, operation);
  const std::int64_t count = element_count(statistics);
  const std::int64_t period = element_count(statistics_shape(skip.shape, {-1}, operation));
  // The runtime goes round a skip's batch, whatever its length.
  form_.check_skip(skip.shape, x.shape);
  if (period == 0 && count != 0)
    fail(ErrorCode::invalid_value, operation, "skip ", skip.shape, " is empty, but input is not");

  std::optional<TensorView> gamma = row_input(invocation, Form::kGamma, "gamma", x.shape);
  std::optional<TensorView> beta =
      is_centred ? row_input(invocation, Form::kBeta, "beta", x.shape) : std::nullopt;
  const std::optional<TensorView> bias = row_input(invocation, form_.bias_input(), "bias", x.shape);
  const MutableTensorView y = invocation.required_output(Form::kOutput, x.shape);
  const std::optional<MutableTensorView> sum = invocation.output(Form::kSum, x.shape);
  const std::optional<MutableTensorView> mean = invocation.output(Form::kMean, statistics);
  const std::optional<MutableTensorView> rstd = invocation.output(Form::kRstd, statistics);
  if (count == 0) return;
  if (!is_centred && mean) {
    std::memset(mean->data, 0, static_cast<std::size_t>(count) * size_of(mean->dtype));
  }
  // Two float32 terms need no wider sum, so the library's fused kernels will do, unless it
  // overflows.
  if (x.dtype == DType::float32 && !bias && sum && broadcasts_to(skip.shape, x.shape)) {
    std::optional<Temporary> unwanted;
    const MutableTensorView scales = rstd ? *rstd : unwanted.emplace(x.dtype, statistics).view();
    const TensorView residual = broadcast(operation, "skip", skip, x.shape);
    const Context context = invocation.context();
    if (is_centred) {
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
        .skip = broadcast(operation, "skip", part_of(skip, 0, {rows, width}), shape),
        .bias = bias ? std::optional(broadcast(operation, "bias", *bias, shape)) : std::nullopt,
        .y = part_of(y, first * width, shape),
        .sum = sum ? std::optional(part_of(*sum, first * width, shape)) : std::nullopt};
    const auto normalize = [&](const SkipSum::Tile& tile, const TensorView& total,
                               const MutableTensorView& result) {
      const auto own = [&](const std::optional<MutableTensorView>& statistic) {
        const std::int64_t row = first + (tile.sample * rows) + tile.first;
        return statistic ? std::optional(part_of(*statistic, row, {tile.count})) : std::nullopt;
      };
      if (!is_centred) {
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
