// The library's two entry points, and the factory that they hand to the host.
#include <span>

#include "normkit/runtime.hpp"
#include "provider.hpp"

namespace normkit::ort {
namespace {

class Factory : public OrtEpFactory {
 public:
  Factory() : OrtEpFactory{}, registry_(make_kernel_registry()) {
    ort_version_supported = kApiVersion;
    GetName = [](const OrtEpFactory*) noexcept { return kProviderName; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "normkit"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return std::uint32_t{0}; };
    GetVersion = [](const OrtEpFactory*) noexcept { return version(); };
    GetSupportedDevices = offer_cpu;
    CreateEp = create_provider;
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
      delete static_cast<Provider*>(provider);
    };

    // It has no memory or streams of its own, but the host calls these without looking.
    CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                         OrtAllocator** allocator) noexcept { return give_none(allocator); };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
    CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept {
      return give_none(transfer);
    };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
    CreateSyncStreamForDevice = [](OrtEpFactory*, const OrtMemoryDevice*, const OrtKeyValuePairs*,
                                   OrtSyncStreamImpl** stream) noexcept {
      return give_none(stream);
    };
  }

 private:
  template <class Object>
  static OrtStatus* give_none(Object** result) {
    *result = nullptr;
    return nullptr;
  }

  static OrtStatus* offer_cpu(OrtEpFactory* self, const OrtHardwareDevice* const* devices,
                              std::size_t count, OrtEpDevice** offered, std::size_t room,
                              std::size_t* offered_count) noexcept {
    return guarded([&] {
      *offered_count = 0;
      for (const OrtHardwareDevice* device : std::span(devices, count)) {
        if (room == 0 || api().HardwareDevice_Type(device) != OrtHardwareDeviceType_CPU) continue;
        check(provider_api().CreateEpDevice(self, device, nullptr, nullptr, offered));
        *offered_count = 1;
        return;
      }
    });
  }

  static OrtStatus* create_provider(OrtEpFactory* self, const OrtHardwareDevice* const* /*devices*/,
                                    const OrtKeyValuePairs* const* /*metadata*/,
                                    std::size_t /*count*/, const OrtSessionOptions* options,
                                    const OrtLogger* logger, OrtEp** provider) noexcept {
    return guarded([&] {
      const OrtKernelRegistry* registry = static_cast<Factory*>(self)->registry_.get();
      *provider = std::make_unique<Provider>(registry, options, logger).release();
    });
  }

  Owned<OrtKernelRegistry> registry_;
};

}  // namespace
}  // namespace normkit::ort

#ifdef _WIN32
#define NORMKIT_ENTRY_POINT __declspec(dllexport)
#else
#define NORMKIT_ENTRY_POINT [[gnu::visibility("default")]]
#endif

extern "C" {

NORMKIT_ENTRY_POINT OrtStatus* CreateEpFactories(const char* /*registered_name*/,
                                                 const OrtApiBase* base,
                                                 const OrtLogger* /*logger*/,
                                                 OrtEpFactory** factories, std::size_t room,
                                                 std::size_t* count) {
  using namespace normkit::ort;
  if (OrtStatus* refusal = connect(*base)) return refusal;
  return guarded([&] {
    if (room == 0) throw HostError(ORT_INVALID_ARGUMENT, "normkit: no room for a factory");
    factories[0] = new Factory();
    *count = 1;
  });
}

NORMKIT_ENTRY_POINT OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<normkit::ort::Factory*>(factory);
  return nullptr;
}
}
