#include "normkit/runtime.hpp"

#include <array>
#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "c/arguments.hpp"
#include "normkit/normkit.h"

using normkit::c::Arguments;
using normkit::c::enter;

static_assert(std::array{NORMKIT_VERSION_MAJOR, NORMKIT_VERSION_MINOR, NORMKIT_VERSION_PATCH} ==
                  std::to_array({PROJECT_VERSION_MAJOR, PROJECT_VERSION_MINOR,
                                 PROJECT_VERSION_PATCH}),
              "normkit.h and rust/Cargo.toml must have the version of CMakeLists.txt");

namespace {

/// Made once and never destroyed: C callers hold on to pointers into it, even while another thread
/// exits. It takes no lock, which the child of a fork could find held.
template <auto kMake>
const auto& lasting() {
  using List = decltype(kMake());
  static std::atomic<const List*> kept = nullptr;
  const List* list = kept;
  if (list != nullptr) return *list;
  auto fresh = std::make_unique<const List>(kMake());
  return kept.compare_exchange_strong(list, fresh.get()) ? *fresh.release() : *list;
}

std::vector<const char*> point_to_instruction_sets() {
  const std::vector<std::string>& names = lasting<normkit::instruction_sets>();
  std::vector<const char*> list;
  list.reserve(names.size());
  for (const std::string& name : names) list.push_back(name.c_str());
  return list;
}

const std::vector<normkit::BackendInfo>& lasting_backends() { return lasting<normkit::backends>(); }

const std::vector<const char*>& lasting_instruction_sets() {
  return lasting<point_to_instruction_sets>();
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
    for (const char* own : lasting_instruction_sets()) {
      if (current == own) *name = own;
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
