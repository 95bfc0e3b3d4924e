#include "torch_running.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>

#include "torch_library.hpp"

namespace normkit::python {
namespace {

std::optional<Extent> writable_extent(nb::handle tensor) {
  static const nb::handle is_inference = interned("is_inference");
  const std::optional<Extent> extent = torch_extent(tensor);
  if (!extent || extent->is_expanded || tensor.attr(is_inference)().is(Py_True)) {
    return std::nullopt;
  }
  return extent;
}

}  // namespace

bool are_plainly_writable(nb::handle mean, nb::handle variance, nb::handle x, nb::handle weight,
                          nb::handle bias) {
  const std::optional<Extent> first = writable_extent(mean);
  const std::optional<Extent> second = writable_extent(variance);
  if (!first || !second || first->meets(*second)) return false;
  const auto is_apart = [one = *first, other = *second](nb::handle tensor) {
    if (tensor.is_none()) return true;
    const std::optional<Extent> read = torch_extent(tensor);
    return read && !read->meets(one) && !read->meets(other);
  };
  return is_apart(x) && is_apart(weight) && is_apart(bias);
}

RunningStatistics::RunningStatistics(Call& call, nb::handle mean, nb::handle variance,
                                     nb::handle momentum)
    : mean_(call.input("running_mean", mean)),
      variance_(call.input("running_var", variance)),
      momentum_(read_real(call.argument("momentum", momentum))) {}

bool RunningStatistics::can_follow(Device device, std::int64_t channels) const {
  const auto fits = [&](const TensorView& running) {
    return running.device == Device::cpu() && running.shape == Dims{channels} &&
           running.strides[0] == 1 &&
           (running.dtype == DType::float32 || running.dtype == DType::float64);
  };
  return device == Device::cpu() && fits(mean_) && fits(variance_);
}

bool RunningStatistics::follow(std::span<const double> means, std::span<const double> variances,
                               std::int64_t count) const {
  if (std::ranges::any_of(variances, [](double each) { return std::isinf(each); })) return false;
  update(mean_, means, 1);
  update(variance_, variances, static_cast<double>(count) / static_cast<double>(count - 1));
  return true;
}

// The arithmetic of `normkit.torch._running`, which says why it is in this order.
void RunningStatistics::update(const TensorView& running, std::span<const double> batch,
                               double correction) const {
  const auto channels = static_cast<std::size_t>(running.shape[0]);
  const std::size_t samples = batch.size() / channels;
  const double share = momentum_ / static_cast<double>(samples) * correction;
  const auto into = [&]<class Running>(Running* kept) {
    for (std::size_t channel = 0; channel < channels; ++channel) {
      double term = 0;
      for (std::size_t i = channel; i < batch.size(); i += channels) term += batch[i] * share;
      kept[channel] = Running(momentum_ == 1 ? term : term + ((1 - momentum_) * kept[channel]));
    }
  };
  void* data = const_cast<void*>(running.data);
  running.dtype == DType::float64 ? into(static_cast<double*>(data))
                                  : into(static_cast<float*>(data));
}

}  // namespace normkit::python
