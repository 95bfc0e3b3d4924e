#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace normkit::onnx {

/// "X, Scale and B"
template <class Name>
std::string listing(const std::vector<Name>& names) {
  std::string text;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (i > 0) text += i + 1 == names.size() ? " and " : ", ";
    text += names[i];
  }
  return text;
}

}  // namespace normkit::onnx
