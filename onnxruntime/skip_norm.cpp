#include "skip_norm.hpp"

#include <cstring>

#include "normkit/error.hpp"
#include "normkit/operators.hpp"
#include "tensors.hpp"

namespace normkit::ort {
namespace {

/// A dense tensor's rows of `width` elements from number `first` on, seen with another shape.
template <class View>
View rows_of(const View& dense, std::int64_t width, std::int64_t first, const Dims& shape) {
  const auto address = reinterpret_cast<std::uintptr_t>(dense.data) +
                       (static_cast<std::size_t>(first * width) * size_of(dense.dtype));
  return {reinterpret_cast<void*>(address), dense.dtype, shape};
}

}  // namespace

/// Dense rows, and the skip that broadcasts to them.
struct SkipNorm::Rows {
  TensorView x;
  TensorView skip;
  std::optional<TensorView> gamma;
  std::optional<TensorView> beta;
  std::optional<TensorView> skip_bias;
  MutableTensorView y;
  MutableTensorView sum;
  std::optional<MutableTensorView> mean;
  std::optional<MutableTensorView> rstd;

  /// `repeats` runs of `count` rows from `first` on. Each run has the skip's rows from
  /// `first_skip`.
  [[nodiscard]] Rows part(std::int64_t first, std::int64_t first_skip, std::int64_t repeats,
                          std::int64_t count) const {
    const std::int64_t width = length_from_end(x.shape, 1);
    const Dims shape = {repeats, count, width};
    Rows own = *this;
    own.x = rows_of(x, width, first, shape);
    own.skip = rows_of(skip, width, first_skip, {count, width});
    own.y = rows_of(y, width, first, shape);
    own.sum = rows_of(sum, width, first, shape);
    if (mean) own.mean = rows_of(*mean, 1, first, {repeats, count, 1});
    if (rstd) own.rstd = rows_of(*rstd, 1, first, {repeats, count, 1});
    return own;
  }
};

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

void SkipNorm::normalize(const Rows& rows, double eps, const Context& context) const {
  const Dims& shape = rows.x.shape;
  TensorView x = rows.x;
  if (rows.skip_bias) {
    multiply_add(x, std::nullopt, rows.skip_bias, rows.y, context);
    x = rows.y;
  }
  const TensorView skip = broadcast(operation_, "skip", rows.skip, shape);
  if (!is_centred_) {
    return add_rms_norm(x, skip, rows.y, rows.sum,
                        {.weight = rows.gamma, .eps = eps, .rstd = rows.rstd}, context);
  }
  add_layer_norm(x, skip, rows.y, rows.sum,
                 {rows.gamma, rows.beta, {-1}, eps, rows.mean, rows.rstd}, context);
}

// The runtime adds float16 in float32. A quarter of each of three terms can't overflow either.
void SkipNorm::normalize_scaled_down(Rows row) const {
  static constexpr float kScale = 0.25F;
  const Temporary memory(row.x.dtype, {4, element_count(row.x.shape)});
  const auto spare = [&](std::int64_t number, const Dims& shape) {
    return rows_of(memory.view(), element_count(row.x.shape), number, shape);
  };
  const auto scaled = [&](const TensorView& term, std::int64_t number) {
    const MutableTensorView result = spare(number, term.shape);
    multiply_add(term, TensorView(&kScale, {1}), std::nullopt, result, {});
    return result;
  };
  row.x = scaled(row.x, 0);
  row.skip = scaled(row.skip, 1);
  if (row.skip_bias) row.skip_bias = scaled(*row.skip_bias, 2);
  row.sum = spare(3, row.x.shape);
  normalize(row, eps_ * kScale * kScale, {});
  if (row.mean) *static_cast<float*>(row.mean->data) /= kScale;
  if (row.rstd) *static_cast<float*>(row.rstd->data) *= kScale;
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

  std::optional<Temporary> unwanted_sum;
  std::optional<Temporary> unwanted_rstd;
  const std::optional<MutableTensorView> sum = invocation.output(kSum, x.shape);
  Rows rows = {.x = x,
               .skip = skip,
               .gamma = row_input(invocation, kGamma, "gamma", x.shape),
               .beta = row_input(invocation, kBeta, "beta", x.shape),
               .skip_bias = row_input(invocation, kSkipBias, "bias", x.shape),
               .y = invocation.required_output(kY, x.shape),
               .sum = sum ? *sum : unwanted_sum.emplace(x.dtype, x.shape).view(),
               .mean = invocation.output(kMean, statistics),
               .rstd = invocation.output(kRstd, statistics)};
  if (count == 0) return;
  if (!is_centred_ && rows.mean) {
    std::memset(rows.mean->data, 0, static_cast<std::size_t>(count) * size_of(rows.mean->dtype));
  }
  const bool may_overflow = x.dtype == DType::float16 && element_count(x.shape) > 0;
  if (may_overflow && !rows.rstd)
    rows.rstd = unwanted_rstd.emplace(DType::float32, statistics).view();

  const Context context = invocation.context();
  const std::int64_t rest = count % period;
  if (count >= period) normalize(rows.part(0, 0, count / period, period), eps_, context);
  if (rest > 0) normalize(rows.part(count - rest, 0, 1, rest), eps_, context);
  if (!may_overflow || !rows.rstd) return;
  const auto* const rstd = static_cast<const float*>(rows.rstd->data);
  for (std::int64_t row = 0; row < count; ++row) {
    if (!(rstd[row] > 0)) normalize_scaled_down(rows.part(row, row % period, 1, 1));
  }
}

}  // namespace normkit::ort
