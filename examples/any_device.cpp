// Scales padded rows to unit length in place, on each device that this machine has, with working
// memory that the program supplies.
#include <cmath>
#include <cstdio>
#include <normkit/normkit.hpp>
#include <vector>

namespace {

bool normalize_on(const normkit::DeviceInfo& info) {
  const normkit::Device device = info.device;
  std::vector<float> host = {3, 4, -1, 5, 12, -1};  // Two rows of two, each padded to three.
  const normkit::Buffer memory(host.size() * sizeof(float), device);
  normkit::copy_bytes(memory.data(), device, host.data(), normkit::Device::cpu(), memory.size());
  const normkit::MutableTensorView x(memory.data(), normkit::DType::float32, {2, 2}, {3, 1},
                                     device);

  std::size_t bytes = 0;
  normkit::lp_normalize(x, x, {}, {.required_scratch_bytes = &bytes});
  const normkit::Buffer scratch(bytes, device);
  normkit::lp_normalize(x, x, {}, {.scratch = scratch.data(), .scratch_bytes = scratch.size()});

  normkit::copy_bytes(host.data(), normkit::Device::cpu(), memory.data(), device, memory.size());
  std::printf("%s: (%g, %g) (%g, %g)\n", info.name.c_str(), host[0], host[1], host[3], host[4]);
  return std::abs(host[4] - 12.0F / 13) < 1e-6F && host[2] == -1;
}

}  // namespace

int main() {
  for (const normkit::BackendInfo& backend : normkit::backends()) {
    if (backend.devices.empty()) {
      std::printf("%s: %s\n", backend.name.c_str(), backend.unavailable_reason.c_str());
    }
    for (const normkit::DeviceInfo& info : backend.devices) {
      if (!normalize_on(info)) return 1;
    }
  }
}
