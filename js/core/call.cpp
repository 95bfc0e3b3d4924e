#include "call.hpp"

#include <algorithm>

namespace normkit::js {

MutableTensorView Call::report(std::string_view name, const MutableTensorView& view, Index given) {
  const Position position = arena_.locate(view.data);
  results_.add_list(name);
  results_.add(given, static_cast<int>(view.dtype), position.buffer, position.offset);
  results_.add_list(view.shape);
  results_.add_list(view.strides);
  bool is_row_major = true;
  const Dims usual = row_major_strides(view.shape);
  for (int axis = 0; axis < usual.size(); ++axis)
    is_row_major &= view.shape[axis] <= 1 || view.strides[axis] == usual[axis];
  results_.add(is_row_major || std::ranges::find(view.shape, 0) != view.shape.end());
  return view;
}

MutableTensorView Call::output(std::string_view name, const Value* given, const TensorView& model) {
  if (given != nullptr)
    return report(name, arguments_.tensor(*given), given - arguments_.all().data());
  const Dims strides = dense_strides_like(model);
  if (!arena_.entries()[arena_.locate(model.data).buffer].is_expendable || strides != model.strides)
    return new_result(name, model.dtype, model.shape, strides);
  // NOLINTNEXTLINE(*-const-cast): the copy is this call's own.
  return report(name,
                {const_cast<void*>(model.data), model.dtype, model.shape, strides, model.device});
}

MutableTensorView Call::new_result(std::string_view name, DType dtype, const Dims& shape,
                                   const Dims& strides) {
  auto bytes = static_cast<double>(size_of(dtype));
  for (const std::int64_t length : shape) bytes *= static_cast<double>(length);
  return report(name, {arena_.add(operation_, bytes), dtype, shape, strides, arena_.device()});
}

}  // namespace normkit::js
