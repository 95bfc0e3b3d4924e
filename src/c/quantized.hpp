// The table's choices of quantized types, from the tensors that have them.
#pragma once

#include "normkit/table.hpp"

namespace normkit::c {

/// Any other type gets the first choice, and is then refused by name.
inline std::int64_t choice_of_values(const normkit::Arguments& arguments) {
  const DType dtype = arguments.has(kValues) ? arguments[kValues].dtype : DType::float8_e4m3fn;
  return dtype == DType::int8 ? 2 : dtype == DType::float8_e5m2 ? 1 : 0;
}

inline std::int64_t choice_of_scales(const normkit::Arguments& arguments) {
  return arguments.has(kScales) && arguments[kScales].dtype == DType::float8_e8m0fnu ? 1 : 0;
}

}  // namespace normkit::c
