#include "support/backend.hpp"

#include <cmath>

#include "normkit/runtime.hpp"
#include "normkit/webgpu.hpp"
#include "support/judge.hpp"

namespace normkit::test {
namespace {

std::string why_unavailable(const std::string& backend, const std::string& need) {
  for (const BackendInfo& info : backends()) {
    if (info.name == backend && !info.devices.empty()) return "";
    if (info.name == backend) return need + info.unavailable_reason;
  }
  return need + "this build has no " + backend + " back end";
}

/// The portable device is the first to be opened, and so gets index 1.
std::string select_webgpu() {
  static const std::string obstacle = [] {
    std::string reason = why_unavailable("webgpu", "needs WebGPU: ");
    if (reason.empty()) webgpu::open_device({.portable = true});
    return reason;
  }();
  return obstacle;
}

std::vector<Backend> list_backends() {
  std::vector<Backend> list;
  for (const std::string& name : instruction_sets()) {
    list.push_back({.name = name,
                    .device = Device::cpu(),
                    .tolerance = documented_tolerance("forward", "cpu"),
                    .select = [name] {
                      set_instruction_set(name);
                      return std::string();
                    }});
  }
  list.push_back({.name = "cuda",
                  .device = Device::cuda(),
                  .tolerance = documented_tolerance("forward", "cuda"),
                  .select = [] { return why_unavailable("cuda", "needs a GPU: "); }});
  for (const int index : {0, 1}) {
    list.push_back({.name = index == 0 ? "webgpu" : "webgpu_portable",
                    .device = Device::webgpu(index),
                    .tolerance = documented_tolerance("forward", "webgpu"),
                    .has_all_numbers = false,
                    .select = select_webgpu});
  }
  return list;
}

}  // namespace

Call Backend::fit(Call call) const {
  if (has_all_numbers) return call;
  for (auto& [name, input] : call.inputs) {
    const Array& values = input.values;
    if (input.on_host || has(values.dtype)) continue;
    Array fitted(nearest(values.dtype), values.shape);
    for (Index i = 0; i < values.size(); ++i) {
      const double value = values[i];
      fitted.set(i, std::isfinite(value) ? nearest_finite(fitted.dtype, value) : value);
    }
    input.values = std::move(fitted);
  }
  for (auto& [name, output] : call.outputs) output.dtype = nearest(output.dtype);
  return call;
}

const std::vector<Backend>& all_backends() {
  static const std::vector<Backend> list = list_backends();
  return list;
}

}  // namespace normkit::test
