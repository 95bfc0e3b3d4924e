#include "webgpu/native/api.hpp"

#include <cstdlib>
#include <mutex>

#include "core/fail.hpp"
#include "normkit/webgpu.hpp"
#include "platform/loader.hpp"

namespace normkit::webgpu {
namespace {

/// Its webgpu.h differs from that of every other.
constexpr unsigned kMajorVersion = 27;

#if defined(__APPLE__)
constexpr const char* kSystemLibrary = "libwgpu_native.dylib";
#elif defined(_WIN32)
constexpr const char* kSystemLibrary = "wgpu_native.dll";
#else
constexpr const char* kSystemLibrary = "libwgpu_native.so";
#endif

struct Library {
  std::mutex mutex;
  std::string path;
  bool is_loaded = false;
  Api functions{};
};

/// Never destroyed, as buffers may be freed while the process exits.
Library& library() {
  static auto* const instance = new Library();
  return *instance;
}

std::string find_functions(void* handle, const std::string& name, Api& functions) {
  const char* missing = nullptr;
  const auto find = [&]<class Function>(Function& function, const char* symbol) {
    function = reinterpret_cast<Function>(find_symbol(handle, symbol));
    if (function == nullptr) missing = symbol;
  };
#define NORMKIT_FIND(function) find(functions.function, "wgpu" #function);
  NORMKIT_WGPU_FUNCTIONS(NORMKIT_FIND)
#undef NORMKIT_FIND
  if (missing != nullptr)
    return join(name, " is not wgpu-native ", kMajorVersion, ": it lacks ", missing);
  // A build that was not made from a release has version 0.
  const unsigned major = functions.GetVersion() >> 24U;
  if (major == 0 || major == kMajorVersion) return {};
  return join(name, " is wgpu-native ", major, ", but must be ", kMajorVersion);
}

}  // namespace

void set_library_path(std::string_view path) {
  const std::scoped_lock lock(library().mutex);
  library().path = path;
}

std::string load_library() {
  Library& own = library();
  const std::scoped_lock lock(own.mutex);
  if (own.is_loaded) return {};
  const char* const named = std::getenv("NORMKIT_WGPU_LIBRARY");  // NOLINT(concurrency-mt-unsafe)
  std::string path = named != nullptr && *named != '\0' ? named : own.path;
  void* handle = path.empty() ? open_program_with("wgpuGetVersion") : nullptr;
  if (path.empty()) path = kSystemLibrary;
  if (handle == nullptr) handle = open_library(path);
  if (handle == nullptr) {
    return join(
        "wgpu-native ", kMajorVersion,
        " was not found; pip install \"normkit[webgpu]\", or name it in NORMKIT_WGPU_LIBRARY (",
        loader_error(), ")");
  }
  std::string obstacle = find_functions(handle, path, own.functions);
  own.is_loaded = obstacle.empty();
  if (!own.is_loaded) close_library(handle);
  return obstacle;
}

const Api& api() { return library().functions; }

}  // namespace normkit::webgpu
