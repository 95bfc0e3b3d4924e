// Short cuts for ordinary PyTorch tensors. Whatever is unusual, every error included, is left to
// the adapter.
#include "torch_library.hpp"

#include <algorithm>
#include <array>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "adapted_library.hpp"
#include "dlpack.hpp"

#if defined(__linux__)
#include <sys/mman.h>
#endif

namespace normkit::python {
namespace {

constexpr std::size_t kHugePageBytes = std::size_t{2} << 20;

// A tensor over a pooled Buffer couldn't be resized, so large results stay in PyTorch's memory.
// Huge pages still spare them most of their page faults.
void advise_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] std::size_t bytes) {
#if defined(MADV_HUGEPAGE)
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  const std::uintptr_t begin = (address + kHugePageBytes - 1) & ~(kHugePageBytes - 1);
  const std::uintptr_t end = (address + bytes) & ~(kHugePageBytes - 1);
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);  // Only a hint.
#endif
}

std::size_t element_size(const dlpack::Tensor& tensor) { return tensor.dtype.bits / CHAR_BIT; }

// From the first element to the last. PyTorch has no negative strides.
std::size_t elements_spanned(const dlpack::Tensor& tensor) {
  std::size_t spanned = 1;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] == 0) return 0;
    const std::size_t stride = tensor.strides != nullptr ? tensor.strides[axis] : spanned;
    spanned += (tensor.shape[axis] - 1) * stride;
  }
  return spanned;
}

// One of the four that the kernels take.
bool has_float_type(const dlpack::Tensor& tensor) {
  using Code = nb::dlpack::dtype_code;
  const auto code = static_cast<Code>(tensor.dtype.code);
  return (code == Code::Float || code == Code::Bfloat) && element_size(tensor) >= 2;
}

bool is_expanded(const dlpack::Tensor& tensor) {
  for (int axis = 0; tensor.strides != nullptr && axis < tensor.ndim; ++axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] == 0) return true;
  }
  return false;
}

using DTypeObjects = std::array<nb::handle, kDTypeTable.size()>;

// By `DType`; None for one that this release of PyTorch lacks.
DTypeObjects torch_dtypes() {
  DTypeObjects found;
  const nb::module_ torch = nb::module_::import_("torch");
  for (const DType dtype : kDTypes) {
    found[static_cast<std::size_t>(dtype)] =
        immortal(nb::getattr(torch, to_string(dtype).c_str(), nb::none()));
  }
  return found;
}

class TorchLibrary final : public AdaptedLibrary {
 public:
  TorchLibrary() : AdaptedLibrary("torch") {}

  MutableTensorView view(const Argument& array, Scope& scope) override {
    if (scope.torch_is_direct || is_ordinary(array.value, scope)) {
      dlpack::Tensor tensor;
      if (describe(array.value, scope, tensor) &&
          (array.value.is(scope.new_result) || is_within_storage(array.value, tensor))) {
        return dlpack::view_tensor(array, tensor);
      }
    }
    return AdaptedLibrary::view(array, scope);
  }

  [[nodiscard]] TorchRoute route(std::span<const nb::handle> arguments) const {
    if (!is_eager() || nb::cast<int>(dispatch_modes_()) > 0 || has_function_mode_().is(Py_True)) {
      return TorchRoute::dispatcher;
    }
    const bool records = is_grad_enabled_().is(Py_True);
    TorchRoute found = TorchRoute::direct;
    for (const nb::handle argument : arguments) {
      if (!has_type_of(argument)) continue;
      if (!is_plain_type(argument) || is_negated(argument)) return TorchRoute::dispatcher;
      if (records && requires_grad(argument)) found = TorchRoute::autograd;
    }
    return found;
  }

  [[nodiscard]] bool lacks_memory(nb::handle argument) const {
    Scope scope;
    dlpack::Tensor tensor;
    return has_type_of(argument) && (!describe(argument, scope, tensor) || !storage_size(argument));
  }

  // The result's shape and strides must not be read.
  [[nodiscard]] std::optional<dlpack::Tensor> plainly_stored(nb::handle argument) const {
    Scope scope;
    dlpack::Tensor tensor;
    if (is_plain_type(argument) && describe(argument, scope, tensor) &&
        is_within_storage(argument, tensor)) {
      return tensor;
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Extent> extent(nb::handle argument) const {
    Scope scope;
    dlpack::Tensor tensor;
    if (!is_plain_type(argument) || !describe(argument, scope, tensor)) return std::nullopt;
    const auto begin = reinterpret_cast<std::uintptr_t>(tensor.data) + tensor.byte_offset;
    return Extent{.begin = begin,
                  .end = begin + (elements_spanned(tensor) * element_size(tensor)),
                  .is_expanded = is_expanded(tensor)};
  }

  nb::object allocate(const Argument& first, const ResultLayout& layout,
                      std::optional<void*> stream) override {
    nb::object result;
    if (is_plain_type(first.value) && (!stream || *stream == current_stream(layout.device))) {
      result = try_allocate(first.value, layout);
    }
    if (!result.is_valid()) result = AdaptedLibrary::allocate(first, layout, stream);

    const std::size_t bytes = layout.bytes(first.operation);
    if (layout.device.kind == DeviceKind::cpu && bytes >= 2 * kHugePageBytes) {
      advise_huge_pages(PyLong_AsVoidPtr(result.attr("data_ptr")().ptr()), bytes);
    }
    return result;
  }

  // Autograd then notices that a tensor it has saved was overwritten.
  void mark_written(nb::handle array) override { increment_version_(array); }

  void* current_stream(Device device) override {
    if (exchange_ == nullptr) return AdaptedLibrary::current_stream(device);
    void* stream = nullptr;
    if (exchange_->current_stream(dlpack::to_dlpack(device).device_type, device.index, &stream)) {
      throw nb::python_error();
    }
    return stream;
  }

 private:
  // False if the tensor has no memory to describe.
  bool describe(nb::handle array, Scope& scope, dlpack::Tensor& tensor) const {
    if (exchange_ != nullptr) {
      if (exchange_->describe(array.ptr(), &tensor) == 0) return tensor.data != nullptr;
    } else if (PyObject* capsule = call_with(to_dlpack_, array)) {
      tensor = dlpack::tensor_in(scope.owners.emplace_back(nb::steal(capsule)));
      return tensor.data != nullptr;
    }
    PyErr_Clear();
    return false;
  }

  // What a finished `torch.func` transform leaves behind may have none, although DLPack takes it.
  [[nodiscard]] std::optional<std::size_t> storage_size(nb::handle array) const {
    const nb::object storage = nb::steal(call_with(untyped_storage_, array));
    if (!storage.is_valid()) {
      PyErr_Clear();
      return std::nullopt;
    }
    return nb::cast<std::size_t>(checked(call_with(storage_bytes_, storage)));
  }

  // A storage can be shrunk or freed under its tensors, and DLPack says nothing of that.
  [[nodiscard]] bool is_within_storage(nb::handle array, const dlpack::Tensor& tensor) const {
    const std::optional<std::size_t> bytes = storage_size(array);
    const nb::object offset = checked(call_with(storage_offset_, array));
    const std::size_t elements = nb::cast<std::size_t>(offset) + elements_spanned(tensor);
    return bytes && elements * element_size(tensor) <= *bytes;
  }

  [[nodiscard]] bool is_plain_type(nb::handle tensor) const {
    return tensor.type().is(array_type()) || tensor.type().is(parameter_type_);
  }

  [[nodiscard]] bool is_eager() const {
    return nb::cast<int>(forward_ad_.attr(current_level_)) < 0 && in_functorch_().is(Py_False) &&
           tracing_state_().is_none();
  }

  [[nodiscard]] bool is_negated(nb::handle tensor) const {
    return checked(call_with(is_neg_, tensor)).is(Py_True);
  }

  [[nodiscard]] bool requires_grad(nb::handle tensor) const {
    return nb::getattr(tensor, requires_grad_).is(Py_True);
  }

  // Whether the values in its memory are all that there is to the tensor.
  bool is_ordinary(nb::handle tensor, Scope& scope) const {
    scope.torch_is_eager = scope.torch_is_eager || is_eager();
    if (!scope.torch_is_eager || !is_plain_type(tensor)) return false;
    return tensor.is(scope.new_result) ||
           (!is_negated(tensor) && (!requires_grad(tensor) || is_grad_enabled_().is(Py_False)));
  }

  // Allocates for the current stream. The result is invalid on failure.
  [[nodiscard]] nb::object try_allocate(nb::handle first, const ResultLayout& layout) const {
    PyObject* result = nullptr;
    if (layout.is_like_first) {
      result = call_with(empty_like_, first);
    } else if (const nb::handle dtype = dtypes_[static_cast<std::size_t>(layout.dtype)];
               !dtype.is_none()) {
      const nb::object shape = to_tuple(layout.shape);
      const nb::object strides = to_tuple(layout.strides);
      const std::array arguments = {first.ptr(), shape.ptr(), strides.ptr(), dtype.ptr()};
      result = PyObject_VectorcallMethod(new_empty_strided_.ptr(), arguments.data(), 3,
                                         dtype_keyword_.ptr());
    }
    if (result == nullptr) PyErr_Clear();
    return nb::steal(result);
  }

  const dlpack::ExchangeApi* exchange_ = dlpack::exchange_api(array_type());
  nb::handle parameter_type_ = import_member("torch.nn", "Parameter");
  nb::handle empty_like_ = import_member("torch", "empty_like");
  nb::handle is_grad_enabled_ = import_member("torch", "is_grad_enabled");
  nb::handle increment_version_ = import_member("torch.autograd.graph", "increment_version");
  nb::handle forward_ad_ = import_member("torch.autograd", "forward_ad");
  nb::handle in_functorch_ = import_member("torch._C", "_are_functorch_transforms_active");
  nb::handle tracing_state_ = import_member("normkit._libraries.torch", "tracing_state");
  nb::handle dispatch_modes_ = import_member("torch._C", "_len_torch_dispatch_stack");
  nb::handle has_function_mode_ = import_member("torch._C", "_is_torch_function_mode_enabled");
  nb::handle to_dlpack_ = import_member("torch.utils.dlpack", "to_dlpack");
  DTypeObjects dtypes_ = torch_dtypes();
  nb::handle dtype_keyword_ = immortal(nb::make_tuple(interned("dtype")));
  nb::handle new_empty_strided_ = interned("new_empty_strided");
  nb::handle current_level_ = interned("_current_level");
  nb::handle is_neg_ = immortal(array_type().attr("is_neg"));
  nb::handle untyped_storage_ = immortal(array_type().attr("untyped_storage"));
  nb::handle storage_offset_ = immortal(array_type().attr("storage_offset"));
  nb::handle storage_bytes_ = immortal(import_member("torch", "UntypedStorage").attr("nbytes"));
  nb::handle requires_grad_ = interned("requires_grad");
};

const TorchLibrary& torch_library() {
  static const TorchLibrary* library = nullptr;
  if (library == nullptr) library = &static_cast<TorchLibrary&>(library_named("torch"));
  return *library;
}

}  // namespace

TorchRoute torch_route(std::span<const nb::handle> arguments) {
  return torch_library().route(arguments);
}

bool is_torch_tensor(nb::handle value) { return torch_library().has_type_of(value); }

bool lacks_torch_memory(nb::handle value) { return torch_library().lacks_memory(value); }

bool is_plainly_stored(nb::handle value) {
  return torch_library().plainly_stored(value).has_value();
}

bool are_plain_floats(nb::handle first, const nb::args& others) {
  const std::optional<dlpack::Tensor> lead = torch_library().plainly_stored(first);
  if (!lead || !has_float_type(*lead)) return false;
  const nb::dlpack::device device = lead->device;
  return std::all_of(others.begin(), others.end(), [&](nb::handle other) {
    if (other.is_none()) return true;
    const std::optional<dlpack::Tensor> tensor = torch_library().plainly_stored(other);
    return tensor && has_float_type(*tensor) && tensor->device.device_type == device.device_type &&
           tensor->device.device_id == device.device_id;
  });
}

std::optional<Extent> torch_extent(nb::handle value) { return torch_library().extent(value); }

std::unique_ptr<AdaptedLibrary> load_torch_library() { return std::make_unique<TorchLibrary>(); }

}  // namespace normkit::python
