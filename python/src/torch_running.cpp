#include "torch_running.hpp"

#include <cmath>
#include <type_traits>

#include "binding.hpp"

namespace normkit::python {
namespace {

// With the roundings of `torch.lerp`, which a traced call uses.
template <class T>
T lerp(T start, T end, double momentum) {
  const T weight = T(momentum);
  return std::abs(weight) < T(0.5) ? std::fma(weight, end - start, start)
                                   : std::fma(weight - 1, end - start, end);
}

}  // namespace

RunningStatistics::RunningStatistics(Call& call, nb::handle mean, nb::handle variance,
                                     nb::handle momentum)
    : tensors_(nb::make_tuple(mean, variance)),
      mean_(call.input("running_mean", mean)),
      variance_(call.input("running_var", variance)),
      momentum_(read_real(call.argument("momentum", momentum))) {}

bool RunningStatistics::can_follow(const TensorView& x) const {
  const auto fits = [&](const TensorView& running) {
    return running.device == Device::cpu() && running.shape == Dims{length_of(x, 1)} &&
           running.strides[0] == 1 &&
           (running.dtype == DType::float32 || running.dtype == DType::float64);
  };
  return x.device == Device::cpu() && fits(mean_) && fits(variance_);
}

void RunningStatistics::follow(const TensorView& means, const TensorView& variances,
                               std::int64_t count) const {
  update(mean_, means, 1, 1);
  update(variance_, variances, count, count - 1);
  static nb::handle increment_version;
  if (!increment_version.is_valid()) {
    increment_version = import_member("torch.autograd.graph", "increment_version");
  }
  increment_version(tensors_);
}

void RunningStatistics::update(const TensorView& running, const TensorView& batch,
                               std::int64_t times, std::int64_t over) const {
  const auto from = [&]<class Batch>(const Batch* values) {
    const auto into = [&]<class Running>(Running* kept) {
      const std::int64_t samples = batch.shape[0];
      const std::int64_t channels = batch.shape[1];
      for (std::int64_t channel = 0; channel < channels; ++channel) {
        Batch sum = 0;
        for (std::int64_t i = 0; i < samples; ++i) sum += values[i * channels + channel];
        const Batch target = sum / Batch(samples) * Batch(times) / Batch(over);
        kept[channel] =
            Running(lerp<std::common_type_t<Batch, Running>>(kept[channel], target, momentum_));
      }
    };
    void* data = const_cast<void*>(running.data);
    running.dtype == DType::float64 ? into(static_cast<double*>(data))
                                    : into(static_cast<float*>(data));
  };
  batch.dtype == DType::float64 ? from(static_cast<const double*>(batch.data))
                                : from(static_cast<const float*>(batch.data));
}

}  // namespace normkit::python
