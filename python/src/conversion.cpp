#include "conversion.hpp"

#include <nanobind/stl/string.h>

#include "numpy_library.hpp"

namespace normkit::python {

nb::handle converted(const Operator& op, const Parameter& tensor, nb::handle value,
                     const TensorView* x, Scope& scope) {
  if (scope.torch_is_direct || value.is_none()) return value;
  const Extent extent = kRoles[tensor.role].extent;
  const bool is_integral = tensor.role == kCounts || tensor.role == kPositions;
  const bool is_parameter =
      extent == Extent::parameter || extent == Extent::broadcast || tensor.role == kGivenScale;
  // The type that it must have, unless it has float32.
  std::optional<DType> wanted;
  if (x != nullptr && (is_parameter || extent == Extent::whole))
    wanted = tensor.role == kGivenScale ? DType::float32 : x->dtype;
  if (const std::optional<DType> own = readable_dtype(value)) {
    const bool fits = is_integral ? own == DType::int32 || own == DType::int64
                                  : info_of(*own).is_float &&
                                        (!is_parameter || own == wanted || own == DType::float32);
    if (fits) return value;
  }
  if (!is_numpy(value) && find_library(value) != nullptr) return value;

  const nb::module_ conversion = nb::module_::import_("normkit._conversion");
  // NOLINTNEXTLINE(*-stringview-data-usage): it is terminated.
  const Argument given = {.operation = op.name.data(), .name = tensor.name, .value = value};
  // By name, as NumPy may lack the bfloat16 of another library's x.
  const nb::object of_x = wanted ? nb::object(nb::str(to_string(*wanted).c_str())) : nb::none();
  const bool may_be_a_shape = x != nullptr && extent == Extent::parameter;
  scope.owners.push_back(
      is_integral    ? conversion.attr("as_integers")(given.subject(), value)
      : is_parameter ? conversion.attr("as_parameter")(given.subject(), value, of_x,
                                                       to_tuple(may_be_a_shape ? x->shape : Dims{}))
                     : conversion.attr("as_floats")(given.subject(), value, of_x));
  return scope.owners.back();
}

}  // namespace normkit::python
