#include "normkit/backward.hpp"

#include "c/arguments.hpp"
#include "c/options.hpp"
#include "normkit/normkit.h"

using normkit::c::Arguments;
using normkit::c::enter;

namespace {

normkit::LayerNormBackwardOptions read_options(const Arguments& in,
                                               const normkit_layer_norm_backward_options* options) {
  const auto own = in.read("options", options, NORMKIT_LAYER_NORM_BACKWARD_OPTIONS_INIT);
  return {.weight = in.optional("weight", own.weight),
          .axes = in.axes(own.axes, own.axis_count),
          .eps = own.eps,
          .dweight = in.optional("dweight", own.dweight),
          .dbias = in.optional("dbias", own.dbias)};
}

normkit::RmsNormBackwardOptions read_options(const Arguments& in,
                                             const normkit_rms_norm_backward_options* options) {
  const auto own = in.read("options", options, NORMKIT_RMS_NORM_BACKWARD_OPTIONS_INIT);
  return {.weight = in.optional("weight", own.weight),
          .axes = in.axes(own.axes, own.axis_count),
          .eps = own.eps,
          .weight_offset = own.weight_offset,
          .dweight = in.optional("dweight", own.dweight)};
}

}  // namespace

normkit_status normkit_lp_normalize_backward(const normkit_tensor* dy, const normkit_tensor* x,
                                             const normkit_tensor* dx,
                                             const normkit_lp_normalize_options* options,
                                             const normkit_context* context) {
  return enter("lp_normalize_backward", [&](const Arguments& in) {
    normkit::lp_normalize_backward(in.tensor("dy", dy), in.tensor("x", x), in.tensor("dx", dx),
                                   read_options(in, options), in.context(context));
  });
}

normkit_status normkit_lrn_backward(const normkit_tensor* dy, const normkit_tensor* x, int64_t size,
                                    const normkit_tensor* dx, const normkit_lrn_options* options,
                                    const normkit_context* context) {
  return enter("lrn_backward", [&](const Arguments& in) {
    normkit::lrn_backward(in.tensor("dy", dy), in.tensor("x", x), size, in.tensor("dx", dx),
                          read_options(in, options), in.context(context));
  });
}

normkit_status normkit_layer_norm_backward(const normkit_tensor* dy, const normkit_tensor* x,
                                           const normkit_tensor* dx,
                                           const normkit_layer_norm_backward_options* options,
                                           const normkit_context* context) {
  return enter("layer_norm_backward", [&](const Arguments& in) {
    normkit::layer_norm_backward(in.tensor("dy", dy), in.tensor("x", x), in.optional("dx", dx),
                                 read_options(in, options), in.context(context));
  });
}

normkit_status normkit_rms_norm_backward(const normkit_tensor* dy, const normkit_tensor* x,
                                         const normkit_tensor* dx,
                                         const normkit_rms_norm_backward_options* options,
                                         const normkit_context* context) {
  return enter("rms_norm_backward", [&](const Arguments& in) {
    normkit::rms_norm_backward(in.tensor("dy", dy), in.tensor("x", x), in.optional("dx", dx),
                               read_options(in, options), in.context(context));
  });
}

normkit_status normkit_add_layer_norm_backward(const normkit_tensor* dy, const normkit_tensor* dsum,
                                               const normkit_tensor* sum, const normkit_tensor* dx,
                                               const normkit_layer_norm_backward_options* options,
                                               const normkit_context* context) {
  return enter("add_layer_norm_backward", [&](const Arguments& in) {
    normkit::add_layer_norm_backward(in.tensor("dy", dy), in.optional("dsum", dsum),
                                     in.tensor("sum", sum), in.optional("dx", dx),
                                     read_options(in, options), in.context(context));
  });
}

normkit_status normkit_add_rms_norm_backward(const normkit_tensor* dy, const normkit_tensor* dsum,
                                             const normkit_tensor* sum, const normkit_tensor* dx,
                                             const normkit_rms_norm_backward_options* options,
                                             const normkit_context* context) {
  return enter("add_rms_norm_backward", [&](const Arguments& in) {
    normkit::add_rms_norm_backward(in.tensor("dy", dy), in.optional("dsum", dsum),
                                   in.tensor("sum", sum), in.optional("dx", dx),
                                   read_options(in, options), in.context(context));
  });
}

normkit_status normkit_group_norm_backward(const normkit_tensor* dy, const normkit_tensor* x,
                                           int64_t groups, const normkit_tensor* dx,
                                           const normkit_group_norm_backward_options* options,
                                           const normkit_context* context) {
  return enter("group_norm_backward", [&](const Arguments& in) {
    const auto own = in.read("options", options, NORMKIT_GROUP_NORM_BACKWARD_OPTIONS_INIT);
    normkit::group_norm_backward(in.tensor("dy", dy), in.tensor("x", x), groups,
                                 in.optional("dx", dx),
                                 {.weight = in.optional("weight", own.weight),
                                  .bias = in.optional("bias", own.bias),
                                  .eps = own.eps,
                                  .activation = static_cast<normkit::Activation>(own.activation),
                                  .dweight = in.optional("dweight", own.dweight),
                                  .dbias = in.optional("dbias", own.dbias)},
                                 in.context(context));
  });
}

normkit_status normkit_instance_norm_backward(const normkit_tensor* dy, const normkit_tensor* x,
                                              const normkit_tensor* dx,
                                              const normkit_instance_norm_backward_options* options,
                                              const normkit_context* context) {
  return enter("instance_norm_backward", [&](const Arguments& in) {
    const auto own = in.read("options", options, NORMKIT_INSTANCE_NORM_BACKWARD_OPTIONS_INIT);
    normkit::instance_norm_backward(in.tensor("dy", dy), in.tensor("x", x), in.optional("dx", dx),
                                    {.weight = in.optional("weight", own.weight),
                                     .eps = own.eps,
                                     .dweight = in.optional("dweight", own.dweight),
                                     .dbias = in.optional("dbias", own.dbias)},
                                    in.context(context));
  });
}

normkit_status normkit_batch_norm_backward(const normkit_tensor* dy, const normkit_tensor* x,
                                           const normkit_tensor* dx,
                                           const normkit_batch_norm_backward_options* options,
                                           const normkit_context* context) {
  return enter("batch_norm_backward", [&](const Arguments& in) {
    const auto own = in.read("options", options, NORMKIT_BATCH_NORM_BACKWARD_OPTIONS_INIT);
    normkit::batch_norm_backward(in.tensor("dy", dy), in.tensor("x", x), in.optional("dx", dx),
                                 {.mean = in.optional("mean", own.mean),
                                  .variance = in.optional("variance", own.variance),
                                  .weight = in.optional("weight", own.weight),
                                  .eps = own.eps,
                                  .dweight = in.optional("dweight", own.dweight),
                                  .dbias = in.optional("dbias", own.dbias)},
                                 in.context(context));
  });
}

normkit_status normkit_normalize_backward(const normkit_tensor* dy, const normkit_tensor* x,
                                          const normkit_tensor* mean,
                                          const normkit_tensor* variance, const normkit_tensor* dx,
                                          const normkit_normalize_backward_options* options,
                                          const normkit_context* context) {
  return enter("normalize_backward", [&](const Arguments& in) {
    const auto own = in.read("options", options, NORMKIT_NORMALIZE_BACKWARD_OPTIONS_INIT);
    normkit::normalize_backward(in.tensor("dy", dy), in.tensor("x", x), in.tensor("mean", mean),
                                in.tensor("variance", variance), in.optional("dx", dx),
                                {.weight = in.optional("weight", own.weight),
                                 .axes = in.axes(own.axes, own.axis_count),
                                 .eps = own.eps,
                                 .dweight = in.optional("dweight", own.dweight),
                                 .dbias = in.optional("dbias", own.dbias),
                                 .g_sum = in.optional("g_sum", own.g_sum),
                                 .gx_sum = in.optional("gx_sum", own.gx_sum),
                                 .g_mean = in.optional("g_mean", own.g_mean),
                                 .gx_mean = in.optional("gx_mean", own.gx_mean)},
                                in.context(context));
  });
}
