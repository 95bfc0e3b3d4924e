#include "conversion.hpp"

#include <nanobind/stl/string.h>

#include "numpy_library.hpp"

namespace normkit::python {

nb::handle converted(const Operator& op, const Parameter& tensor, nb::handle value,
                     const TensorView* x, Scope& scope) {
  if (scope.torch_is_direct || value.is_none()) return value;
  const Extent extent = kRoles[tensor.role].extent;
  const bool is_counts = tensor.role == kCounts;
  const bool is_parameter = x != nullptr && (tensor.role == kWeight || tensor.role == kBias);
  const std::optional<DType> own = readable_dtype(value);
  if (own && info_of(*own).is_float != is_counts &&
      (!is_parameter || own == x->dtype || own == DType::float32))
    return value;
  if (!is_numpy(value) && find_library(value) != nullptr) return value;

  const nb::module_ conversion = nb::module_::import_("normkit._conversion");
  // NOLINTNEXTLINE(*-stringview-data-usage): it is terminated.
  const Argument given = {.operation = op.name.data(), .name = tensor.name, .value = value};
  // By name, as NumPy may lack the bfloat16 of another library's x.
  const nb::object of_x = x != nullptr && (is_parameter || extent == Extent::whole)
                              ? nb::object(nb::str(to_string(x->dtype).c_str()))
                              : nb::none();
  scope.owners.push_back(
      is_counts ? conversion.attr("as_counts")(given.subject(), value)
      : is_parameter
          ? conversion.attr("as_parameter")(given.subject(), value, of_x, to_tuple(x->shape))
          : conversion.attr("as_floats")(given.subject(), value, of_x));
  return scope.owners.back();
}

}  // namespace normkit::python
