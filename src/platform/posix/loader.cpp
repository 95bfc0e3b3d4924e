#include "platform/loader.hpp"

#include <dlfcn.h>

namespace normkit {

void* open_library(const std::string& path) { return dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL); }

void* open_program_with(const char* symbol) {
  return dlsym(RTLD_DEFAULT, symbol) == nullptr ? nullptr : dlopen(nullptr, RTLD_NOW | RTLD_LOCAL);
}

std::string loader_error() {
  const char* const message = dlerror();  // NOLINT(concurrency-mt-unsafe)
  return message == nullptr ? "" : message;
}

void close_library(void* library) { dlclose(library); }

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

void keep_loaded(const void* address) {
  Dl_info own{};
  if (dladdr(address, &own) == 0) return;
  // This fails in a main program, and leaves a message that is not the caller's to find.
  if (dlopen(own.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE) == nullptr) dlerror();
}

}  // namespace normkit
