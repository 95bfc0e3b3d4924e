// Lowers a node to several operators in one plan.
#pragma once

#include "ops/lowering.hpp"

namespace normkit::onnx {

class Steps {
 public:
  /// `call` has admitted all of the node's tensors.
  Steps(const Call& call, Plan& plan) : call_(call), plan_(plan) {}

  [[nodiscard]] bool has_float64() const { return call_.support().has_float64; }

  void add(const Arguments& arguments);

  template <class Options>
  void add(OperatorName name, const TensorView& x, const MutableTensorView& y,
           const Options& options) {
    add(Arguments(name.op).set(kX, x).set(kY, y).take(options));
  }

  void add_moments(const TensorView& x, const MutableTensorView& mean,
                   const MutableTensorView& variance, const MomentsOptions& options) {
    add(Arguments(OperatorName("moments").op)
            .set(kX, x)
            .set(kMean, mean)
            .set(kVariance, variance)
            .take(options));
  }

  /// A dense tensor that lasts until the node has run. It is row-major unless `strides` say.
  MutableTensorView temporary(DType dtype, const Dims& shape, const Dims& strides = {});

  /// to = from · factor
  void convert(const TensorView& from, const MutableTensorView& to, double factor = 1) {
    add_elementwise({{"", from}, factor}, {}, {"", to}, plan_);
  }

  /// to = old · old_share + recent · recent_share
  void average(const TensorView& old, double old_share, const TensorView& recent,
               double recent_share, const MutableTensorView& to) {
    add_elementwise({{"", old}, old_share}, Term{{"", recent}, recent_share}, {"", to}, plan_);
  }

  /// `parameter` in a type that the operators accept beside an x of `dtype`.
  TensorView as_parameter(const TensorView& parameter, DType dtype);

 private:
  const Call& call_;
  Plan& plan_;
};

}  // namespace normkit::onnx
