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
  const auto like = [&](const Arguments::Tensor& model, DType dtype) {
    return result(dtype, *model.shape,
                  dense_strides_like({model.data, model.dtype, *model.shape, *model.strides}));
  };
  if (role == kY) return like(x, dtype_of_y(op.name, arguments));
  if (role == kValues) return like(x, dtype_of_values(arguments.settings));
  if (role == kScales)
    return result(dtype_of_scales(arguments.settings), shape_of_scales(op.name, arguments));
  if (role == kDx && arguments.has(kAddend) && is_float(arguments[kAddend].dtype))
    return like(x, arguments[kAddend].dtype);
  if (kRoles[role].extent == Extent::whole) return like(x, dtype_of_sum(arguments));
  if (kRoles[role].extent == Extent::broadcast) {
    const auto operand = static_cast<Role>(role - kDxScale + kXScale);
    if (!arguments.has(operand)) {
      fail(ErrorCode::invalid_value, op.name, kRoles[role].name, " is wanted, but ",
           kRoles[operand].name, " is missing");
    }
    const DType dtype = arguments[operand].dtype;
    return like(arguments[operand], is_float(dtype) ? dtype : DType::float32);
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

DType dtype_of_sum(const Arguments& arguments) {
  const DType x = arguments[arguments.op.lead().role].dtype;
  const bool widens =
      arguments.has(kResidual) && size_of(x) == 2 && arguments[kResidual].dtype == DType::float32;
  return widens ? DType::float32 : x;
}

DType dtype_of_values(const Settings& settings) {
  return settings.values_dtype == 2   ? DType::int8
         : settings.values_dtype == 1 ? DType::float8_e5m2
                                      : DType::float8_e4m3fn;
}

DType dtype_of_scales(const Settings& settings) {
  return settings.scale_dtype == 1 ? DType::float8_e8m0fnu : DType::float32;
}

Dims shape_of_scales(std::string_view operation, const Arguments& arguments) {
  Grouping(operation, arguments).require_last_axis("quantize");
  const Index block = arguments.settings.block;
  if (block != 0 && block != 32 && block != 64 && block != 128) {
    fail(ErrorCode::invalid_value, operation, "block is ", block,
         ", but must be 32, 64, 128 or the whole row");
  }
  Dims shape = *arguments[arguments.op.lead().role].shape;
  Index& last = shape[shape.size() - 1];
  last = block == 0 ? 1 : (last / block) + (last % block > 0 ? 1 : 0);
  return shape;
}

DType dtype_of_y(std::string_view operation, const Arguments& arguments) {
  const DType x = dtype_of_sum(arguments);
  const auto chosen = static_cast<DType>(arguments.settings.dtype);
  if (arguments.settings.dtype == 0 || chosen == x || !is_float(x)) return x;
  const bool widens = size_of(x) == 2 && chosen == DType::float32;
  const bool narrows = x == DType::float32 && size_of(chosen) == 2;
  if (!widens && !narrows) {
    fail(ErrorCode::invalid_type, operation, "dtype is ", chosen, ", but for ",
         arguments.has(kResidual) ? "a sum" : "x", " of ", x, " must be the same",
         size_of(x) == 2 ? ", or float32" : "", x == DType::float32 ? ", float16 or bfloat16" : "");
  }
  return chosen;
}

}  // namespace normkit
