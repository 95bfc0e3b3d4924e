// What the kernels need of ONNX's dense tensors besides the operators: broadcasting and small
// steps.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "normkit/context.hpp"
#include "normkit/memory.hpp"
#include "normkit/operators.hpp"
#include "normkit/tensor.hpp"
#include "onnx/runtime_nodes.hpp"

namespace normkit::ort {

constexpr bool is_float(DType dtype) { return dtype != DType::int32 && dtype != DType::int64; }

using onnx::broadcasts_to;
using onnx::length_from_end;

std::int64_t element_count(const Dims& shape);

/// The address of the element at a position in memory, counted from the first.
template <class View>
void* element_address(const View& view, std::int64_t position) {
  return reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(view.data) +
                                 (static_cast<std::size_t>(position) * size_of(view.dtype)));
}

/// A dense tensor's elements from number `first` on, seen with another shape.
template <class View>
View part_of(const View& dense, std::int64_t first, const Dims& shape) {
  return {element_address(dense, first), dense.dtype, shape};
}

/// The shape to which both broadcast. If there is none, throws in the name of `operation`.
Dims broadcast_shape(std::string_view operation, const Dims& a, const Dims& b);

/// `tensor` repeated to the shape `target`. If it can't be, throws, and calls it `name`.
TensorView broadcast(std::string_view operation, std::string_view name, const TensorView& tensor,
                     const Dims& target);

class Temporary {
 public:
  Temporary(DType dtype, const Dims& shape)
      : memory_(static_cast<std::size_t>(element_count(shape)) * size_of(dtype)),
        view_(memory_.data(), dtype, shape) {}

  [[nodiscard]] const MutableTensorView& view() const { return view_; }

 private:
  Buffer memory_;
  MutableTensorView view_;
};

/// activation(n · scale + shift), after a norm n.
struct Ending {
  Activation activation = Activation::none;
  double negative_slope = 0;
  std::optional<TensorView> scale = std::nullopt;
  std::optional<TensorView> shift = std::nullopt;

  [[nodiscard]] Ending with(const std::optional<TensorView>& own_scale,
                            const std::optional<TensorView>& own_shift) const {
    return {activation, negative_slope, own_scale, own_shift};
  }

  /// The operands may enlarge the norm, as they may in Mul and Add.
  [[nodiscard]] Dims result_shape(std::string_view operation, Dims norm) const;

  template <class Options>
  [[nodiscard]] Options applied_to(Options options) const {
    options.activation = activation;
    options.negative_slope = negative_slope;
    if (scale) options.scale = FusedOperand{*scale};
    if (shift) options.shift = FusedOperand{*shift};
    return options;
  }
};

/// y = ending(x · weight + bias), where those three have y's shape. y may be x.
void multiply_add(const TensorView& x, const std::optional<TensorView>& weight,
                  const std::optional<TensorView>& bias, const MutableTensorView& y,
                  const Context& context, const Ending& ending = {});

}  // namespace normkit::ort
