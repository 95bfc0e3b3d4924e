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

MutableTensorView Call::output(std::string_view name, MutableTensorView described,
                               const Value* given, const MutableTensorView* replaceable) {
  if (given != nullptr)
    return report(name, arguments_.tensor(*given), given - arguments_.all().data());
  if (replaceable != nullptr && replaceable->dtype == described.dtype &&
      replaceable->shape == described.shape && replaceable->strides == described.strides &&
      arena_.entries()[arena_.locate(replaceable->data).buffer].is_expendable)
    return report(name, *replaceable);
  auto bytes = static_cast<double>(size_of(described.dtype));
  for (const std::int64_t length : described.shape) bytes *= static_cast<double>(length);
  described.data = arena_.add(operation_, bytes);
  return report(name, described);
}

}  // namespace normkit::js
