#include "dlpack.hpp"

#include <string>
#include <utility>

namespace normkit::python::dlpack {
namespace {

using Code = nb::dlpack::dtype_code;

struct ManagedTensor {
  static constexpr const char* kCapsuleName = "dltensor";

  Tensor tensor;
  void* owner;
  void (*deleter)(ManagedTensor*);
};

struct VersionedTensor {
  static constexpr const char* kCapsuleName = "dltensor_versioned";
  static constexpr std::uint64_t kIsCopied = 2;

  Version version;
  void* owner;
  void (*deleter)(VersionedTensor*);
  std::uint64_t flags;
  Tensor tensor;
};

constexpr nb::dlpack::dtype to_dlpack_dtype(DType dtype) {
  Code code = Code::Float;
  if (dtype == DType::bfloat16) code = Code::Bfloat;
  if (dtype == DType::int8 || dtype == DType::int32 || dtype == DType::int64) code = Code::Int;
  auto number = static_cast<std::uint8_t>(code);
  // Those of DLPack 1.1, for which older releases of nanobind have no names.
  if (dtype == DType::float8_e4m3fn) number = 10;
  if (dtype == DType::float8_e5m2) number = 12;
  if (dtype == DType::float8_e8m0fnu) number = 14;
  return {number, static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

DType element_type(const Argument& array, nb::dlpack::dtype dtype) {
  for (const DType candidate : kDTypes) {
    if (to_dlpack_dtype(candidate) == dtype) return candidate;
  }
  // An adapter may export fp8 as plain bytes.
  const nb::object own = array.value.attr("dtype");
  if (const std::optional<DType> found = find_dtype(own); found && size_of(*found) == 1)
    return *found;
  array.refuse_dtype(nb::str(own).c_str());
}

Device from_dlpack(const Argument& array, nb::dlpack::device device) {
  switch (device.device_type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value:
      return Device::cpu();
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value:
      return Device::cuda(device.device_id);
    default:
      array.refuse(ErrorCode::invalid_value, "is on a device of DLPack type " +
                                                 std::to_string(device.device_type) +
                                                 ", but must be on the CPU or an NVIDIA GPU");
  }
}

// Holds no Python object, since a consumer may free it on any thread, without the GIL.
template <class Managed>
struct Export {
  Managed managed{};
  MutableTensorView view;
  std::shared_ptr<Buffer> memory;
};

template <class Managed>
void free_unless_consumed(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, Managed::kCapsuleName) == 0) return;
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kCapsuleName));
  managed->deleter(managed);
}

template <class Managed>
nb::object export_as(const Managed& header, const MutableTensorView& view,
                     std::shared_ptr<Buffer> memory) {
  auto owner = std::make_unique<Export<Managed>>();
  owner->view = view;
  owner->memory = std::move(memory);
  Managed& managed = owner->managed = header;
  managed.tensor = {.data = view.data,
                    .device = to_dlpack(view.device),
                    .ndim = view.shape.size(),
                    .dtype = to_dlpack_dtype(view.dtype),
                    .shape = &owner->view.shape[0],
                    .strides = &owner->view.strides[0],
                    .byte_offset = 0};
  managed.deleter = [](Managed* self) { delete static_cast<Export<Managed>*>(self->owner); };
  nb::object capsule =
      checked(PyCapsule_New(&managed, Managed::kCapsuleName, free_unless_consumed<Managed>));
  managed.owner = owner.release();
  return capsule;
}

}  // namespace

const ExchangeApi* exchange_api(nb::handle array_type) {
  constexpr const char* kName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(array_type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  const auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  while (api != nullptr && api->version.major != 1) api = api->older;
  return api != nullptr && api->describe != nullptr ? api : nullptr;
}

nb::dlpack::device to_dlpack(Device device) {
  constexpr std::int32_t kWebGpu = 15;
  if (device.kind == DeviceKind::webgpu) return {kWebGpu, device.index};
  const bool is_cuda = device.kind == DeviceKind::cuda;
  return {is_cuda ? nb::device::cuda::value : nb::device::cpu::value, device.index};
}

MutableTensorView view_tensor(const Argument& array, const Tensor& tensor) {
  MutableTensorView view;
  view.data = static_cast<char*>(tensor.data) + tensor.byte_offset;
  view.dtype = element_type(array, tensor.dtype);
  view.device = from_dlpack(array, tensor.device);
  append_dims(array, tensor.shape, tensor.ndim, view.shape);
  if (tensor.strides != nullptr) {
    append_dims(array, tensor.strides, tensor.ndim, view.strides);
  } else {
    view.strides = row_major_strides(view.shape);
  }
  return view;
}

const Tensor& tensor_in(nb::handle capsule) {
  const void* managed = PyCapsule_GetPointer(capsule.ptr(), ManagedTensor::kCapsuleName);
  if (managed == nullptr) throw nb::python_error();
  return static_cast<const ManagedTensor*>(managed)->tensor;
}

MutableTensorView view_capsule(const Argument& array, nb::handle capsule) {
  return view_tensor(array, tensor_in(capsule));
}

nb::object make_capsule(const MutableTensorView& view, std::shared_ptr<Buffer> memory,
                        Capsule kind) {
  if (kind == Capsule::unversioned) return export_as(ManagedTensor{}, view, std::move(memory));
  VersionedTensor header{};
  header.version = {.major = 1, .minor = 0};
  header.flags = kind == Capsule::versioned_copy ? VersionedTensor::kIsCopied : 0;
  return export_as(header, view, std::move(memory));
}

}  // namespace normkit::python::dlpack
