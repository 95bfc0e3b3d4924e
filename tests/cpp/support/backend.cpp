#include "support/backend.hpp"

#include "normkit/runtime.hpp"

namespace normkit::test {
namespace {

std::string why_no_gpu(const std::string& backend) {
  for (const BackendInfo& info : backends()) {
    if (info.name != backend) continue;
    return info.devices.empty() ? "needs a GPU: " + info.unavailable_reason : "";
  }
  return "needs a GPU: this build has no " + backend + " back end";
}

std::vector<Backend> list_backends() {
  std::vector<Backend> list;
  for (const std::string& name : instruction_sets()) {
    list.push_back({.name = name, .device = Device::cpu(), .select = [name] {
                      set_instruction_set(name);
                      return std::string();
                    }});
  }
  list.push_back(
      {.name = "cuda", .device = Device::cuda(), .select = [] { return why_no_gpu("cuda"); }});
  return list;
}

}  // namespace

const std::vector<Backend>& all_backends() {
  static const std::vector<Backend> list = list_backends();
  return list;
}

}  // namespace normkit::test
