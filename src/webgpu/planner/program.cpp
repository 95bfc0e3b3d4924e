#include "webgpu/planner/program.hpp"

#include <algorithm>
#include <cctype>
#include <map>

#include "core/fail.hpp"

namespace normkit::webgpu {
namespace {

using Words = std::vector<std::string_view>;

std::string_view text_of(std::string_view file) {
  static const std::map<std::string_view, std::string_view> files = {
#include "shaders.inc"
  };
  return files.at(file);
}

Words split(std::string_view text, char separator) {
  Words parts;
  while (!text.empty()) {
    parts.push_back(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min(parts.back().size() + 1, text.size()));
  }
  return parts;
}

std::string replace_all(std::string text, const std::string& name, std::string_view value) {
  for (auto at = text.find(name); at != std::string::npos; at = text.find(name, at + value.size()))
    text.replace(at, name.size(), value);
  return text;
}

class Preprocessor {
 public:
  Preprocessor(std::string_view text, const Constants& constants)
      : lines_(split(text, '\n')), constants_(constants) {}

  /// Expands the lines up to the directive that ends their block, and takes that too.
  std::string block() {  // NOLINT(misc-no-recursion): blocks nest.
    std::string text;
    while (next_ < lines_.size()) {
      const std::string_view line = lines_[next_++];
      if (!line.starts_with('#')) {
        text += join(line, "\n");
        continue;
      }
      const Words words = split(line, ' ');
      if (words.size() == 1) break;
      const std::string body = block();
      if (words[0] == "#if") {
        const std::string otherwise = lines_[next_ - 1] == "#else" ? block() : "";
        text += holds(words[1]) ? body : otherwise;
        continue;
      }
      const std::string name = join("$", words[1]);
      if (words[0] != "#for") {
        for (std::size_t i = 2; i < words.size(); ++i) {
          if (words[0] == "#each" || holds(words[i])) text += replace_all(body, name, words[i]);
        }
      } else {
        for (int i = 0; i < value_of(words[2]); ++i) text += replace_all(body, name, join(i));
      }
    }
    return text;
  }

 private:
  [[nodiscard]] int value_of(std::string_view name) const {
    if (std::isdigit(static_cast<unsigned char>(name[0])) != 0) return std::stoi(std::string(name));
    const auto found = std::ranges::find(constants_, name, &Constants::value_type::first);
    return found == constants_.end() ? 0 : found->second;
  }

  [[nodiscard]] bool holds(std::string_view condition) const {
    return condition[0] == '!' ? value_of(condition.substr(1)) == 0 : value_of(condition) != 0;
  }

  Words lines_;
  const Constants& constants_;
  std::size_t next_ = 0;
};

std::string declare(const Slot& slot, int number) {
  constexpr std::array kElements = {"vec4<u32>", "u32", "atomic<u32>"};
  return join("@group(0) @binding(", number + 1, ") var<storage, ",
              slot.is_writable ? "read_write" : "read", "> buffer", number, ": array<",
              kElements.at(static_cast<int>(slot.unit)), ">;\n");
}

std::string declare(const Traits& traits) {
  if (!traits.dtype) return {};
  return join("const $role_TYPE = ", static_cast<int>(*traits.dtype),
              "i;\nconst $role_FORM = ", traits.form,
              "u;\nconst $role_ACTIVATION = ", static_cast<int>(traits.activation),
              "u;\nconst $role_OFFSETS = ", traits.has_offset ? 1 : 0, "u;\n");
}

/// Where a `Place` has a role's number.
std::string lane_of(Role role) {
  constexpr std::array kVectors = {"tensors.", "helpers.", "statistics.", "operands.", "extras."};
  constexpr std::array kLanes = {"x", "y", "z", "w"};
  return join(kVectors.at(static_cast<int>(role) / 4), kLanes.at(static_cast<int>(role) % 4));
}

std::string define(const Access& access, const Slot& slot) {
  const Constants constants = {{"IS_UNBOUND", access.slot == kUnbound},
                               {"HOLDS_QUADS", slot.unit == Unit::quad},
                               {"IS_ATOMIC", slot.unit == Unit::atomic_word},
                               {"TAKES_QUADS", access.unit == Unit::quad},
                               {"TAKES_HALVES", access.unit == Unit::atomic_word},
                               {"WRITES", access.writes}};
  const std::string text =
      declare(access.traits) + replace_all(Preprocessor(text_of("access"), constants).block(),
                                           "$lane", lane_of(access.role));
  return replace_all(replace_all(text, "$role", name_of(access.role)), "$buffer",
                     join("buffer", access.slot));
}

}  // namespace

std::string_view name_of(Role role) {
  constexpr ByRole<std::string_view> kNames = {{"x", "y", "weight", "bias", "addend", "residual",
                                                "partials", "transforms", "mean", "variance",
                                                "rstd", "x_scale", "scale", "shift", "cos", "sin",
                                                "positions", "values", "scales"}};
  return kNames[role];
}

void add_file(Program& program, std::string_view file) {
  if (std::ranges::find(program.files, file) == program.files.end()) program.files.push_back(file);
}

std::string Program::source() const {
  std::string text;
  for (const auto& [name, value] : constants) text += join("const ", name, " = ", value, "u;\n");
  for (int i = 0; i < std::ssize(slots); ++i) text += declare(slots[i], i);
  Constants known = constants;
  for (const Access& access : accesses) {
    text += define(access, access.slot == kUnbound ? Slot() : slots[access.slot]);
    known.emplace_back(name_of(access.role), 1);
  }
  for (const std::string_view file : files) text += Preprocessor(text_of(file), known).block();
  return text;
}

}  // namespace normkit::webgpu
