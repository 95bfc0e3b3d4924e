#include "neighbours.hpp"

#include <cmath>

namespace normkit::fuzz {
namespace {

class Drawing {
 public:
  Drawing(Trial& trial, Descriptors& draw, const Kind& kind)
      : trial_(trial), choose_(trial.choose), draw_(draw), kind_(kind) {}

  normkit_neighbours all() {
    if (wants(kind_.has_x_scale))
      operand(own_.x_scale, own_.x_scale_offset, own_.x_scale_activation, own_.dx_scale);
    if (wants(true)) operand(own_.scale, own_.scale_offset, own_.scale_activation, own_.dscale);
    if (wants(true)) operand(own_.shift, own_.shift_offset, own_.shift_activation, own_.dshift);
    if (wants(kind_.has_x_scale && !kind_.adds)) rope();
    if (wants(kind_.quantizes)) quantize();
    const bool has_addend = kind_.adds && kind_.is_backward;
    if (wants(has_addend)) own_.dresidual = draw_.output();
    if (wants(has_addend) || (has_addend && own_.dx_scale != nullptr)) own_.addend = draw_.input();
    return own_;
  }

 private:
  bool wants(bool is_valid) {
    if (is_valid) return choose_.coin();
    if (!choose_.rarely()) return false;
    trial_.expect_refusal("the operator has no such neighbour");
    return true;
  }

  void operand(const normkit_tensor*& array, double& offset, normkit_activation& activation,
               const normkit_tensor*& gradient) {
    const Dims shape = draw_.broadcast_shape(trial_.shape);
    array = draw_.tensor(shape, choose_.among({trial_.dtype, DType::float32}), false);
    offset = choose_.real(0);
    if (!std::isfinite(offset)) trial_.expect_refusal("an offset is not finite");
    activation = choose_.mostly(static_cast<int>(choose_.below(NORMKIT_ACTIVATION_GELU_TANH + 1)));
    if (activation < 0 || activation > NORMKIT_ACTIVATION_GELU_TANH)
      trial_.expect_refusal("an operand has no such activation");
    if (wants(kind_.is_backward)) gradient = draw_.tensor(shape, trial_.float_type(), true);
  }

  void rope() {
    Dims shape = draw_.broadcast_shape(rows_);
    if (choose_.coin()) {
      own_.positions = draw_.tensor(shape, choose_.among({DType::int32, DType::int64}), false);
      shape = {choose_.mostly(choose_.among<std::int64_t>({3, 1, 0}))};
    }
    shape.push_back(choose_.mostly(width_ / choose_.among({2, 4})));
    own_.cos = draw_.tensor(shape, trial_.float_type(), false);
    own_.sin = draw_.tensor(shape, trial_.float_type(), false);
    own_.interleaved = choose_.mostly(choose_.among({0, 1}));
  }

  void quantize() {
    const DType dtype = choose_.among({DType::float8_e4m3fn, DType::float8_e5m2, DType::int8});
    own_.values = draw_.tensor(trial_.shape, dtype, true);
    own_.min_amax = trial_.non_negative(1e-10);
    if (choose_.coin()) draw_.leave_out_y();
    if (choose_.coin()) {
      own_.given_scale = draw_.tensor({}, DType::float32, false);
      return;
    }
    const auto block = choose_.among<std::int64_t>({0, 32, 64, 128});
    own_.block = choose_.mostly(block);
    Dims shape = rows_;
    shape.push_back(block == 0 ? 1 : (width_ / block) + (width_ % block > 0 ? 1 : 0));
    own_.scales = draw_.tensor(shape, choose_.among({DType::float32, DType::float8_e8m0fnu}), true);
  }

  Trial& trial_;
  Choices& choose_;
  Descriptors& draw_;
  Kind kind_;
  Dims rows_ = select(trial_.shape, {-1}, false, false);
  std::int64_t width_ = trial_.length(rows_.size());
  normkit_neighbours own_ = NORMKIT_NEIGHBOURS_INIT;
};

}  // namespace

const normkit_neighbours* draw_neighbours(Trial& trial, Descriptors& draw, const Kind& kind) {
  return draw.pass(Drawing(trial, draw, kind).all());
}

const normkit_running_statistics* draw_running(Trial& trial, Descriptors& draw) {
  normkit_running_statistics own = NORMKIT_RUNNING_STATISTICS_INIT;
  own.running_mean = draw.tensor({trial.length(1)}, trial.float_type(), true);
  own.running_variance = draw.tensor({trial.length(1)}, trial.float_type(), true);
  own.momentum = trial.choose.real(own.momentum);
  if (!std::isfinite(own.momentum)) trial.expect_refusal("the momentum is not finite");
  return draw.pass(own);
}

}  // namespace normkit::fuzz
