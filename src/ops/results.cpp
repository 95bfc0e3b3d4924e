// The types and shapes of new results, for every front end.
#include "ops/axes.hpp"
#include "ops/grouping.hpp"

namespace normkit {
namespace {

DType statistic_dtype(const Arguments& arguments, Role role, const Arguments::Tensor& x) {
  if (role == kGSum || role == kGxSum) return DType::float64;
  if (arguments.op.find(kY) != nullptr) return statistics_dtype(x.dtype);
  const auto chosen = static_cast<DType>(arguments.settings.dtype);
  if (arguments.settings.dtype != 0 && chosen != statistics_dtype(chosen)) {
    fail(ErrorCode::invalid_type, arguments.op.name, "dtype is ", chosen,
         ", but must be float32 or float64");
  }
  if (arguments.settings.dtype != 0) return chosen;
  // Only float64 holds the centre and the variance of every group, which `normalize` needs.
  const bool has_float64 =
      backend_for(arguments.op.name, x.device()).support(x.device()).has_float64;
  return has_float64 ? DType::float64 : DType::float32;
}

}  // namespace

Dims statistics_shape(const Dims& shape, const Dims& axes, std::string_view operation) {
  return shape_after_reducing(shape, axis_mask(operation, shape, axes), true);
}

MutableTensorView describe_result(const Arguments& arguments, Role role) {
  const Operator& op = arguments.op;
  const Arguments::Tensor& x = arguments[op.lead().role];
  const auto result = [&](DType dtype, const Dims& shape, const Dims& strides = {}) {
    return MutableTensorView(nullptr, dtype, shape, strides, x.device());
  };
  if (op.formula == Formula::merged_statistics) {
    const bool is_wide = arguments[kVariances].dtype == DType::float64;
    return result(statistics_dtype(is_wide ? DType::float64 : x.dtype),
                  shape_after_reducing(*x.shape, 1, false));
  }
  if (kRoles[role].extent == Extent::whole) {
    return result(role == kY ? dtype_of_y(op.name, arguments) : x.dtype, *x.shape,
                  dense_strides_like({x.data, x.dtype, *x.shape, *x.strides}));
  }
  const Grouping grouping(op.name, arguments);
  if (kRoles[role].extent == Extent::statistic)
    return result(statistic_dtype(arguments, role, x), grouping.statistic_shape());
  const Role model = role == kDbias && arguments.has(kBias) ? kBias : kWeight;
  if (!arguments.has(model)) return result(x.dtype, grouping.parameter_shape());
  // The core refuses an integer parameter, and in its own name.
  const DType dtype = arguments[model].dtype;
  return result(is_float(dtype) ? dtype : DType::float32, *arguments[model].shape);
}

DType dtype_of_y(std::string_view operation, const Arguments& arguments) {
  const DType x = arguments[arguments.op.lead().role].dtype;
  const auto chosen = static_cast<DType>(arguments.settings.dtype);
  if (arguments.settings.dtype == 0 || chosen == x || !is_float(x)) return x;
  const bool widens = size_of(x) == 2 && chosen == DType::float32;
  const bool narrows = x == DType::float32 && size_of(chosen) == 2;
  if (!widens && !narrows) {
    fail(ErrorCode::invalid_type, operation, "dtype is ", chosen, ", but for x of ", x,
         " must be the same", size_of(x) == 2 ? ", or float32" : "",
         x == DType::float32 ? ", float16 or bfloat16" : "");
  }
  return chosen;
}

}  // namespace normkit
