// `activation`, `negative_slope` and `dtype`, which every operator that has a y ends in, but lrn.
#pragma once

#include <array>

#include "support/operator.hpp"

namespace normkit::test {

inline constexpr std::array kActivations = {
    Activation::silu,       Activation::sigmoid, Activation::tanh,     Activation::relu,
    Activation::leaky_relu, Activation::gelu,    Activation::gelu_tanh};

template <class Own>
Own with_epilogue(Own options, const Options& given) {
  options.activation = static_cast<Activation>(static_cast<int>(given.get("activation", 0)));
  options.negative_slope = given.get("negative_slope", options.negative_slope);
  if (given.numbers.contains("dtype"))
    options.dtype = static_cast<DType>(static_cast<int>(given.get("dtype", 0)));
  return options;
}

class ExactActivation {
 public:
  ExactActivation(const Options& options, DType x);

  [[nodiscard]] bool is_present() const { return kind_ != Activation::none; }
  [[nodiscard]] Expected apply(const Expected& before) const;
  [[nodiscard]] Real slope(Real z) const;
  /// By how much more than 1 it can magnify an error.
  [[nodiscard]] double steepness() const;
  /// The step in its slope at 0.
  [[nodiscard]] double corner() const;

 private:
  [[nodiscard]] Real value(Real z) const;

  Activation kind_;
  double negative_slope_;
  double tolerance_factor_;
  Format arithmetic_;
};

}  // namespace normkit::test
