// Shared libraries.
#pragma once

#include <string>

namespace normkit {

/// Null if it can't be loaded, and `loader_error` then says why.
void* open_library(const std::string& path);
/// The program itself, or null if it doesn't offer that symbol.
void* open_program_with(const char* symbol);
std::string loader_error();
void close_library(void* library);

/// Null if the library lacks it.
void* find_symbol(void* library, const char* name);

/// The library that holds this address is never unloaded afterwards.
void keep_loaded(const void* address);

}  // namespace normkit
