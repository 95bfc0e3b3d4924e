#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace normkit::test {

/// As much of JSON as the test data uses: no escapes or booleans, and null is read as NaN.
struct Json {
  double number = 0;
  std::string text;
  /// An array's or an object's values.
  std::vector<Json> items;
  /// Where each of an object's keys has its value.
  std::map<std::string, std::size_t> keys;

  static Json parse(std::string_view source);

  const Json& operator[](const std::string& key) const { return items.at(keys.at(key)); }
  [[nodiscard]] std::vector<double> numbers() const;
};

}  // namespace normkit::test
