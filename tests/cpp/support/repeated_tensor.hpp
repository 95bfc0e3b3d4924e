#pragma once

#include "normkit/memory.hpp"
#include "support/array.hpp"
#include "support/backend.hpp"

namespace normkit::test {

/// A dense tensor too large for the oracles: a small block repeated along axis 0.
class RepeatedTensor {
 public:
  RepeatedTensor(const Array& block, Index times, Device device);

  [[nodiscard]] Array block(Index number) const;
  void set_block(Index number, const Array& values) const;

  MutableTensorView view;

 private:
  [[nodiscard]] std::byte* start_of(Index number) const;

  Array block_;
  Buffer buffer_;
};

/// Runs `small` with its tensors repeated along axis 0, which it must not reduce, and judges every
/// `step`th repeat of the results, back from the last. An input with stride 0 there stays small.
void check_repeated(const Call& small, Index times, Index step, const Backend& backend);

}  // namespace normkit::test
