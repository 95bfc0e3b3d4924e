#include "webgpu.hpp"

#include <string>
#include <utility>

#include "../../src/webgpu/native/exit.hpp"
#include "gil.hpp"

namespace normkit::python {
namespace {

struct Recording {
  /// Null outside the `with` block.
  std::shared_ptr<OpenRecording> open;
};

nb::object enter(nb::pointer_and_handle<Recording> self) {
  if (self.p->open) {
    throw nb::value_error("Recording: its with block has begun, and can't begin again within it");
  }
  self.p->open = std::make_shared<OpenRecording>();
  return nb::borrow(self.h);
}

void leave(Recording& self, nb::handle error_type, nb::handle /*error*/, nb::handle /*traceback*/) {
  const std::shared_ptr<OpenRecording> open = std::exchange(self.open, nullptr);
  if (!open || !error_type.is_none()) return;
  const ReleasedGil released;
  const std::scoped_lock lock(open->mutex);
  open->commands.submit();
}

}  // namespace

bool is_recording(nb::handle value) { return nb::isinstance<Recording>(value); }

std::shared_ptr<OpenRecording> read_recording(const Argument& stream, const char* first) {
  if (!is_recording(stream.value)) {
    stream.refuse_value(
        ErrorCode::invalid_type,
        std::string("a normkit.webgpu.Recording or None, since ") + first + " is on webgpu");
  }
  std::shared_ptr<OpenRecording> open = nb::cast<const Recording&>(stream.value).open;
  if (!open) {
    stream.refuse(ErrorCode::invalid_value,
                  "is a Recording outside its with block, but must be used within it");
  }
  return open;
}

void bind_webgpu(nb::module_& module) {
  nb::class_<Recording> recording(
      module, "Recording", nb::is_final(),
      "A context manager that submits many WebGPU calls at the cost of one.\n\n"
      "Calls that have it as `stream=` start, in order, when the `with` block ends, which doesn't\n"
      "wait for them. If the block ends with an exception, none of them runs.");
  recording.def(nb::init<>())
      .def("__enter__", enter)
      .def("__exit__", leave, nb::arg().none(), nb::arg().none(), nb::arg().none());
  recording.attr("__module__") = "normkit.webgpu";

  // It runs when the interpreter has finished, and daemon threads may still be inside a driver.
  (void)Py_AtExit(close_drivers);
  module.def(
      "synchronize_webgpu", [] { synchronize(Device::webgpu()); }, nb::call_guard<ReleasedGil>());
  module.def("set_wgpu_library_path",
             [](const nb::bytes& path) { webgpu::set_library_path({path.c_str(), path.size()}); });
}

}  // namespace normkit::python
