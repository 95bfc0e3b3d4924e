// Requests and replies are lists of doubles, which JavaScript reads and writes as they are.
// src/request.ts and src/reply.ts are the other ends.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace normkit::js {

class Reader {
 public:
  explicit Reader(std::span<const double> words) : rest_(words) {}

  [[nodiscard]] bool is_done() const { return rest_.empty(); }
  double number() { return take(1)[0]; }
  std::span<const double> list() { return take(static_cast<std::size_t>(number())); }

  std::string text() {
    std::string result;
    for (const double byte : list()) result += static_cast<char>(static_cast<int>(byte));
    return result;
  }

 private:
  std::span<const double> take(std::size_t count) {
    const auto taken = rest_.first(count);
    rest_ = rest_.subspan(count);
    return taken;
  }

  std::span<const double> rest_;
};

class Writer {
 public:
  template <class... Numbers>
  void add(Numbers... numbers) {
    (push(static_cast<double>(numbers)), ...);
  }

  template <class List>
  void add_list(const List& list) {
    add(list.size());
    for (const auto number : list) add(number);
  }

  /// Bytes stay where they are, and must outlive the reply.
  void add_bytes(const void* data, std::size_t bytes) {
    add(reinterpret_cast<std::uintptr_t>(data), bytes);
  }

  [[nodiscard]] const std::vector<double>& words() const { return words_; }

 private:
  [[gnu::noinline]] void push(double number) { words_.push_back(number); }

  std::vector<double> words_;
};

}  // namespace normkit::js
