#include "platform/loader.hpp"

#include <windows.h>

#include <algorithm>
#include <system_error>

namespace normkit {
namespace {

/// A caller's path is UTF-8, but one from `getenv` is in the system's code page.
std::wstring widen(const std::string& path) {
  std::wstring wide(path.size() + 1, L'\0');
  const auto convert = [&](UINT code_page) {
    return MultiByteToWideChar(code_page, MB_ERR_INVALID_CHARS, path.c_str(), -1, wide.data(),
                               static_cast<int>(wide.size())) != 0;
  };
  if (!convert(CP_UTF8)) convert(CP_ACP);
  std::ranges::replace(wide, L'/', L'\\');
  return wide;
}

}  // namespace

void* open_library(const std::string& path) { return LoadLibraryW(widen(path).c_str()); }

// A DLL that the program is linked to is not searched, but `open_library` finds that by its name.
void* open_program_with(const char* symbol) {
  HMODULE program = nullptr;
  if (GetProcAddress(GetModuleHandleW(nullptr), symbol) != nullptr)
    GetModuleHandleExW(0, nullptr, &program);
  return program;
}

std::string loader_error() {
  return std::system_category().message(static_cast<int>(GetLastError()));
}

void close_library(void* library) { FreeLibrary(static_cast<HMODULE>(library)); }

void* find_symbol(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}

void keep_loaded(const void* address) {
  HMODULE own = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
                     static_cast<LPCWSTR>(address), &own);
}

}  // namespace normkit
