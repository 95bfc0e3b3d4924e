#include "group_norm.hpp"

#include <vector>

#include "normkit/error.hpp"
#include "skip_sum.hpp"
#include "tensors.hpp"

namespace normkit::ort {

template <class View>
View GroupNorm::channels_first(const View& view) const {
  View moved = view;
  const int last = view.shape.size() - 1;
  for (int axis = 1; options_.is_channels_last && axis <= last; ++axis) {
    const int source = axis == 1 ? last : axis - 1;
    moved.shape[axis] = view.shape[source];
    moved.strides[axis] = view.strides[source];
  }
  return moved;
}

TensorView GroupNorm::spread(const char* name, TensorView addend, const Dims& image,
                             const Dims& flat, std::optional<Temporary>& copy) const {
  const int channel_axis = options_.is_channels_last ? image.size() - 1 : 1;
  if (const int rank = addend.shape.size(); rank == 1 || rank == 2) {
    Dims shape = {rank == 2 ? addend.shape[0] : 1};
    while (shape.size() < image.size()) shape.push_back(1);
    shape[channel_axis] = addend.shape[rank - 1];
    addend = part_of(addend, 0, shape);
  }
  const TensorView repeated = broadcast(options_.operation, name, addend, image);
  if (element_count(addend.shape) == element_count(image)) return part_of(addend, 0, flat);
  const std::int64_t samples = length_from_end(addend.shape, image.size());
  const std::int64_t channels = length_from_end(addend.shape, image.size() - channel_axis);
  if (element_count(addend.shape) == samples * channels) {
    const Dims own =
        options_.is_channels_last ? Dims{samples, 1, channels} : Dims{samples, channels, 1};
    return broadcast(options_.operation, name, part_of(addend, 0, own), flat);
  }
  // No one stride follows a tensor that repeats along only some of the spatial axes.
  multiply_add(repeated, std::nullopt, std::nullopt, copy.emplace(addend.dtype, image).view(),
               kOnThisThread);
  return part_of(copy->view(), 0, flat);
}

void GroupNorm::run_on_sum(const Invocation& invocation, const TensorView& x,
                           const MutableTensorView& y, const GroupNormOptions& options) const {
  const std::optional<MutableTensorView> sum = invocation.output(kSum, x.shape);
  if (element_count(x.shape) == 0) return;
  const bool is_last = options_.is_channels_last;
  const std::int64_t channels = channels_first(x).shape[1];
  const std::int64_t pixels = element_count(x.shape) / x.shape[0] / channels;
  const Dims flat = {x.shape[0], is_last ? pixels : channels, is_last ? channels : pixels};
  const std::optional<TensorView> bias = invocation.input(kSkipBias);
  std::optional<Temporary> skip_copy;
  std::optional<Temporary> bias_copy;
  const SkipSum terms = {
      .x = part_of(x, 0, flat),
      .skip = spread("skip", invocation.required_input(kSkip), x.shape, flat, skip_copy),
      .bias = bias ? std::optional(spread("bias", *bias, x.shape, flat, bias_copy)) : std::nullopt,
      .y = part_of(y, 0, flat),
      .sum = sum ? std::optional(part_of(*sum, 0, flat)) : std::nullopt,
      .axis = is_last ? 2 : 1,
      .group_length = channels / options_.groups};

  const auto as_batch = [&]<class View>(const View& sample) {
    return channels_first(View(sample.data, sample.dtype, {1, sample.shape[0], sample.shape[1]},
                               {0, sample.strides[0], sample.strides[1]}));
  };
  const auto normalize = [&](const SkipSum::Tile& tile, const TensorView& total,
                             const MutableTensorView& result) {
    GroupNormOptions own = options;
    for (std::optional<TensorView>* const parameter : {&own.weight, &own.bias}) {
      if (!*parameter) continue;
      *parameter =
          part_of(**parameter, tile.first * terms.group_length, {tile.count * terms.group_length});
    }
    group_norm(as_batch(total), tile.count, as_batch(result), own, kOnThisThread);
  };
  terms.run(normalize, invocation.context());
}

void GroupNorm::run(const Invocation& invocation) const {
  const TensorView x = invocation.required_input(kX);
  if (x.shape.size() < 2) {
    throw Error(ErrorCode::invalid_value, options_.operation + ": X has shape " +
                                              to_string(x.shape) +
                                              ", but must have rank 2 or more");
  }
  const MutableTensorView y = invocation.required_output(kY, x.shape);
  std::vector<float> gamma;
  std::vector<float> beta;
  const auto parameter = [&](Input which, std::vector<float>& storage) {
    const TensorView given = invocation.required_input(which);
    return given.dtype == DType::float64 ? given : as_float32(given, storage);
  };
  const GroupNormOptions options = {.weight = parameter(kGamma, gamma),
                                    .bias = parameter(kBeta, beta),
                                    .eps = options_.eps,
                                    .activation = options_.activation};
  Context context = invocation.context();
  const bool has_skip = invocation.input(kSkip).has_value();
  // Before the sum is cut into tiles, a query checks the arguments as a whole.
  std::size_t scratch_bytes = 0;
  if (has_skip) context.required_scratch_bytes = &scratch_bytes;
  group_norm(channels_first(x), options_.groups, channels_first(y), options, context);
  if (has_skip) run_on_sum(invocation, x, y, options);
}

}  // namespace normkit::ort
