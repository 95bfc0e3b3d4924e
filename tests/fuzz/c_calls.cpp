// A call of any function of the C interface that takes tensors.
#include <array>
#include <cmath>
#include <tuple>
#include <type_traits>

#include "descriptors.hpp"
#include "neighbours.hpp"
#include "trial.hpp"

namespace normkit::fuzz {
namespace {

using enum Role;

template <class Options>
void draw_epilogue(Trial& trial, Descriptors& draw, Options& drawn) {
  Choices& choose = trial.choose;
  constexpr int kLast = NORMKIT_ACTIVATION_GELU_TANH;
  drawn.activation = choose.mostly(choose.coin() ? static_cast<int>(choose.below(kLast + 1)) : 0);
  if (drawn.activation < 0 || drawn.activation > kLast)
    trial.expect_refusal("there is no such activation");
  drawn.negative_slope = choose.real(0.01);
  if (!std::isfinite(drawn.negative_slope)) trial.expect_refusal("the slope is not finite");
  drawn.dtype = draw.draw_dtype();
  if constexpr (requires { drawn.reserved; }) {
    drawn.reserved = choose.mostly(0);
    if (drawn.reserved != 0) trial.expect_refusal("a reserved field is set");
  }
}

template <class Options>
void draw_saved(Descriptors& draw, Options& drawn) {
  if constexpr (requires { drawn.saved_mean; }) drawn.saved_mean = draw.input(saved);
  if constexpr (requires { drawn.saved_rstd; }) drawn.saved_rstd = draw.input(saved);
  if constexpr (requires { drawn.saved_variance; }) drawn.saved_variance = draw.input(saved);
}

/// Draws each field that this kind of options has. A field means the same in all of them.
template <class Options>
const Options* draw_options(Trial& trial, Descriptors& draw, Kind kind) {
  Choices& choose = trial.choose;
  const auto either = [&] { return choose.mostly(choose.among({0, 1})); };
  Options drawn{};
  const bool has_neighbours = requires { drawn.neighbours; } && choose.coin();
  if constexpr (requires { drawn.axes; }) draw.draw_axes(drawn, has_neighbours && choose.coin());
  if constexpr (requires { drawn.eps; }) drawn.eps = trial.non_negative(1e-5);
  if constexpr (requires { drawn.p; }) drawn.p = choose.mostly(choose.among({2, 1}));
  if constexpr (requires { drawn.weight_offset; }) drawn.weight_offset = choose.real(0);
  if constexpr (requires { drawn.activation; }) draw_epilogue(trial, draw, drawn);
  if constexpr (requires { drawn.weight; }) drawn.weight = draw.optional_input(parameter);
  if constexpr (requires { drawn.dweight; }) drawn.dweight = draw.optional_output(parameter);
  if constexpr (requires { drawn.dbias; }) drawn.dbias = draw.optional_output(parameter);
  if constexpr (requires { drawn.rstd; }) drawn.rstd = draw.optional_output(statistic);
  if constexpr (requires { drawn.even_window; }) {
    drawn.axis = static_cast<std::int32_t>(trial.axis());
    drawn.even_window = either();
    drawn.alpha = trial.non_negative(1e-4);
    drawn.beta = choose.real(0.75);
    drawn.bias = trial.non_negative(1);
  } else if constexpr (requires { drawn.bias; }) {
    drawn.bias = draw.optional_input(parameter);
  }
  if constexpr (requires { drawn.variance; }) {
    if (choose.coin()) {
      drawn.mean = draw.input(statistic);
      drawn.variance = draw.input(statistic);
    }
  } else if constexpr (requires { drawn.mean; }) {
    drawn.mean = draw.optional_output(statistic);
  }
  if constexpr (requires { drawn.used_mean; }) {
    drawn.used_mean = draw.optional_output(statistic);
    drawn.used_variance = draw.optional_output(statistic);
  }
  if constexpr (requires { drawn.g_mean; }) {
    drawn.g_mean = draw.optional_input(statistic);
    drawn.gx_mean = draw.optional_input(statistic);
    drawn.g_sum = draw.optional_output(statistic);
    drawn.gx_sum = draw.optional_output(statistic);
  }
  if constexpr (requires { drawn.neighbours; }) {
    kind.has_x_scale = requires { drawn.weight_offset; } || requires {
      drawn.axes, drawn.saved_mean;
    } || requires { drawn.axes, drawn.mean; };
    kind.quantizes = !kind.is_backward && (kind.has_x_scale || requires { drawn.p; });
    if (has_neighbours) drawn.neighbours = draw_neighbours(trial, draw, kind);
  }
  if constexpr (requires { drawn.running; }) {
    if (choose.coin()) drawn.running = draw_running(trial, draw);
  }
  if constexpr (requires { drawn.saved_rstd; } || requires { drawn.saved_variance; }) {
    if (choose.coin()) draw_saved(draw, drawn);
  }
  return draw.pass(drawn);
}

/// What comes before a function's options.
enum Argument {
  kIn,
  kOut,
  kDy,
  kY,
  kOptionalIn,
  kOptionalOut,
  kStatisticIn,
  kStatisticOut,
  kCount
};
/// What a function takes its statistics over, if its options have no axes.
enum Grouping { kAxes, kGroups, kInstances, kBatch };

template <Argument kArgument>
auto draw_argument(Descriptors& draw, std::int64_t count) {
  constexpr Role kRole =
      kArgument == kStatisticIn || kArgument == kStatisticOut ? statistic : like_x;
  if constexpr (kArgument == kCount) {
    return count;
  } else if constexpr (kArgument == kDy || kArgument == kY) {
    return kArgument == kDy ? draw.input(like_y) : draw.y();
  } else if constexpr (kArgument == kOptionalIn || kArgument == kOptionalOut) {
    return kArgument == kOptionalIn ? draw.optional_input(kRole) : draw.optional_output(kRole);
  } else {
    return kArgument == kIn || kArgument == kStatisticIn ? draw.input(kRole) : draw.output(kRole);
  }
}

template <class Function, class Tuple>
void attempt(Trial& trial, Function function, const Tuple& arguments) {
  trial.attempt([&](const normkit_context& context) {
    const auto status = std::apply(function, std::tuple_cat(arguments, std::tuple(&context)));
    return Outcome{status, status == NORMKIT_OK ? "" : normkit_last_error()};
  });
}

template <class... Parameters>
auto options_of(normkit_status (*)(Parameters...))
    -> std::tuple_element_t<sizeof...(Parameters) - 2, std::tuple<Parameters...>>;

template <auto kFunction, Grouping kGrouping, Argument... kArguments>
void call(Trial& trial) {
  using Options = std::remove_cvref_t<decltype(*options_of(kFunction))>;
  Descriptors draw(trial);
  const std::int64_t count = kGrouping == kGroups ? trial.groups() : trial.window();
  if (kGrouping == kGroups) draw.use_channels({trial.length(0), count});
  if (kGrouping == kInstances) draw.use_channels({trial.length(0), trial.length(1)});
  if (kGrouping == kBatch) draw.use_channels({trial.length(1)});
  constexpr bool kIsBackward = ((kArguments == kDy) || ...);
  const Kind kind = {.is_backward = kIsBackward,
                     .adds = ((kArguments == (kIsBackward ? kOptionalIn : kOut)) || ...)};
  const std::tuple options(draw_options<Options>(trial, draw, kind));
  // Braces, because they evaluate in order.
  const std::tuple arguments{draw_argument<kArguments>(draw, count)...};
  attempt(trial, kFunction, std::tuple_cat(arguments, options));
}

void call_merge_moments(Trial& trial) {
  Descriptors draw(trial);
  const Dims counts_shape = trial.choose.coin() ? trial.shape : Dims{trial.length(0)};
  const DType counts_dtype = trial.choose.among({DType::int64, DType::int32, trial.dtype});
  const normkit_tensor* counts = draw.describe(trial.tensor(counts_shape, counts_dtype, false));
  if (!trial.may_run()) return;  // Even a query reads the counts.
  draw.use_channels(select(trial.shape, {0}, false, false));
  attempt(trial, normkit_merge_moments,
          std::tuple{draw.input(), draw.input(), counts, draw.output(statistic),
                     draw.output(statistic)});
}

constexpr std::array kCalls = {
    call<normkit_layer_norm, kAxes, kIn, kY>,
    call<normkit_rms_norm, kAxes, kIn, kY>,
    call<normkit_add_layer_norm, kAxes, kIn, kIn, kY, kOut>,
    call<normkit_add_rms_norm, kAxes, kIn, kIn, kY, kOut>,
    call<normkit_lp_normalize, kAxes, kIn, kY>,
    call<normkit_mean_variance_normalize, kAxes, kIn, kY>,
    call<normkit_normalize, kAxes, kIn, kStatisticIn, kStatisticIn, kY>,
    call<normkit_moments, kAxes, kIn, kStatisticOut, kStatisticOut>,
    call<normkit_lrn, kAxes, kIn, kCount, kY>,
    call<normkit_group_norm, kGroups, kIn, kCount, kY>,
    call<normkit_instance_norm, kInstances, kIn, kY>,
    call<normkit_batch_norm, kBatch, kIn, kY>,
    call_merge_moments,
    call<normkit_layer_norm_backward, kAxes, kDy, kIn, kOptionalOut>,
    call<normkit_rms_norm_backward, kAxes, kDy, kIn, kOptionalOut>,
    call<normkit_add_layer_norm_backward, kAxes, kDy, kOptionalIn, kIn, kOptionalOut>,
    call<normkit_add_rms_norm_backward, kAxes, kDy, kOptionalIn, kIn, kOptionalOut>,
    call<normkit_lp_normalize_backward, kAxes, kDy, kIn, kOut>,
    call<normkit_normalize_backward, kAxes, kDy, kIn, kStatisticIn, kStatisticIn, kOptionalOut>,
    call<normkit_lrn_backward, kAxes, kDy, kIn, kCount, kOut>,
    call<normkit_group_norm_backward, kGroups, kDy, kIn, kCount, kOptionalOut>,
    call<normkit_instance_norm_backward, kInstances, kDy, kIn, kOptionalOut>,
    call<normkit_batch_norm_backward, kBatch, kDy, kIn, kOptionalOut>,
};

}  // namespace

void try_c_call(Trial& trial) { trial.choose.among(kCalls)(trial); }

}  // namespace normkit::fuzz
