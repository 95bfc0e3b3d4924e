// libFuzzer's entry point. Each input is one call on the CPU.
#include <cstddef>
#include <cstdint>

#include "normkit/runtime.hpp"
#include "trial.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  using namespace normkit::fuzz;
  Choices choose({bytes, size});
  normkit::set_instruction_set(choose.among(normkit::instruction_sets()));
  const auto try_one = choose.among({try_c_call, try_c_call, try_onnx_node});
  Trial trial(choose);
  try_one(trial);
  return 0;
}
