#include "normkit/operators.hpp"

#include "c/arguments.hpp"
#include "c/options.hpp"
#include "normkit/normkit.h"

using normkit::c::Arguments;
using normkit::c::enter;

static_assert(NORMKIT_EVEN_WINDOW_ONNX == static_cast<int>(normkit::EvenWindow::onnx) &&
              NORMKIT_EVEN_WINDOW_TORCH == static_cast<int>(normkit::EvenWindow::torch));
static_assert(NORMKIT_ACTIVATION_NONE == static_cast<int>(normkit::Activation::none) &&
              NORMKIT_ACTIVATION_SILU == static_cast<int>(normkit::Activation::silu));

namespace {

normkit::LayerNormOptions read_options(const Arguments& in,
                                       const normkit_layer_norm_options* options) {
  const auto own = in.read("options", options, NORMKIT_LAYER_NORM_OPTIONS_INIT);
  return {.weight = in.optional("weight", own.weight),
          .bias = in.optional("bias", own.bias),
          .axes = in.axes(own.axes, own.axis_count),
          .eps = own.eps,
          .mean = in.optional("mean", own.mean),
          .rstd = in.optional("rstd", own.rstd)};
}

normkit::RmsNormOptions read_options(const Arguments& in, const normkit_rms_norm_options* options) {
  const auto own = in.read("options", options, NORMKIT_RMS_NORM_OPTIONS_INIT);
  return {.weight = in.optional("weight", own.weight),
          .axes = in.axes(own.axes, own.axis_count),
          .eps = own.eps,
          .weight_offset = own.weight_offset,
          .rstd = in.optional("rstd", own.rstd)};
}

}  // namespace

normkit_status normkit_lp_normalize(const normkit_tensor* x, const normkit_tensor* out,
                                    const normkit_lp_normalize_options* options,
                                    const normkit_context* context) {
  return enter("lp_normalize", [&](const Arguments& in) {
    normkit::lp_normalize(in.tensor("x", x), in.tensor("out", out), read_options(in, options),
                          in.context(context));
  });
}

normkit_status normkit_layer_norm(const normkit_tensor* x, const normkit_tensor* out,
                                  const normkit_layer_norm_options* options,
                                  const normkit_context* context) {
  return enter("layer_norm", [&](const Arguments& in) {
    normkit::layer_norm(in.tensor("x", x), in.tensor("out", out), read_options(in, options),
                        in.context(context));
  });
}

normkit_status normkit_lrn(const normkit_tensor* x, int64_t size, const normkit_tensor* out,
                           const normkit_lrn_options* options, const normkit_context* context) {
  return enter("lrn", [&](const Arguments& in) {
    normkit::lrn(in.tensor("x", x), size, in.tensor("out", out), read_options(in, options),
                 in.context(context));
  });
}

normkit_status normkit_normalize(const normkit_tensor* x, const normkit_tensor* mean,
                                 const normkit_tensor* variance, const normkit_tensor* out,
                                 const normkit_normalize_options* options,
                                 const normkit_context* context) {
  return enter("normalize", [&](const Arguments& in) {
    const auto own = in.read("options", options, NORMKIT_NORMALIZE_OPTIONS_INIT);
    normkit::normalize(in.tensor("x", x), in.tensor("mean", mean), in.tensor("variance", variance),
                       in.tensor("out", out),
                       {.weight = in.optional("weight", own.weight),
                        .bias = in.optional("bias", own.bias),
                        .axes = in.axes(own.axes, own.axis_count),
                        .eps = own.eps,
                        .rstd = in.optional("rstd", own.rstd)},
                       in.context(context));
  });
}

normkit_status normkit_moments(const normkit_tensor* x, const normkit_tensor* mean,
                               const normkit_tensor* variance,
                               const normkit_moments_options* options,
                               const normkit_context* context) {
  return enter("moments", [&](const Arguments& in) {
    const auto own = in.read("options", options, NORMKIT_MOMENTS_OPTIONS_INIT);
    normkit::moments(in.tensor("x", x), in.tensor("mean", mean), in.tensor("variance", variance),
                     {.axes = in.axes(own.axes, own.axis_count)}, in.context(context));
  });
}

normkit_status normkit_merge_moments(const normkit_tensor* means, const normkit_tensor* variances,
                                     const normkit_tensor* counts, const normkit_tensor* mean,
                                     const normkit_tensor* variance,
                                     const normkit_context* context) {
  return enter("merge_moments", [&](const Arguments& in) {
    normkit::merge_moments(in.tensor("means", means), in.tensor("variances", variances),
                           in.tensor("counts", counts), in.tensor("mean", mean),
                           in.tensor("variance", variance), in.context(context));
  });
}

normkit_status normkit_rms_norm(const normkit_tensor* x, const normkit_tensor* out,
                                const normkit_rms_norm_options* options,
                                const normkit_context* context) {
  return enter("rms_norm", [&](const Arguments& in) {
    normkit::rms_norm(in.tensor("x", x), in.tensor("out", out), read_options(in, options),
                      in.context(context));
  });
}

normkit_status normkit_add_layer_norm(const normkit_tensor* x, const normkit_tensor* residual,
                                      const normkit_tensor* out, const normkit_tensor* sum,
                                      const normkit_layer_norm_options* options,
                                      const normkit_context* context) {
  return enter("add_layer_norm", [&](const Arguments& in) {
    normkit::add_layer_norm(in.tensor("x", x), in.tensor("residual", residual),
                            in.tensor("out", out), in.tensor("sum", sum), read_options(in, options),
                            in.context(context));
  });
}

normkit_status normkit_add_rms_norm(const normkit_tensor* x, const normkit_tensor* residual,
                                    const normkit_tensor* out, const normkit_tensor* sum,
                                    const normkit_rms_norm_options* options,
                                    const normkit_context* context) {
  return enter("add_rms_norm", [&](const Arguments& in) {
    normkit::add_rms_norm(in.tensor("x", x), in.tensor("residual", residual), in.tensor("out", out),
                          in.tensor("sum", sum), read_options(in, options), in.context(context));
  });
}

normkit_status normkit_group_norm(const normkit_tensor* x, int64_t groups,
                                  const normkit_tensor* out,
                                  const normkit_group_norm_options* options,
                                  const normkit_context* context) {
  return enter("group_norm", [&](const Arguments& in) {
    const auto own = in.read("options", options, NORMKIT_GROUP_NORM_OPTIONS_INIT);
    normkit::group_norm(in.tensor("x", x), groups, in.tensor("out", out),
                        {.weight = in.optional("weight", own.weight),
                         .bias = in.optional("bias", own.bias),
                         .eps = own.eps,
                         .activation = static_cast<normkit::Activation>(own.activation),
                         .mean = in.optional("mean", own.mean),
                         .rstd = in.optional("rstd", own.rstd)},
                        in.context(context));
  });
}

normkit_status normkit_instance_norm(const normkit_tensor* x, const normkit_tensor* out,
                                     const normkit_instance_norm_options* options,
                                     const normkit_context* context) {
  return enter("instance_norm", [&](const Arguments& in) {
    const auto own = in.read("options", options, NORMKIT_INSTANCE_NORM_OPTIONS_INIT);
    normkit::instance_norm(in.tensor("x", x), in.tensor("out", out),
                           {.weight = in.optional("weight", own.weight),
                            .bias = in.optional("bias", own.bias),
                            .eps = own.eps,
                            .mean = in.optional("mean", own.mean),
                            .rstd = in.optional("rstd", own.rstd)},
                           in.context(context));
  });
}

normkit_status normkit_batch_norm(const normkit_tensor* x, const normkit_tensor* out,
                                  const normkit_batch_norm_options* options,
                                  const normkit_context* context) {
  return enter("batch_norm", [&](const Arguments& in) {
    const auto own = in.read("options", options, NORMKIT_BATCH_NORM_OPTIONS_INIT);
    normkit::batch_norm(in.tensor("x", x), in.tensor("out", out),
                        {.mean = in.optional("mean", own.mean),
                         .variance = in.optional("variance", own.variance),
                         .weight = in.optional("weight", own.weight),
                         .bias = in.optional("bias", own.bias),
                         .eps = own.eps,
                         .used_mean = in.optional("used_mean", own.used_mean),
                         .used_variance = in.optional("used_variance", own.used_variance)},
                        in.context(context));
  });
}

normkit_status normkit_mean_variance_normalize(
    const normkit_tensor* x, const normkit_tensor* out,
    const normkit_mean_variance_normalize_options* options, const normkit_context* context) {
  return enter("mean_variance_normalize", [&](const Arguments& in) {
    const auto own = in.read("options", options, NORMKIT_MEAN_VARIANCE_NORMALIZE_OPTIONS_INIT);
    const normkit::Dims axes =
        in.axes(own.axes, own.axis_count, normkit::MeanVarianceNormalizeOptions().axes);
    normkit::mean_variance_normalize(in.tensor("x", x), in.tensor("out", out), {.axes = axes},
                                     in.context(context));
  });
}
