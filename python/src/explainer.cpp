#include "explainer.hpp"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <cstdint>
#include <string>

#include "torch_threads.hpp"

namespace normkit::python {
namespace {

// No kernel asks for more alignment.
constexpr std::uintptr_t kAlignment = 256;

nb::object spec_type() { return nb::module_::import_("normkit._explain").attr("Spec"); }

MutableTensorView read_spec(const Argument& spec) {
  const nb::str dtype(spec.value.attr("dtype"));
  const auto* found =
      std::ranges::find(kDTypeTable, std::string_view(dtype.c_str()), &DTypeInfo::name);
  if (found == kDTypeTable.end()) spec.refuse_dtype(dtype.c_str());
  const auto read_dims = [&](const char* name) {
    const nb::object dims = spec.value.attr(name);
    return read_axes({.operation = spec.operation, .name = spec.name, .value = dims});
  };
  return {nullptr, found->dtype, read_dims("shape"), read_dims("strides")};
}

nb::tuple describe(const Explainer& explainer) {
  const Explanation& found = explainer.explanation;
  nb::list kernels;
  for (const Explanation::Kernel& kernel : found.kernels) {
    kernels.append(nb::make_tuple(kernel.name, kernel.details, kernel.passes, kernel.is_slow));
  }
  return nb::make_tuple(to_string(explainer.device()), found.model, kernels, found.workspace_bytes,
                        to_string(found));
}

}  // namespace

Explainer* Explainer::behind(nb::handle stream) {
  if (stream.is_none() || stream.is(as_pytorch()) || !nb::isinstance<Explainer>(stream)) {
    return nullptr;
  }
  return nb::inst_ptr<Explainer>(stream);
}

MutableTensorView Explainer::view(const Argument& array, Scope& scope) {
  const bool is_spec = nb::isinstance(array.value, spec_type());
  MutableTensorView seen = is_spec ? read_spec(array) : library_of(array).view(array, scope);
  if (!device_) device_ = seen.device;
  if (is_spec) {
    seen.data = placeholder_for(array.value.ptr());
  } else if (seen.device != device()) {
    // Its lowest element keeps its alignment, at the start of the placeholder.
    std::int64_t below = 0;
    for (int axis = 0; axis < seen.shape.size(); ++axis) {
      below -= std::min<std::int64_t>(seen.strides[axis], 0) * (seen.shape[axis] - 1);
    }
    const auto before = static_cast<std::uintptr_t>(below) * size_of(seen.dtype);
    const std::uintptr_t lowest = reinterpret_cast<std::uintptr_t>(seen.data) - before;
    seen.data = static_cast<char*>(placeholder_for(seen.data)) + (lowest % kAlignment) + before;
  }
  seen.device = device();
  return seen;
}

nb::object Explainer::allocate(const Argument& /*first*/, const ResultLayout& layout,
                               std::optional<void*> /*stream*/) {
  return spec_type()(to_tuple(layout.shape), to_string(layout.dtype), to_tuple(layout.strides));
}

void* Explainer::placeholder_for(const void* key) {
  const auto number = std::ranges::find(keys_, key) - keys_.begin();
  if (number == std::ssize(keys_)) keys_.push_back(key);
  return placeholder(static_cast<int>(number));
}

void bind_explainer(nb::module_& module) {
  nb::class_<Explainer>(module, "Explainer")
      .def("__init__",
           [](Explainer* self, const std::string& kind, int index, std::string model) {
             std::optional<Device> device;
             if (!kind.empty()) device = device_named(kind, index);
             new (self) Explainer(device, std::move(model));
           })
      .def("describe", describe);
}

}  // namespace normkit::python
