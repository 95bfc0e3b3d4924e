#include "array.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include <cstdint>
#include <memory>
#include <utility>

#include "dlpack.hpp"
#include "gil.hpp"
#include "numpy_library.hpp"

namespace normkit::python {
namespace {

using IntPair = std::pair<int, int>;

// Always dense.
struct Array {
  Array(const char* operation, const ResultLayout& layout)
      : memory(std::make_shared<Buffer>(layout.allocate(operation))),
        view(memory->data(), layout.dtype, layout.shape, layout.strides, layout.device) {}

  std::shared_ptr<Buffer> memory;
  MutableTensorView view;
  /// The WebGPU recording that will write it. Expires when that ends.
  std::weak_ptr<OpenRecording> writer;
};

class ArrayLibrary final : public Library {
 public:
  MutableTensorView view(const Argument& array, Scope& /*scope*/) override {
    return nb::cast<const Array&>(array.value).view;
  }

  nb::object allocate(const Argument& first, const ResultLayout& layout,
                      std::optional<void*> /*stream*/) override {
    return nb::cast(Array(first.operation, layout));
  }
};

ResultLayout layout_on(Device device, const TensorView& like) {
  ResultLayout layout = layout_like(like);
  layout.device = device;
  return layout;
}

// Both have the same dense layout.
void copy_dense(const MutableTensorView& to, const TensorView& from, std::size_t bytes,
                void* stream) {
  const ReleasedGil released;
  if (bytes != 0) copy_bytes(to.data, to.device, from.data, from.device, bytes, stream);
}

bool has_strides(const TensorView& view, const Dims& strides) {
  for (int i = 0; i < view.shape.size(); ++i) {
    if (view.shape[i] > 1 && view.strides[i] != strides[i]) return false;
  }
  return true;
}

// Brings everything from a device view's lowest to its highest address into `staging`.
TensorView stage_on_host(const TensorView& view, Buffer& staging, void* stream) {
  const auto element_bytes = static_cast<std::int64_t>(size_of(view.dtype));
  std::int64_t lowest = 0;
  std::int64_t end = element_bytes;
  for (int i = 0; i < view.shape.size(); ++i) {
    const std::int64_t reach = (view.shape[i] - 1) * view.strides[i] * element_bytes;
    (reach < 0 ? lowest : end) += reach;
  }
  staging = Buffer(static_cast<std::size_t>(end - lowest));
  const ReleasedGil released;
  copy_bytes(staging.data(), Device::cpu(), static_cast<const char*>(view.data) + lowest,
             view.device, staging.size(), stream);
  return {static_cast<const char*>(staging.data()) - lowest, view.dtype, view.shape, view.strides};
}

Array copy_to(const char* operation, Device device, const TensorView& source, void* stream) {
  const ResultLayout layout = layout_on(device, source);
  const std::size_t bytes = layout.bytes(operation);
  Array copy(operation, layout);
  if (bytes == 0 || has_strides(source, layout.strides)) {
    copy_dense(copy.view, source, bytes, stream);
    return copy;
  }
  Buffer staging;
  const TensorView on_host =
      source.device == Device::cpu() ? source : stage_on_host(source, staging, stream);
  if (device == Device::cpu()) {
    copy_elements(copy.view, on_host);
  } else {
    const Array packed(operation, layout_on(Device::cpu(), source));
    copy_elements(packed.view, on_host);
    copy_dense(copy.view, packed.view, bytes, device.kind == DeviceKind::cuda ? stream : nullptr);
  }
  return copy;
}

// Copies are ordered by CUDA streams only: on WebGPU they follow whatever has been submitted.
void* read_copy_stream(const char* operation, nb::handle stream, Device from, Device to) {
  if (stream.is_none()) return nullptr;
  const Argument given{.operation = operation, .name = "stream", .value = stream};
  const auto involves = [&](DeviceKind kind) { return from.kind == kind || to.kind == kind; };
  if (involves(DeviceKind::webgpu) && !involves(DeviceKind::cuda)) {
    given.refuse_value(ErrorCode::invalid_value, "None, since a WebGPU copy can't be recorded");
  }
  void* const handle = read_stream(given);
  return from.kind == DeviceKind::webgpu ? nullptr : handle;
}

nb::object asarray(nb::handle a, const std::string& kind, int index, nb::handle stream) {
  const Argument source{.operation = "asarray", .name = "a", .value = a};
  const Device device = device_named(kind, index);
  Library& library = library_of(source);
  Scope scope;
  const TensorView view = library.view(source, scope);
  if (&library == &array_library() && view.device == device) return nb::borrow(a);
  if (view.device.kind == DeviceKind::webgpu) require_submitted(source);
  if (device.kind == DeviceKind::webgpu && view.dtype == DType::float64) {
    source.refuse(ErrorCode::invalid_type,
                  "has dtype float64, which webgpu lacks; convert it to float32 first");
  }

  void* handle = read_copy_stream("asarray", stream, view.device, device);
  if (stream.is_none() && view.device.kind == DeviceKind::cuda) {
    handle = library.current_stream(view.device);
  }
  try {
    return nb::cast(copy_to("asarray", device, view, handle));
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with("asarray: ")) throw;
    throw Error(error.code(),
                "asarray: can't copy a to " + to_string(device) + ": " + error.what());
  }
}

Array empty_on_host(const char* operation, const nb::tuple& lengths, const std::string& dtype) {
  Dims shape;
  for (const nb::handle length : lengths) shape.push_back(nb::cast<std::int64_t>(length));
  return {operation, {dtype_named(dtype), shape, row_major_strides(shape), Device::cpu()}};
}

Array empty_like(const Array& like) { return {"empty_like", layout_like(like.view)}; }

void require_written(const Array& array, const Argument& argument, const OpenRecording* current) {
  const std::shared_ptr<OpenRecording> writer = array.writer.lock();
  if (writer && writer.get() != current) {
    argument.refuse(ErrorCode::invalid_value,
                    "is written by a Recording that is still open, so it can only be used by "
                    "calls with that stream until the with block ends");
  }
}

nb::object to_numpy(const Array& self, nb::handle stream) {
  constexpr const char* kOperation = "Array.numpy";
  void* handle = read_copy_stream(kOperation, stream, self.view.device, Device::cpu());
  require_written(self, {kOperation, "the array", {}}, nullptr);
  const ResultLayout layout = layout_on(Device::cpu(), self.view);
  nb::object copy = numpy_library().allocate({kOperation, "self", {}}, layout, std::nullopt);
  Scope scope;
  copy_dense(numpy_library().view({kOperation, "the result", copy}, scope), self.view,
             layout.bytes(kOperation), handle);
  return copy;
}

// NumPy converts to the requested dtype itself.
nb::object array_protocol(const Array& self, nb::handle /*dtype*/, std::optional<bool> copy) {
  if (copy == false) {
    throw nb::value_error(
        "Array.__array__: copy is False, but this always copies; "
        "use numpy.from_dlpack to share a CPU array's memory");
  }
  return to_numpy(self, nb::none());
}

IntPair dlpack_device(Device device) {
  const auto [type, index] = dlpack::to_dlpack(device);
  return {type, index};
}

nb::object to_capsule(const Array& self, std::optional<std::int64_t> stream,
                      std::optional<IntPair> max_version, std::optional<IntPair> dl_device,
                      std::optional<bool> copy) {
  using dlpack::Capsule;
  const bool is_versioned = max_version && max_version->first >= 1;
  const bool is_moving = dl_device && *dl_device != dlpack_device(self.view.device);
  if (is_moving && (copy == false || *dl_device != dlpack_device(Device::cpu()))) {
    throw nb::buffer_error("Array.__dlpack__: the only other device is the CPU, with a copy");
  }
  if (self.view.device.kind == DeviceKind::webgpu && !is_moving) {
    throw nb::buffer_error(
        "Array.__dlpack__: no other library can share memory on webgpu; use numpy() for a copy");
  }
  if (is_moving || copy == true) {
    require_written(self, {"Array.__dlpack__", "the array", {}}, nullptr);
    const Device device = is_moving ? Device::cpu() : self.view.device;
    const Array copied = copy_to("Array.__dlpack__", device, self.view, nullptr);
    return dlpack::make_capsule(copied.view, copied.memory,
                                is_versioned ? Capsule::versioned_copy : Capsule::unversioned);
  }
  // An Array's work is on the default stream, which DLPack calls 1; -1 asks for no ordering.
  if (self.view.device.kind == DeviceKind::cuda && stream.value_or(1) > 1) {
    const ReleasedGil released;
    synchronize(self.view.device);
  }
  return dlpack::make_capsule(self.view, self.memory,
                              is_versioned ? Capsule::versioned : Capsule::unversioned);
}

std::string describe(const Array& self) {
  return "normkit.Array(shape=" + to_string(self.view.shape) +
         ", dtype=" + to_string(self.view.dtype) + ", device='" + to_string(self.view.device) +
         "')";
}

}  // namespace

bool is_normkit_array(nb::handle value) { return nb::isinstance<Array>(value); }

Library& array_library() {
  static ArrayLibrary library;
  return library;
}

void mark_recorded(nb::handle array, const std::shared_ptr<OpenRecording>& recording) {
  nb::cast<Array&>(array).writer = recording;
}

void require_submitted(const Argument& array, const OpenRecording* current) {
  require_written(nb::cast<const Array&>(array.value), array, current);
}

void bind_array(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Array> array(module, "Array", nb::is_final(),
                          "A dense array on a device, made by `asarray` or by an operator.\n\n"
                          "Other libraries can share its memory through DLPack, except on WebGPU.");
  array
      .def_prop_ro(
          "shape", [](const Array& self) { return to_tuple(self.view.shape); },
          "The length of each axis.")
      .def_prop_ro(
          "dtype", [](const Array& self) { return numpy_dtype(self.view.dtype); },
          "The NumPy dtype. For bfloat16 and fp8 that needs the ml_dtypes package.")
      .def_prop_ro(
          "device", [](const Array& self) { return to_string(self.view.device); },
          "'cpu', 'cuda:N' or 'webgpu'.")
      .def("numpy", to_numpy, nb::kw_only(), "stream"_a = nb::none(),
           "Return a NumPy copy, made after the work on `stream` (or on the default stream).")
      .def("__array__", array_protocol, "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack__", to_capsule, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", [](const Array& self) { return dlpack_device(self.view.device); })
      .def("__repr__", describe);
  array.attr("__module__") = "normkit";

  module.def("asarray", asarray, nb::arg().none(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("empty_like", empty_like);
  module.def("empty_on_host", empty_on_host);
}

}  // namespace normkit::python
