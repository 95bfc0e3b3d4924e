// Short cuts for ordinary PyTorch tensors. Whatever is unusual, every error included, is left to
// the adapter, as are releases of PyTorch without the DLPack exchange table.
#include <array>
#include <cstddef>
#include <cstdint>

#include "adapted_library.hpp"
#include "dlpack.hpp"

#if defined(__linux__)
#include <sys/mman.h>
#endif

namespace normkit::python {
namespace {

constexpr std::size_t kHugePageBytes = std::size_t{2} << 20;

nb::handle import_member(const char* module, const char* name) {
  return immortal(nb::module_::import_(module).attr(name));
}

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

class TorchLibrary final : public AdaptedLibrary {
 public:
  TorchLibrary() : AdaptedLibrary("torch") {}

  MutableTensorView view(const Argument& array, Scope& scope) override {
    scope.torch_is_eager = scope.torch_is_eager || is_eager();
    if (exchange_ != nullptr && scope.torch_is_eager && is_plain_type(array.value) &&
        (array.value.is(scope.new_result) || is_just_its_values(array.value))) {
      dlpack::Tensor tensor;
      if (exchange_->describe(array.value.ptr(), &tensor) != 0) {
        PyErr_Clear();
      } else if (tensor.data != nullptr) {
        return dlpack::view_tensor(array, tensor);
      }
    }
    return AdaptedLibrary::view(array, scope);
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
  [[nodiscard]] bool is_plain_type(nb::handle tensor) const {
    return tensor.type().is(array_type()) || tensor.type().is(parameter_type_);
  }

  [[nodiscard]] bool is_eager() const {
    return nb::cast<int>(forward_ad_.attr(current_level_)) < 0 && in_functorch_().is(Py_False) &&
           tracing_state_().is_none();
  }

  [[nodiscard]] bool is_just_its_values(nb::handle tensor) const {
    return tensor.attr(is_neg_)().is(Py_False) &&
           (nb::getattr(tensor, requires_grad_).is(Py_False) || is_grad_enabled_().is(Py_False));
  }

  // Allocates for the current stream. The result is invalid on failure.
  [[nodiscard]] nb::object try_allocate(nb::handle first, const ResultLayout& layout) const {
    PyObject* result = nullptr;
    if (layout.is_like_first) {
      result = PyObject_CallOneArg(empty_like_.ptr(), first.ptr());
    } else if (layout.dtype == DType::float32 || layout.dtype == DType::float64) {
      const nb::object shape = to_tuple(layout.shape);
      const nb::object strides = to_tuple(layout.strides);
      const nb::handle dtype = layout.dtype == DType::float32 ? float32_ : float64_;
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
  nb::handle float32_ = import_member("torch", "float32");
  nb::handle float64_ = import_member("torch", "float64");
  nb::handle dtype_keyword_ = immortal(nb::make_tuple(interned("dtype")));
  nb::handle new_empty_strided_ = interned("new_empty_strided");
  nb::handle current_level_ = interned("_current_level");
  nb::handle is_neg_ = interned("is_neg");
  nb::handle requires_grad_ = interned("requires_grad");
};

}  // namespace

std::unique_ptr<AdaptedLibrary> load_torch_library() { return std::make_unique<TorchLibrary>(); }

}  // namespace normkit::python
