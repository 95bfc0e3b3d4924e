#include "group_norm.hpp"

#include <vector>

#include "normkit/error.hpp"
#include "tensors.hpp"

namespace normkit::ort {
namespace {

/// The operators take parameters of x's type or float32, and the runtime's take float16 too.
TensorView as_parameter(const TensorView& given, DType x, std::vector<float>& storage) {
  if (given.dtype == x || given.dtype == DType::float32) return given;
  storage.resize(static_cast<std::size_t>(element_count(given.shape)));
  for (std::size_t i = 0; i < storage.size(); ++i) {
    storage[i] = static_cast<float>(element_at(given, static_cast<std::int64_t>(i)));
  }
  return {storage.data(), given.shape};
}

}  // namespace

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

TensorView GroupNorm::spread(const char* name, const TensorView& addend, const Dims& image) const {
  const int rank = addend.shape.size();
  if (rank != 1 && rank != 2) return broadcast(options_.operation, name, addend, image);
  Dims shape = {rank == 2 ? addend.shape[0] : 1};
  while (shape.size() < image.size()) shape.push_back(1);
  shape[options_.is_channels_last ? shape.size() - 1 : 1] = addend.shape[rank - 1];
  return broadcast(options_.operation, name, {addend.data, addend.dtype, shape}, image);
}

void GroupNorm::run(const Invocation& invocation) const {
  const Context context = invocation.context();
  TensorView x = invocation.required_input(kX);
  if (x.shape.size() < 2) {
    throw Error(ErrorCode::invalid_value, options_.operation + ": X has shape " +
                                              to_string(x.shape) +
                                              ", but must have rank 2 or more");
  }
  const MutableTensorView y = invocation.required_output(kY, x.shape);
  const MutableTensorView sum = invocation.output(kSum, x.shape).value_or(y);
  for (const auto& [which, name] : {std::pair(kSkip, "skip"), std::pair(kSkipBias, "bias")}) {
    if (const std::optional<TensorView> addend = invocation.input(which)) {
      multiply_add(x, std::nullopt, spread(name, *addend, x.shape), sum, context);
      x = sum;
    }
  }

  std::vector<float> gamma;
  std::vector<float> beta;
  group_norm(channels_first(x), options_.groups, channels_first(y),
             {.weight = as_parameter(invocation.required_input(kGamma), x.dtype, gamma),
              .bias = as_parameter(invocation.required_input(kBeta), x.dtype, beta),
              .eps = options_.eps,
              .activation = options_.activation},
             context);
}

}  // namespace normkit::ort
