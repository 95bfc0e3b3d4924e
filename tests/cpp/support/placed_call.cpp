#include "support/placed_call.hpp"

#include <cstdint>
#include <set>
#include <stdexcept>
#include <utility>

#include "support/operator.hpp"

namespace normkit::test {

PlacedCall::PlacedCall(const Call& call, Device device) : options(call.options), call_(call) {
  for (const auto& [name, input] : call.inputs) {
    tensors_.try_emplace(name, input.values.dtype, input.values.shape, input.layout,
                         input.on_host ? Device::cpu() : device, &input.values);
  }
  for (const auto& [name, output] : call.outputs) {
    if (output.in_place_of.empty()) {
      tensors_.try_emplace(name, output.dtype, output.shape, output.layout, device);
    } else {
      views[name] = tensors_.at(output.in_place_of).view();
    }
  }
  for (const auto& [name, tensor] : tensors_) views[name] = tensor.view();
}

void PlacedCall::run(const Context& context) const { call_.op->invoke(views, options, context); }

std::size_t PlacedCall::required_scratch_bytes() const {
  std::size_t bytes = SIZE_MAX;
  run({.required_scratch_bytes = &bytes});
  return bytes;
}

Results PlacedCall::results() const {
  Results results;
  std::set<std::string> written;
  for (const auto& [name, output] : call_.outputs) {
    const std::string& storage = output.in_place_of.empty() ? name : output.in_place_of;
    written.insert(storage);
    auto [values, stray_write] = tensors_.at(storage).read();
    if (stray_write) {
      ADD_FAILURE() << "byte " << *stray_write << " from " << name
                    << " is not part of it, but was written by " << to_string(call_);
    }
    results[name] = std::move(values);
  }
  for (const auto& [name, tensor] : tensors_) {
    if (!written.contains(name) && !tensor.is_unchanged()) {
      ADD_FAILURE() << "the input " << name << " was changed by " << to_string(call_);
    }
  }
  return results;
}

testing::AssertionResult PlacedCall::is_untouched() const {
  for (const auto& [name, tensor] : tensors_) {
    if (!tensor.is_unchanged()) {
      return testing::AssertionFailure() << name << " was changed by " << to_string(call_);
    }
  }
  return testing::AssertionSuccess();
}

Results execute(const Call& call, Device device, const Context& context) {
  const PlacedCall placed(call, device);
  try {
    placed.run(context);
    return placed.results();
  } catch (const std::exception& error) {
    throw std::runtime_error(error.what() + ("\nthrown by " + to_string(call)));
  }
}

}  // namespace normkit::test
