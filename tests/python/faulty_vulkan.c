// Stands in for the Vulkan loader, so that a test can lose the device or exhaust its memory.
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

enum { kOutOfDeviceMemory = -2, kDeviceLost = -4 };

typedef void* (*FindFunction)(void* object, const char* name);
/// No function that is replaced has more arguments than these, or one that is not a whole word.
typedef int (*Function)(uintptr_t, uintptr_t, uintptr_t, uintptr_t);

// NOLINTBEGIN(*-avoid-non-const-global-variables, readability-identifier-naming)
int fails_to_submit, fails_to_wait, fails_to_allocate;

static FindFunction find_in_instance, find_in_device;
static Function submit, wait_for_semaphores, allocate;

static int faulty_submit(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d) {
  return fails_to_submit ? kDeviceLost : submit(a, b, c, d);
}

static int faulty_wait(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d) {
  const int result = wait_for_semaphores(a, b, c, d);
  return fails_to_wait ? kDeviceLost : result;
}

static int faulty_allocate(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d) {
  return fails_to_allocate ? kOutOfDeviceMemory : allocate(a, b, c, d);
}

static void* replace(void* found, Function* original, Function faulty) {
  *original = (Function)found;
  return found ? (void*)faulty : NULL;
}

static void* faulty_find_in_device(void* device, const char* name) {
  void* const found = find_in_device(device, name);
  if (strcmp(name, "vkQueueSubmit") == 0) return replace(found, &submit, faulty_submit);
  if (strcmp(name, "vkAllocateMemory") == 0) return replace(found, &allocate, faulty_allocate);
  if (found && strstr(name, "vkWaitSemaphores"))
    return replace(found, &wait_for_semaphores, faulty_wait);
  return found;
}

void use_loader(void* handle) {
  find_in_instance = (FindFunction)dlsym(handle, "vkGetInstanceProcAddr");
}

void* vkGetInstanceProcAddr(void* instance, const char* name) {
  void* const found = find_in_instance(instance, name);
  if (!found || strcmp(name, "vkGetDeviceProcAddr") != 0) return found;
  find_in_device = (FindFunction)found;
  return (void*)faulty_find_in_device;
}
// NOLINTEND(*-avoid-non-const-global-variables, readability-identifier-naming)
