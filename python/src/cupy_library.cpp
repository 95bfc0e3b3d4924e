// Reads CuPy's arrays by their attributes: its DLPack export asks the driver about every pointer,
// and garbles negative strides.
#include <cstdint>

#include "adapted_library.hpp"
#include "numpy_library.hpp"

namespace normkit::python {
namespace {

Dims read_dims(const Argument& array, nb::handle attribute) {
  const nb::tuple tuple(array.value.attr(attribute));
  if (tuple.size() > kMaxRank) array.refuse_rank(static_cast<int>(tuple.size()));
  Dims dims;
  for (const nb::handle value : tuple) dims.push_back(nb::cast<std::int64_t>(value));
  return dims;
}

class CupyLibrary final : public AdaptedLibrary {
 public:
  CupyLibrary() : AdaptedLibrary("cupy") {}

  MutableTensorView view(const Argument& array, Scope& /*scope*/) override {
    const nb::object memory = array.value.attr(data_);
    const nb::object dtype = array.value.attr(dtype_);
    const int index = nb::cast<int>(memory.attr(device_id_));
    return view_numpy_layout(
        array, reinterpret_cast<void*>(nb::cast<std::uintptr_t>(memory.attr(ptr_))), dtype,
        read_dims(array, shape_), read_dims(array, strides_), Device::cuda(index));
  }

 private:
  nb::handle data_ = interned("data");
  nb::handle device_id_ = interned("device_id");
  nb::handle dtype_ = interned("dtype");
  nb::handle ptr_ = interned("ptr");
  nb::handle shape_ = interned("shape");
  nb::handle strides_ = interned("strides");
};

}  // namespace

std::unique_ptr<AdaptedLibrary> load_cupy_library() { return std::make_unique<CupyLibrary>(); }

}  // namespace normkit::python
