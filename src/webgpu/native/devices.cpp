#include "webgpu/native/devices.hpp"

#include <cstdlib>
#include <list>

#include "core/fail.hpp"
#include "normkit/webgpu.hpp"
#include "webgpu/native/executor.hpp"

namespace normkit::webgpu {
namespace {

constexpr auto kSubgroups = static_cast<WGPUFeatureName>(WGPUNativeFeature_Subgroup);

// An adopted device doesn't tell its driver, and Apple's Vulkan is a layer over Metal.
#ifdef __APPLE__
constexpr bool kIsMetal = true;
#else
constexpr bool kIsMetal = false;
#endif

/// Never destroyed: drivers don't survive being used while the process exits.
struct Devices {
  std::mutex mutex;
  WGPUAdapter adapter = nullptr;
  std::map<int, std::shared_ptr<Connection>> open;
  std::list<std::atomic<bool>> lost_flags;
  int next_index = 1;
};

Devices& devices() {
  static auto* const instance = new Devices();
  return *instance;
}

void settle() {
  if (!driver_gate.close()) return;
  Devices& own = devices();
  const std::scoped_lock lock(own.mutex);
  for (const auto& [index, connection] : own.open) {
    try {
      Session("exit", connection).wait();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a lost device has no work.
    }
  }
}

/// What a request hands to its callback, which wgpu-native calls before it returns.
template <class Handle>
struct Answer {
  Handle handle = nullptr;
  std::string message;

  template <class Info>
  Info callback_info() {
    Info info{};
    info.mode = WGPUCallbackMode_AllowSpontaneous;
    info.userdata1 = this;
    info.callback = [](auto /*status*/, Handle result, WGPUStringView text, void* own, void*) {
      *static_cast<Answer*>(own) = {result, to_text(text)};
    };
    return info;
  }
};

/// Returns why there is none, or nothing.
std::string find_adapter(Devices& own) {
  if (own.adapter != nullptr) return {};
  if (std::string obstacle = load_library(); !obstacle.empty()) return obstacle;
  settle_at_exit();
  WGPUInstanceExtras extras{};
  extras.chain.sType = static_cast<WGPUSType>(WGPUSType_InstanceExtras);
  extras.backends = WGPUInstanceBackend_Primary;
  extras.flags = WGPUInstanceFlag_DiscardHalLabels;
  WGPUInstanceDescriptor descriptor{};
  descriptor.nextInChain = &extras.chain;
  WGPUInstance instance = api().CreateInstance(&descriptor);

  WGPURequestAdapterOptions options{};
  options.featureLevel = WGPUFeatureLevel_Core;
  options.powerPreference = WGPUPowerPreference_HighPerformance;
  Answer<WGPUAdapter> answer;
  api().InstanceRequestAdapter(instance, &options,
                               answer.callback_info<WGPURequestAdapterCallbackInfo>());
  api().InstanceRelease(instance);
  settle_at_exit();  // Again, to come before the handlers of the drivers just loaded.
  own.adapter = answer.handle;
  return own.adapter != nullptr
             ? ""
             : "no adapter was found; it needs a Vulkan, Metal or Direct3D 12 driver";
}

std::string name_of(WGPUAdapter adapter) {
  WGPUAdapterInfo info{};
  api().AdapterGetInfo(adapter, &info);
  const char* const driver = info.backendType == WGPUBackendType_Vulkan  ? "Vulkan"
                             : info.backendType == WGPUBackendType_Metal ? "Metal"
                                                                         : "Direct3D 12";
  std::string name = join(to_text(info.device), " (", driver,
                          info.adapterType == WGPUAdapterType_CPU ? ", a software adapter)" : ")");
  api().AdapterInfoFreeMembers(info);
  return name;
}

Capabilities capabilities_of(std::string_view operation, WGPUDevice device) {
  WGPULimits limits{};
  api().DeviceGetLimits(device, &limits);
  return capabilities_from(operation,
                           {.binding_bytes = limits.maxStorageBufferBindingSize,
                            .buffer_bytes = limits.maxBufferSize,
                            .invocations = limits.maxComputeInvocationsPerWorkgroup,
                            .workgroup_width = limits.maxComputeWorkgroupSizeX,
                            .workgroups = limits.maxComputeWorkgroupsPerDimension,
                            .storage_buffers = limits.maxStorageBuffersPerShaderStage,
                            .workgroup_bytes = limits.maxComputeWorkgroupStorageSize,
                            .bindings = limits.maxBindingsPerBindGroup,
                            .uniform_bytes = limits.maxUniformBufferBindingSize,
                            .storage_alignment = limits.minStorageBufferOffsetAlignment,
                            .uniform_alignment = limits.minUniformBufferOffsetAlignment,
                            .has_subgroups = api().DeviceHasFeature(device, kSubgroups) != 0,
                            .is_metal = kIsMetal});
}

std::shared_ptr<Connection> connect(std::string_view operation, Owned<WGPUDevice> device,
                                    std::atomic<bool>* is_lost, bool portable) {
  auto connection = std::make_shared<Connection>();
  connection->is_lost = is_lost;
  connection->capabilities = capabilities_of(operation, device.get());
  connection->queue.reset(api().DeviceGetQueue(device.get()));
  connection->device = std::move(device);
  Session session(operation, connection);
  connection->spare_input = session.create_buffer(kSpareBytes, WGPUBufferUsage_Storage);
  connection->spare_output = session.create_buffer(kSpareBytes, WGPUBufferUsage_Storage);
  if (!portable) probe(session);
  settle_at_exit();
  return connection;
}

std::shared_ptr<Connection> open(std::string_view operation, Devices& own, bool portable) {
  if (const std::string obstacle = find_adapter(own); !obstacle.empty())
    fail(ErrorCode::unavailable, operation, "webgpu is unavailable: ", obstacle);
  WGPULimits limits{};
  WGPUDeviceDescriptor descriptor{};
  api().AdapterGetLimits(own.adapter, &limits);
  descriptor.requiredLimits = &limits;
  if (portable) {
    const Capabilities least;
    limits.maxStorageBufferBindingSize = least.max_binding_bytes;
    limits.maxBufferSize = least.max_buffer_bytes;
    limits.minStorageBufferOffsetAlignment = limits.minUniformBufferOffsetAlignment =
        least.binding_alignment;
    limits.maxComputeInvocationsPerWorkgroup = limits.maxComputeWorkgroupSizeX =
        least.max_workgroup;
    limits.maxComputeWorkgroupsPerDimension = least.max_workgroups;
    limits.maxComputeWorkgroupStorageSize = 16384;
    limits.maxStorageBuffersPerShaderStage = 8;
  } else if (api().AdapterHasFeature(own.adapter, kSubgroups) != 0) {
    descriptor.requiredFeatureCount = 1;
    descriptor.requiredFeatures = &kSubgroups;
  }
  // Without callbacks, wgpu-native aborts on an error.
  std::atomic<bool>& is_lost = own.lost_flags.emplace_back(false);
  descriptor.deviceLostCallbackInfo.mode = WGPUCallbackMode_AllowSpontaneous;
  descriptor.deviceLostCallbackInfo.userdata1 = &is_lost;
  descriptor.deviceLostCallbackInfo.callback = [](const WGPUDevice*, WGPUDeviceLostReason,
                                                  WGPUStringView, void* flag, void*) {
    *static_cast<std::atomic<bool>*>(flag) = true;
  };
  // normkit's own errors all fall within its scopes; these would be another user's of the device.
  descriptor.uncapturedErrorCallbackInfo.callback = [](const WGPUDevice*, WGPUErrorType,
                                                       WGPUStringView, void*, void*) {};

  Answer<WGPUDevice> answer;
  api().AdapterRequestDevice(own.adapter, &descriptor,
                             answer.callback_info<WGPURequestDeviceCallbackInfo>());
  if (answer.handle == nullptr)
    fail(ErrorCode::unavailable, operation, "webgpu is unavailable: ", answer.message);
  return connect(operation, Owned<WGPUDevice>(answer.handle), &is_lost, portable);
}

bool is_portable_by_default() {
  const char* const setting =
      std::getenv("NORMKIT_WEBGPU_PORTABLE");  // NOLINT(concurrency-mt-unsafe)
  return setting != nullptr && std::string_view(setting) == "1";
}

Device add(Devices& own, std::shared_ptr<Connection> connection) {
  own.open[own.next_index] = std::move(connection);
  return Device::webgpu(own.next_index++);
}

}  // namespace

std::shared_ptr<Connection> connection_of(std::string_view operation, Device device) {
  const DriverUse use(operation);
  Devices& own = devices();
  const std::scoped_lock lock(own.mutex);
  if (device == Device::webgpu() && (!own.open.contains(0) || *own.open[0]->is_lost))
    own.open.insert_or_assign(0, open(operation, own, is_portable_by_default()));
  const auto found = own.open.find(device.index);
  if (device.kind != DeviceKind::webgpu || found == own.open.end())
    fail(ErrorCode::invalid_value, operation, "the device is ", device,
         ", but must be an open webgpu device");
  return found->second;
}

std::shared_ptr<Connection> find_connection(Device device) noexcept {
  Devices& own = devices();
  const std::scoped_lock lock(own.mutex);
  const auto found = own.open.find(device.index);
  return found == own.open.end() ? nullptr : found->second;
}

BackendInfo describe_devices() {
  const DriverUse use;
  if (const char* const reason = use.obstacle()) return {"webgpu", {}, reason};
  Devices& own = devices();
  const std::scoped_lock lock(own.mutex);
  if (std::string obstacle = find_adapter(own); !obstacle.empty())
    return {"webgpu", {}, std::move(obstacle)};
  return {"webgpu", {{Device::webgpu(), name_of(own.adapter)}}, ""};
}

void settle_at_exit() { call_at_exit(settle); }

Device open_device(const DeviceOptions& options) {
  const DriverUse use("open_device");
  Devices& own = devices();
  const std::scoped_lock lock(own.mutex);
  return add(own, open("open_device", own, options.portable));
}

Device adopt_device(WGPUDevice device) {
  constexpr std::string_view kOperation = "adopt_device";
  if (device == nullptr)
    fail(ErrorCode::invalid_value, kOperation, "device is null, but must be a WGPUDevice");
  const DriverUse use(kOperation);
  if (const std::string obstacle = load_library(); !obstacle.empty())
    fail(ErrorCode::unavailable, kOperation, "webgpu is unavailable: ", obstacle);
  Devices& own = devices();
  const std::scoped_lock lock(own.mutex);
  api().DeviceAddRef(device);
  return add(own, connect(kOperation, Owned<WGPUDevice>(device),
                          &own.lost_flags.emplace_back(false), false));
}

void close_device(Device device) {
  const DriverUse use("close_device");
  Devices& own = devices();
  const std::scoped_lock lock(own.mutex);
  if (device.kind != DeviceKind::webgpu || own.open.erase(device.index) == 0)
    fail(ErrorCode::invalid_value, "close_device", "the device is ", device,
         ", but must be an open webgpu device");
}

}  // namespace normkit::webgpu
