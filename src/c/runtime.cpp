#include "normkit/runtime.hpp"

#include <string>
#include <vector>

#include "c/arguments.hpp"
#include "normkit/normkit.h"

using normkit::c::Arguments;
using normkit::c::enter;

namespace {

// Neither list changes while a process runs, and C callers hold on to pointers into them.
const std::vector<normkit::BackendInfo>& lasting_backends() {
  static const std::vector<normkit::BackendInfo> list = normkit::backends();
  return list;
}

const std::vector<const char*>& lasting_instruction_sets() {
  static const std::vector<std::string> names = normkit::instruction_sets();
  static const std::vector<const char*> pointers = [] {
    std::vector<const char*> list;
    list.reserve(names.size());
    for (const std::string& name : names) list.push_back(name.c_str());
    return list;
  }();
  return pointers;
}

template <class T>
const T& entry(const Arguments& in, const char* name, const std::vector<T>& list, size_t index) {
  if (index >= list.size()) {
    in.refuse(name, " is " + std::to_string(index) + ", but must be less than their count, " +
                        std::to_string(list.size()));
  }
  return list[index];
}

}  // namespace

const char* normkit_version() { return normkit::version(); }

normkit_status normkit_set_num_threads(int n) {
  return enter("set_num_threads", [&](const Arguments&) { normkit::set_num_threads(n); });
}

normkit_status normkit_get_num_threads(int* count) {
  return enter("get_num_threads", [&](const Arguments& in) {
    *in.require("count", count) = normkit::get_num_threads();
  });
}

normkit_status normkit_instruction_sets(const char* const** names, size_t* count) {
  return enter("instruction_sets", [&](const Arguments& in) {
    in.require("names", names);
    *in.require("count", count) = lasting_instruction_sets().size();
    *names = lasting_instruction_sets().data();
  });
}

normkit_status normkit_set_instruction_set(const char* name) {
  return enter("set_instruction_set", [&](const Arguments& in) {
    normkit::set_instruction_set(in.require("name", name));
  });
}

normkit_status normkit_get_instruction_set(const char** name) {
  return enter("get_instruction_set", [&](const Arguments& in) {
    in.require("name", name);
    const std::string current = normkit::get_instruction_set();
    for (const char* lasting : lasting_instruction_sets()) {
      if (current == lasting) *name = lasting;
    }
  });
}

normkit_status normkit_get_backend_count(size_t* count) {
  return enter("get_backend_count", [&](const Arguments& in) {
    *in.require("count", count) = lasting_backends().size();
  });
}

normkit_status normkit_get_backend_info(size_t backend, normkit_backend_info* info) {
  return enter("get_backend_info", [&](const Arguments& in) {
    const normkit::BackendInfo& found = entry(in, "backend", lasting_backends(), backend);
    in.write("info", info,
             {.struct_size = sizeof *info,
              .name = found.name.c_str(),
              .device_count = found.devices.size(),
              .unavailable_reason = found.unavailable_reason.c_str()});
  });
}

normkit_status normkit_get_device_info(size_t backend, size_t device, normkit_device_info* info) {
  return enter("get_device_info", [&](const Arguments& in) {
    const normkit::BackendInfo& owner = entry(in, "backend", lasting_backends(), backend);
    const normkit::DeviceInfo& found = entry(in, "device", owner.devices, device);
    in.write("info", info,
             {.struct_size = sizeof *info,
              .name = found.name.c_str(),
              .device_kind = static_cast<normkit_device_kind>(found.device.kind),
              .device_index = found.device.index,
              .memory_bytes = found.memory_bytes});
  });
}
