#include "core/plan.hpp"

#include <limits>
#include <new>

#include "core/fail.hpp"
#include "normkit/explain.hpp"

namespace normkit {

void* Plan::temporary(std::uint64_t bytes) {
  if (origin_ == 0) origin_ = (*end_of_tensors_ | (kAlignment - 1)) + 1;
  const std::uintptr_t address = origin_ + temporary_bytes_;
  const std::uint64_t rounded = round_up<std::uint64_t>(bytes, kAlignment);
  if (origin_ == 0 || rounded >= std::numeric_limits<std::uintptr_t>::max() - address ||
      rounded + temporary_bytes_ > std::numeric_limits<std::size_t>::max() / 4)
    throw std::bad_alloc();
  temporary_bytes_ += static_cast<std::size_t>(rounded);
  return reinterpret_cast<void*>(address);  // NOLINT(*-no-int-to-ptr)
}

void Plan::place(std::byte* workspace) {
  const auto move = [&]<class T>(T*& address) {
    const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(address) - origin_;
    if (offset < temporary_bytes_) address = reinterpret_cast<T*>(workspace + offset);
  };
  for (Step& step : steps()) {
    std::visit(
        [&](auto& own) {
          for (Operand& operand : own.operands) move(operand.data);
        },
        step);
  }
}

std::string to_string(const Explanation& explanation) {
  const auto count = [](int passes) { return join(passes, passes == 1 ? " pass" : " passes"); };
  std::string text;
  for (const Explanation::Kernel& kernel : explanation.kernels) {
    text += join(kernel.name, ": ", kernel.details, "; ", count(kernel.passes),
                 kernel.is_slow ? ", an element at a time\n" : "\n");
  }
  return join(text, count(explanation.passes()), " over memory and ", explanation.workspace_bytes,
              " bytes of workspace", explanation.model.empty() ? "" : ", for ", explanation.model);
}

}  // namespace normkit
