// The extension module `normkit._native`: its errors and its process-wide settings.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <exception>

#include "array.hpp"
#include "explainer.hpp"
#include "numpy_library.hpp"
#include "onnx.hpp"
#include "signature.hpp"
#include "torch_route.hpp"
#include "webgpu.hpp"
#include "xla.hpp"

namespace normkit::python {
namespace {

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    set_python_error(error);
  }
}

nb::list list_backends() {
  nb::list listed;
  for (const BackendInfo& backend : backends()) {
    nb::list devices;
    for (const DeviceInfo& info : backend.devices) {
      devices.append(nb::make_tuple(to_string(info.device), info.name, info.memory_bytes));
    }
    listed.append(nb::make_tuple(backend.name, devices, backend.unavailable_reason));
  }
  return listed;
}

void bind_runtime(nb::module_& module) {
  module.attr("__version__") = version();
  module.def(
      "set_num_threads",
      [](nb::handle n) { set_num_threads(read_int({"set_num_threads", "n", n})); },
      nb::arg().none());
  module.def("get_num_threads", get_num_threads);
  module.def("instruction_sets", instruction_sets);
  module.def(
      "set_instruction_set",
      [](nb::handle name) {
        set_instruction_set(read_string({"set_instruction_set", "name", name}, "a string"));
      },
      nb::arg().none());
  module.def("get_instruction_set", get_instruction_set);
  module.def("backends", list_backends);
}

}  // namespace
}  // namespace normkit::python

NB_MODULE(_native, module) {
  using namespace normkit::python;
  // Arrays that a program still holds when it ends are no reason to print.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_error);
  import_numpy();
  bind_array(module);
  bind_operators(module);
  bind_explainer(module);
  bind_torch(module);
  bind_onnx(module);
  bind_runtime(module);
  bind_webgpu(module);
#ifdef NORMKIT_HAS_JAX
  bind_xla(module);
#endif
}
