// Checks the arguments of each backward operator, and hands its problem to a back end.
#include "normkit/backward.hpp"

#include <algorithm>

#include "backward/problem.hpp"
#include "core/dispatch.hpp"
#include "core/grouping.hpp"
#include "core/lrn.hpp"

namespace normkit {
namespace {

using backward::Role;
using Channels = Grouping::Channels;

const backward::Backend& backward_backend_for(const Call& call) {
  if (call.device().kind == DeviceKind::webgpu) {
    fail(ErrorCode::unavailable, call.operation(), "x is on ", call.device(),
         ", but gradients need cpu or a cuda device");
  }
  (void)backend_for(call.operation(), call.device());  // Refuses one that this build lacks.
#ifdef NORMKIT_HAS_CUDA
  if (call.device().kind == DeviceKind::cuda) return backward::cuda_backend();
#endif
  return backward::cpu_backend();
}

static_assert(Role::count <= Call::kMaxTensors);

class Backward : public Grouping {
 public:
  template <class Over>
  Backward(std::string_view operation, const Argument& input, const Over& over,
           const TensorView& dy)
      : Grouping(operation, input, over), table_(*input.shape, reduced_axes()) {
    bind(Role::x, x(), all_axes());
    set_like_x(Role::dy, {"dy", dy});
  }

  Extras& extras() { return problem_.extras; }
  void take_infinite_variance_as_overflow() { infinite_variance_gives_nan_ = true; }

  void set_like_x(int role, const Argument& argument) {
    call().admit_like(argument, x(), false);
    bind(role, argument, all_axes());
  }

  template <class View>
  void set_parameter(int role, const char* name, const std::optional<View>& tensor) {
    if (tensor) bind(role, {name, *tensor}, admit_parameter({name, *tensor}));
  }

  template <class View>
  void set_statistic(int role, const char* name, const std::optional<View>& tensor) {
    if (tensor) set_statistic(role, {name, *tensor});
  }
  void set_statistic(int role, const Argument& statistic) {
    bind(role, statistic, admit_statistic(statistic));
  }

  template <class Options>
  void run(const OptionalOutput& dx, const Options& options, Statistic statistic, Divisor divisor,
           const Context& context) {
    if constexpr (requires { options.weight; }) {
      set_parameter(Role::weight, "weight", options.weight);
      set_parameter(Role::dweight, "dweight", options.dweight);
      if (options.weight && options.dweight)
        call().require_same_shape({"dweight", *options.dweight}, {"weight", *options.weight});
    }
    if constexpr (requires { options.dbias; }) set_parameter(Role::dbias, "dbias", options.dbias);
    if (dx) set_like_x(Role::dx, {"dx", *dx});
    call().require_non_negative("eps", options.eps);
    problem_.rule =
        (x().dtype == DType::float64 ? Rule::make<double> : Rule::make<float>)(statistic, divisor,
                                                                               options.eps, false);
    if (size_of(x().dtype) == 2) problem_.rule.max_cancelled_uncentred = kMaxCancelledOf16Bits;
    problem_.rule.infinite_variance_gives_nan = infinite_variance_gives_nan_;
    split_channels(table_, Role::mean);
    problem_.arrange(table_);
    const bool has_work = std::ranges::any_of(
        std::array{Role::dx, Role::dweight, Role::dbias, Role::g_sum, Role::gx_sum},
        [&](int role) { return problem_.has(role); });
    dispatch_to(backward_backend_for(call()), call(), problem_, has_work, context);
  }

 private:
  void bind(int role, const Argument& argument, std::uint32_t mask) {
    problem_.operands[role].dtype = argument.dtype;
    if (std::ranges::find(*argument.shape, 0) != argument.shape->end()) return;
    problem_.operands[role] = argument.operand();
    lay_along(table_, role, argument, mask);
  }

  AxisTable<Role::count> table_;
  backward::Gradients problem_;
  bool infinite_variance_gives_nan_ = false;
};

void run_rms(Backward& op, const OptionalOutput& dx, const RmsNormBackwardOptions& options,
             const Context& context) {
  const Extras extras = op.offset_extras(options.weight_offset);
  if (options.weight) op.extras() = extras;
  op.run(dx, options, Statistic::l2_norm, Divisor::eps_under_root, context);
}

template <class Options>
void run_centred(Backward& op, const OptionalOutput& dx, const Options& options,
                 const Context& context) {
  op.run(dx, options, Statistic::moments, Divisor::eps_under_root, context);
}

}  // namespace

void lp_normalize_backward(const TensorView& dy, const TensorView& x, const MutableTensorView& dx,
                           const LpNormalizeOptions& options, const Context& context) {
  Backward op("lp_normalize_backward", {"x", x}, options.axes, dy);
  op.run(dx, options, op.norm_of_order(options.p), Divisor::norm, context);
}

void layer_norm_backward(const TensorView& dy, const TensorView& x, const OptionalOutput& dx,
                         const LayerNormBackwardOptions& options, const Context& context) {
  Backward op("layer_norm_backward", {"x", x}, options.axes, dy);
  run_centred(op, dx, options, context);
}

void rms_norm_backward(const TensorView& dy, const TensorView& x, const OptionalOutput& dx,
                       const RmsNormBackwardOptions& options, const Context& context) {
  Backward op("rms_norm_backward", {"x", x}, options.axes, dy);
  run_rms(op, dx, options, context);
}

void add_layer_norm_backward(const TensorView& dy, const std::optional<TensorView>& dsum,
                             const TensorView& sum, const OptionalOutput& dx,
                             const LayerNormBackwardOptions& options, const Context& context) {
  Backward op("add_layer_norm_backward", {"sum", sum}, options.axes, dy);
  if (dsum) op.set_like_x(Role::dsum, {"dsum", *dsum});
  run_centred(op, dx, options, context);
}

void add_rms_norm_backward(const TensorView& dy, const std::optional<TensorView>& dsum,
                           const TensorView& sum, const OptionalOutput& dx,
                           const RmsNormBackwardOptions& options, const Context& context) {
  Backward op("add_rms_norm_backward", {"sum", sum}, options.axes, dy);
  if (dsum) op.set_like_x(Role::dsum, {"dsum", *dsum});
  run_rms(op, dx, options, context);
}

void group_norm_backward(const TensorView& dy, const TensorView& x, std::int64_t groups,
                         const OptionalOutput& dx, const GroupNormBackwardOptions& options,
                         const Context& context) {
  Backward op("group_norm_backward", {"x", x}, Channels::of_each_sample, dy);
  op.set_channel_groups(groups);
  op.extras() = op.activation_extras(options.activation);
  op.set_parameter(Role::bias, "bias", options.bias);
  run_centred(op, dx, options, context);
}

void instance_norm_backward(const TensorView& dy, const TensorView& x, const OptionalOutput& dx,
                            const InstanceNormBackwardOptions& options, const Context& context) {
  Backward op("instance_norm_backward", {"x", x}, Channels::of_each_sample, dy);
  run_centred(op, dx, options, context);
}

void batch_norm_backward(const TensorView& dy, const TensorView& x, const OptionalOutput& dx,
                         const BatchNormBackwardOptions& options, const Context& context) {
  Backward op("batch_norm_backward", {"x", x}, Channels::of_the_batch, dy);
  op.require_both_or_neither(options.mean.has_value(), options.variance.has_value());
  op.set_statistic(Role::mean, "mean", options.mean);
  op.set_statistic(Role::variance, "variance", options.variance);
  op.run(dx, options, options.mean ? Statistic::given : Statistic::moments, Divisor::eps_under_root,
         context);
}

void normalize_backward(const TensorView& dy, const TensorView& x, const TensorView& mean,
                        const TensorView& variance, const OptionalOutput& dx,
                        const NormalizeBackwardOptions& options, const Context& context) {
  Backward op("normalize_backward", {"x", x}, options.axes, dy);
  op.set_statistic(Role::mean, {"mean", mean});
  op.set_statistic(Role::variance, {"variance", variance});
  op.set_statistic(Role::g_mean, "g_mean", options.g_mean);
  op.set_statistic(Role::gx_mean, "gx_mean", options.gx_mean);
  op.set_statistic(Role::g_sum, "g_sum", options.g_sum);
  op.set_statistic(Role::gx_sum, "gx_sum", options.gx_sum);
  op.take_infinite_variance_as_overflow();
  op.run(dx, options, Statistic::given, Divisor::eps_under_root, context);
}

void lrn_backward(const TensorView& dy, const TensorView& x, std::int64_t size,
                  const MutableTensorView& dx, const LrnOptions& options, const Context& context) {
  const std::array<Argument, 3> tensors = {{{"x", x}, {"dy", dy}, {"dx", dx}}};
  Call call("lrn_backward", tensors[Role::x]);
  backward::LrnGradients problem;
  AxisTable<3> table(x.shape, set_lrn_window(call, x.shape, size, options, problem));
  for (int role = 0; role < 3; ++role) {
    if (role != Role::x) call.admit_like(tensors[role], tensors[Role::x], false);
    problem.operands[role] = tensors[role].operand();
    for (int axis = 0; axis < table.rank; ++axis)
      table.axes[axis].stride[role] = tensors[role].stride(axis);
  }
  problem.arrange(table);
  dispatch_to(backward_backend_for(call), call, problem, problem.groups > 0 && problem.length > 0,
              context);
}

}  // namespace normkit
