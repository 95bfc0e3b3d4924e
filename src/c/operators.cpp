// Each function hands its positional tensors and its options struct to the table of operators.
#include "normkit/operators.hpp"

#include <utility>

#include "c/arguments.hpp"
#include "c/quantized.hpp"
#include "normkit/normkit.h"
#include "normkit/table.hpp"

using enum normkit::Role;
using Tensor = const normkit_tensor*;

static_assert(NORMKIT_EVEN_WINDOW_TORCH == static_cast<int>(normkit::EvenWindow::torch));
static_assert(NORMKIT_ACTIVATION_GELU_TANH == static_cast<int>(normkit::Activation::gelu_tanh));

namespace {

struct NoOptions {
  std::size_t struct_size;
};

using Tensors = std::array<Tensor, kRoleCount>;

/// Takes the members of a struct that are named after an option or a role.
template <class Struct>
void take(const Struct& own, normkit::Arguments& arguments, Tensors& given) {
  arguments.take(own);
#define NORMKIT_TAKE(role, member, extent)                \
  if constexpr (requires { given[role] = own.member; }) { \
    if (own.member != nullptr) given[role] = own.member;  \
  }
  NORMKIT_ROLES(NORMKIT_TAKE)
#undef NORMKIT_TAKE
}

void take_neighbours(const normkit::c::Arguments& in, const normkit_neighbours* neighbours,
                     normkit::Arguments& arguments, Tensors& given) {
  if (neighbours == nullptr) return;
  const normkit_neighbours own = in.read("neighbours", neighbours, NORMKIT_NEIGHBOURS_INIT);
  if (own.addend != nullptr && !arguments.op.is_gradient())
    in.refuse("addend", " is given, but only a backward call has it");
  take(own, arguments, given);
}

void run(const normkit::c::Arguments& in, normkit::Arguments& arguments, Tensors& given,
         const normkit_context* context) {
  std::array<normkit::MutableTensorView, kRoleCount> views;
  const auto set = [&](normkit::Role role, const char* name) {
    arguments.set(role, views[role] = in.tensor(name, std::exchange(given[role], nullptr)));
  };
  for (const normkit::Parameter& tensor : arguments.op.tensors) {
    const bool is_replaced = tensor.role == kY && given[kValues] != nullptr;
    if (given[tensor.role] != nullptr || (tensor.is_required() && !is_replaced))
      set(tensor.role, tensor.name);
  }
  for (std::size_t role = 0; role < given.size(); ++role) {
    // NOLINTNEXTLINE(*-stringview-data-usage): the table's names end in a null character.
    if (given[role] != nullptr) set(normkit::Role(role), normkit::kRoles[role].name.data());
  }
  arguments.settings.values_dtype = normkit::c::choice_of_values(arguments);
  arguments.settings.scale_dtype = normkit::c::choice_of_scales(arguments);
  normkit::run(arguments, in.context(context));
}

/// `count` is the positional `groups` or `size`.
template <class Options>
normkit_status call(normkit::OperatorName name,
                    std::initializer_list<std::pair<normkit::Role, Tensor>> positional,
                    const Options* options, const Options& defaults, const normkit_context* context,
                    std::int64_t count = 0) {
  // NOLINTNEXTLINE(*-stringview-data-usage): the table's names end in a null character.
  return normkit::c::enter(name.op.name.data(), [&](const normkit::c::Arguments& in) {
    const Options own = in.read("options", options, defaults);
    normkit::Arguments arguments(name.op);
    Tensors given{};
    for (const auto& [role, tensor] : positional) given[role] = tensor;
    take(own, arguments, given);
    normkit::Settings& settings = arguments.settings;
    settings.groups = settings.size = count;
    if constexpr (requires { own.axes; })
      settings.axes = in.axes(own.axes, own.axis_count, settings.axes);
    if constexpr (requires { own.reserved; }) {
      if (own.reserved != 0) in.refuse("reserved", " is set, but must be 0");
    }
    if constexpr (requires { own.neighbours; })
      take_neighbours(in, own.neighbours, arguments, given);
    if constexpr (requires { own.running; }) {
      if (own.running != nullptr)
        take(in.read("running", own.running, NORMKIT_RUNNING_STATISTICS_INIT), arguments, given);
    }
    run(in, arguments, given, context);
  });
}

}  // namespace

normkit_status normkit_lp_normalize(Tensor x, Tensor out,
                                    const normkit_lp_normalize_options* options,
                                    const normkit_context* context) {
  return call("lp_normalize", {{kX, x}, {kY, out}}, options, NORMKIT_LP_NORMALIZE_OPTIONS_INIT,
              context);
}

normkit_status normkit_layer_norm(Tensor x, Tensor out, const normkit_layer_norm_options* options,
                                  const normkit_context* context) {
  return call("layer_norm", {{kX, x}, {kY, out}}, options, NORMKIT_LAYER_NORM_OPTIONS_INIT,
              context);
}

normkit_status normkit_lrn(Tensor x, int64_t size, Tensor out, const normkit_lrn_options* options,
                           const normkit_context* context) {
  return call("lrn", {{kX, x}, {kY, out}}, options, NORMKIT_LRN_OPTIONS_INIT, context, size);
}

normkit_status normkit_normalize(Tensor x, Tensor mean, Tensor variance, Tensor out,
                                 const normkit_normalize_options* options,
                                 const normkit_context* context) {
  return call("normalize", {{kX, x}, {kMean, mean}, {kVariance, variance}, {kY, out}}, options,
              NORMKIT_NORMALIZE_OPTIONS_INIT, context);
}

normkit_status normkit_moments(Tensor x, Tensor mean, Tensor variance,
                               const normkit_moments_options* options,
                               const normkit_context* context) {
  return call("moments", {{kX, x}, {kMean, mean}, {kVariance, variance}}, options,
              NORMKIT_MOMENTS_OPTIONS_INIT, context);
}

normkit_status normkit_merge_moments(Tensor means, Tensor variances, Tensor counts, Tensor mean,
                                     Tensor variance, const normkit_context* context) {
  return call<NoOptions>("merge_moments",
                         {{kX, means},
                          {kVariances, variances},
                          {kCounts, counts},
                          {kMean, mean},
                          {kVariance, variance}},
                         nullptr, {}, context);
}

normkit_status normkit_rms_norm(Tensor x, Tensor out, const normkit_rms_norm_options* options,
                                const normkit_context* context) {
  return call("rms_norm", {{kX, x}, {kY, out}}, options, NORMKIT_RMS_NORM_OPTIONS_INIT, context);
}

normkit_status normkit_add_layer_norm(Tensor x, Tensor residual, Tensor out, Tensor sum,
                                      const normkit_layer_norm_options* options,
                                      const normkit_context* context) {
  return call("add_layer_norm", {{kAddend, x}, {kResidual, residual}, {kY, out}, {kX, sum}},
              options, NORMKIT_LAYER_NORM_OPTIONS_INIT, context);
}

normkit_status normkit_add_rms_norm(Tensor x, Tensor residual, Tensor out, Tensor sum,
                                    const normkit_rms_norm_options* options,
                                    const normkit_context* context) {
  return call("add_rms_norm", {{kAddend, x}, {kResidual, residual}, {kY, out}, {kX, sum}}, options,
              NORMKIT_RMS_NORM_OPTIONS_INIT, context);
}

normkit_status normkit_group_norm(Tensor x, int64_t groups, Tensor out,
                                  const normkit_group_norm_options* options,
                                  const normkit_context* context) {
  return call("group_norm", {{kX, x}, {kY, out}}, options, NORMKIT_GROUP_NORM_OPTIONS_INIT, context,
              groups);
}

normkit_status normkit_instance_norm(Tensor x, Tensor out,
                                     const normkit_instance_norm_options* options,
                                     const normkit_context* context) {
  return call("instance_norm", {{kX, x}, {kY, out}}, options, NORMKIT_INSTANCE_NORM_OPTIONS_INIT,
              context);
}

normkit_status normkit_batch_norm(Tensor x, Tensor out, const normkit_batch_norm_options* options,
                                  const normkit_context* context) {
  return call("batch_norm", {{kX, x}, {kY, out}}, options, NORMKIT_BATCH_NORM_OPTIONS_INIT,
              context);
}

normkit_status normkit_mean_variance_normalize(
    Tensor x, Tensor out, const normkit_mean_variance_normalize_options* options,
    const normkit_context* context) {
  return call("mean_variance_normalize", {{kX, x}, {kY, out}}, options,
              NORMKIT_MEAN_VARIANCE_NORMALIZE_OPTIONS_INIT, context);
}

normkit_status normkit_lp_normalize_backward(Tensor dy, Tensor x, Tensor dx,
                                             const normkit_lp_normalize_options* options,
                                             const normkit_context* context) {
  return call("lp_normalize_backward", {{kDy, dy}, {kX, x}, {kDx, dx}}, options,
              NORMKIT_LP_NORMALIZE_OPTIONS_INIT, context);
}

normkit_status normkit_lrn_backward(Tensor dy, Tensor x, int64_t size, Tensor dx,
                                    const normkit_lrn_options* options,
                                    const normkit_context* context) {
  return call("lrn_backward", {{kDy, dy}, {kX, x}, {kDx, dx}}, options, NORMKIT_LRN_OPTIONS_INIT,
              context, size);
}

normkit_status normkit_layer_norm_backward(Tensor dy, Tensor x, Tensor dx,
                                           const normkit_layer_norm_backward_options* options,
                                           const normkit_context* context) {
  return call("layer_norm_backward", {{kDy, dy}, {kX, x}, {kDx, dx}}, options,
              NORMKIT_LAYER_NORM_BACKWARD_OPTIONS_INIT, context);
}

normkit_status normkit_rms_norm_backward(Tensor dy, Tensor x, Tensor dx,
                                         const normkit_rms_norm_backward_options* options,
                                         const normkit_context* context) {
  return call("rms_norm_backward", {{kDy, dy}, {kX, x}, {kDx, dx}}, options,
              NORMKIT_RMS_NORM_BACKWARD_OPTIONS_INIT, context);
}

normkit_status normkit_add_layer_norm_backward(Tensor dy, Tensor dsum, Tensor sum, Tensor dx,
                                               const normkit_layer_norm_backward_options* options,
                                               const normkit_context* context) {
  return call("add_layer_norm_backward", {{kDy, dy}, {kDsum, dsum}, {kX, sum}, {kDx, dx}}, options,
              NORMKIT_LAYER_NORM_BACKWARD_OPTIONS_INIT, context);
}

normkit_status normkit_add_rms_norm_backward(Tensor dy, Tensor dsum, Tensor sum, Tensor dx,
                                             const normkit_rms_norm_backward_options* options,
                                             const normkit_context* context) {
  return call("add_rms_norm_backward", {{kDy, dy}, {kDsum, dsum}, {kX, sum}, {kDx, dx}}, options,
              NORMKIT_RMS_NORM_BACKWARD_OPTIONS_INIT, context);
}

normkit_status normkit_group_norm_backward(Tensor dy, Tensor x, int64_t groups, Tensor dx,
                                           const normkit_group_norm_backward_options* options,
                                           const normkit_context* context) {
  return call("group_norm_backward", {{kDy, dy}, {kX, x}, {kDx, dx}}, options,
              NORMKIT_GROUP_NORM_BACKWARD_OPTIONS_INIT, context, groups);
}

normkit_status normkit_instance_norm_backward(Tensor dy, Tensor x, Tensor dx,
                                              const normkit_instance_norm_backward_options* options,
                                              const normkit_context* context) {
  return call("instance_norm_backward", {{kDy, dy}, {kX, x}, {kDx, dx}}, options,
              NORMKIT_INSTANCE_NORM_BACKWARD_OPTIONS_INIT, context);
}

normkit_status normkit_batch_norm_backward(Tensor dy, Tensor x, Tensor dx,
                                           const normkit_batch_norm_backward_options* options,
                                           const normkit_context* context) {
  return call("batch_norm_backward", {{kDy, dy}, {kX, x}, {kDx, dx}}, options,
              NORMKIT_BATCH_NORM_BACKWARD_OPTIONS_INIT, context);
}

normkit_status normkit_normalize_backward(Tensor dy, Tensor x, Tensor mean, Tensor variance,
                                          Tensor dx,
                                          const normkit_normalize_backward_options* options,
                                          const normkit_context* context) {
  return call("normalize_backward",
              {{kDy, dy}, {kX, x}, {kMean, mean}, {kVariance, variance}, {kDx, dx}}, options,
              NORMKIT_NORMALIZE_BACKWARD_OPTIONS_INIT, context);
}
