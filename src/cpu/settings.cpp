// The process-wide choice of thread count and instruction set.
#include <array>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <memory>
#include <span>

#include "core/fail.hpp"
#include "cpu/gradient_kernels.hpp"
#include "normkit/runtime.hpp"
#include "platform/machine.hpp"
#include "platform/x86.hpp"

namespace normkit {
namespace {

struct InstructionSet {
  std::string_view name;
  cpu::Kernels kernels;
  bool (*is_supported)();
};

[[maybe_unused]] bool always() { return true; }

// NOLINTBEGIN(bugprone-macro-parentheses): `set` names a namespace.
#define NORMKIT_SET_OF(set, is_supported)                               \
  InstructionSet {                                                      \
    #set, {cpu::set::kRows, cpu::set::kColumns, cpu::set::kElementwise, \
           cpu::set::kLrn,  cpu::set::kBlocks,  &cpu::set::kGradients}, \
        is_supported                                                    \
  }
// NOLINTEND(bugprone-macro-parentheses)

constexpr std::array kInstructionSets = {
#ifdef NORMKIT_HAS_AVX512
    NORMKIT_SET_OF(avx512, has_avx512),
#endif
#ifdef NORMKIT_HAS_AVX2
    NORMKIT_SET_OF(avx2, has_avx2),
#endif
#ifdef __aarch64__
    NORMKIT_SET_OF(neon, always),
#elif !defined(NORMKIT_WITHOUT_BASELINE)
    NORMKIT_SET_OF(baseline, always),
#endif
};

std::atomic<const InstructionSet*> chosen_set = nullptr;
std::atomic<int> thread_limit = 0;

const InstructionSet& find_instruction_set(std::string_view source, std::string_view name) {
  std::string choices;
  for (const InstructionSet& set : kInstructionSets) {
    if (!set.is_supported()) continue;
    if (set.name == name) return set;
    choices += join(choices.empty() ? "" : ", ", set.name);
  }
  fail(ErrorCode::invalid_value, source, "the instruction set is '", name,
       "', but this processor and build have only ", choices);
}

std::string_view environment_variable(const char* name) {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): never set here.
  return value == nullptr ? "" : value;
}

const InstructionSet& current_instruction_set() {
  const InstructionSet* set = chosen_set.load(std::memory_order_acquire);
  if (set != nullptr) return *set;
  constexpr const char* kVariable = "NORMKIT_INSTRUCTION_SET";
  const std::string_view wanted = environment_variable(kVariable);
  const InstructionSet& initial = find_instruction_set(
      kVariable, wanted.empty() ? instruction_sets().front() : std::string(wanted));
  return chosen_set.compare_exchange_strong(set, &initial) ? initial : *set;
}

int default_thread_limit() {
  constexpr const char* kVariable = "NORMKIT_NUM_THREADS";
  const std::string_view text = environment_variable(kVariable);
  if (text.empty()) return usable_cores();
  int count = 0;
  const char* const end = std::to_address(text.end());
  if (std::from_chars(std::to_address(text.begin()), end, count).ptr != end || count < 1 ||
      count > kMaxThreads) {
    fail(ErrorCode::invalid_value, kVariable, "the value is '", text,
         "', but must be a whole number from 1 to ", kMaxThreads);
  }
  return count;
}

}  // namespace

const cpu::Kernels& cpu::kernels() { return current_instruction_set().kernels; }

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : kInstructionSets) {
    if (set.is_supported()) names.emplace_back(set.name);
  }
  if (names.empty()) {
    fail(ErrorCode::unavailable, "normkit", "this build has no kernels for this processor, ",
         "because NORMKIT_BASELINE was OFF");
  }
  return names;
}

std::string get_instruction_set() { return std::string(current_instruction_set().name); }

void set_instruction_set(std::string_view name) {
  chosen_set = &find_instruction_set("set_instruction_set", name);
}

void set_num_threads(int n) {
  if (n < 1 || n > kMaxThreads) {
    fail(ErrorCode::invalid_value, "set_num_threads", "n is ", n,
         ", but must be at least 1 and at most ", kMaxThreads);
  }
  thread_limit = n;
}

int get_num_threads() {
  int limit = thread_limit.load(std::memory_order_relaxed);
  if (limit != 0) return limit;
  const int initial = default_thread_limit();
  return thread_limit.compare_exchange_strong(limit, initial) ? initial : limit;
}

}  // namespace normkit
