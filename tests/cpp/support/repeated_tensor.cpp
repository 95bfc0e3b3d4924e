#include "support/repeated_tensor.hpp"

#include <algorithm>

#include "support/judge.hpp"
#include "support/placed_call.hpp"

namespace normkit::test {

RepeatedTensor::RepeatedTensor(const Array& block, Index times, Device device)
    : block_(block), buffer_(block.bytes.size() * times, device) {
  set_block(0, block);
  for (Index done = 1; done < times; done *= 2) {
    copy_bytes(start_of(done), device, start_of(0), device,
               std::min(done, times - done) * block.bytes.size());
  }
  Dims shape = block.shape;
  shape[0] *= times;
  view = MutableTensorView(buffer_.data(), block.dtype, shape, {}, device);
}

std::byte* RepeatedTensor::start_of(Index number) const {
  return static_cast<std::byte*>(buffer_.data()) + number * block_.bytes.size();
}

Array RepeatedTensor::block(Index number) const {
  Array array = block_;
  copy_bytes(array.bytes.data(), Device::cpu(), start_of(number), buffer_.device(),
             array.bytes.size());
  return array;
}

void RepeatedTensor::set_block(Index number, const Array& values) const {
  copy_bytes(start_of(number), buffer_.device(), values.bytes.data(), Device::cpu(),
             values.bytes.size());
}

void check_repeated(const Call& small, Index times, Index step, const Backend& backend) {
  const Dims& shape = small.input("x").shape;
  PlacedCall placed(small, backend.device);
  std::map<std::string, RepeatedTensor> tensors;
  const auto enlarge = [&](const std::string& name, const Array& block) {
    placed.views[name] = tensors.try_emplace(name, block, times, backend.device).first->second.view;
  };
  for (const auto& [name, input] : small.inputs) {
    if (input.layout.strides[0] == 0) {
      placed.views.at(name).shape[0] *= times;
    } else {
      enlarge(name, input.values);
    }
  }
  for (const auto& [name, output] : small.outputs) {
    if (!output.in_place_of.empty()) {
      placed.views[name] = placed.views.at(output.in_place_of);
    } else if (output.shape == shape) {
      enlarge(name, Array(output.dtype, shape, {kNan}));
    }
  }
  placed.run();

  // The outputs that stayed small are the parameters' gradients, to which each repeat adds alike.
  Results found = placed.results();
  for (auto& [name, values] : found) {
    if (values.shape == shape) continue;
    for (Index i = 0; i < values.size(); ++i) values.set(i, values[i] / static_cast<double>(times));
  }
  Results accurate;
  for (Index number = times - 1; number >= 0; number -= step) {
    for (const auto& [name, output] : small.outputs) {
      if (output.shape != shape) continue;
      found[name] =
          tensors.at(output.in_place_of.empty() ? name : output.in_place_of).block(number);
    }
    if (!accurate.empty() && has_same_bits(found, accurate)) continue;
    ASSERT_TRUE(is_accurate(small, found, backend)) << "in repeat " << number << " of " << times;
    accurate = found;
  }
}

}  // namespace normkit::test
