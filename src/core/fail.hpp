// Builds error messages, away from the paths that succeed.
#pragma once

#include <concepts>
#include <string>
#include <string_view>

#include "normkit/error.hpp"
#include "normkit/tensor.hpp"

namespace normkit {

/// The shortest text that reads back as `value`.
std::string to_string(double value);

namespace detail {

template <class Part>
void append(std::string& text, const Part& part) {
  if constexpr (std::convertible_to<const Part&, std::string_view>) {
    text += std::string_view(part);
  } else if constexpr (std::integral<Part>) {
    text += std::to_string(part);
  } else {
    text += to_string(part);
  }
}

}  // namespace detail

template <class... Parts>
std::string join(const Parts&... parts) {
  std::string text;
  (detail::append(text, parts), ...);
  return text;
}

/// Throws "<operation>: <parts>".
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorCode code, std::string_view operation,
                                                 const Parts&... parts) {
  throw Error(code, join(operation, ": ", parts...));
}

}  // namespace normkit
