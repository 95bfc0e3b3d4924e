#include "onnx/steps.hpp"

namespace normkit::onnx {

void Steps::add(const Arguments& arguments) {
  Call own(call_.operation(), {arguments.op.lead(), arguments});
  lower(own, arguments, plan_);
}

MutableTensorView Steps::temporary(DType dtype, const Dims& shape, const Dims& strides) {
  // It has no more elements than an admitted tensor, so 64 bits hold its size.
  std::uint64_t bytes = size_of(dtype);
  for (const std::int64_t length : shape) bytes *= static_cast<std::uint64_t>(length);
  return {plan_.temporary(bytes), dtype, shape, strides, call_.device()};
}

TensorView Steps::as_parameter(const TensorView& parameter, DType dtype) {
  if (parameter.dtype == dtype || parameter.dtype == DType::float32) return parameter;
  const MutableTensorView converted = temporary(statistics_dtype(dtype), parameter.shape);
  convert(parameter, converted);
  return converted;
}

}  // namespace normkit::onnx
