#include "support/json.hpp"

#include <iomanip>
#include <sstream>

#include "support/number.hpp"

namespace normkit::test {
namespace {

bool skip(std::istream& stream, char letter) {
  if ((stream >> std::ws).peek() != letter) return false;
  stream.ignore();
  return true;
}

Json read_value(std::istream& stream) {  // NOLINT(misc-no-recursion)
  Json value;
  const bool is_object = skip(stream, '{');
  if (is_object || skip(stream, '[')) {
    while (!skip(stream, is_object ? '}' : ']')) {
      if (is_object) {
        value.keys[read_value(stream).text] = value.items.size();
        skip(stream, ':');
      }
      value.items.push_back(read_value(stream));
      skip(stream, ',');
    }
  } else if (stream.peek() == '"') {
    stream >> std::quoted(value.text);
  } else if (skip(stream, 'n') && skip(stream, 'u') && skip(stream, 'l') && skip(stream, 'l')) {
    value.number = kNan;
  } else {
    stream >> value.number;
  }
  return value;
}

}  // namespace

Json Json::parse(std::string_view source) {
  std::istringstream stream{std::string(source)};
  stream.exceptions(std::ios::failbit);
  return read_value(stream);
}

std::vector<double> Json::numbers() const {
  std::vector<double> values;
  values.reserve(items.size());
  for (const Json& item : items) values.push_back(item.number);
  return values;
}

}  // namespace normkit::test
