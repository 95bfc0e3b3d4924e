#include "normkit/operators.hpp"

#include "c/arguments.hpp"
#include "normkit/normkit.h"

using normkit::c::Arguments;
using normkit::c::enter;

static_assert(NORMKIT_EVEN_WINDOW_ONNX == static_cast<int>(normkit::EvenWindow::onnx) &&
              NORMKIT_EVEN_WINDOW_TORCH == static_cast<int>(normkit::EvenWindow::torch));

normkit_status normkit_lp_normalize(const normkit_tensor* x, const normkit_tensor* out,
                                    const normkit_lp_normalize_options* options,
                                    const normkit_context* context) {
  return enter("lp_normalize", [&](const Arguments& in) {
    const auto own = in.read("options", options, NORMKIT_LP_NORMALIZE_OPTIONS_INIT);
    normkit::lp_normalize(in.tensor("x", x), in.tensor("out", out),
                          {.p = own.p, .axes = in.axes(own.axes, own.axis_count), .eps = own.eps},
                          in.context(context));
  });
}

normkit_status normkit_layer_norm(const normkit_tensor* x, const normkit_tensor* out,
                                  const normkit_layer_norm_options* options,
                                  const normkit_context* context) {
  return enter("layer_norm", [&](const Arguments& in) {
    const auto own = in.read("options", options, NORMKIT_LAYER_NORM_OPTIONS_INIT);
    normkit::layer_norm(in.tensor("x", x), in.tensor("out", out),
                        {.weight = in.optional("weight", own.weight),
                         .bias = in.optional("bias", own.bias),
                         .axes = in.axes(own.axes, own.axis_count),
                         .eps = own.eps,
                         .mean = in.optional("mean", own.mean),
                         .rstd = in.optional("rstd", own.rstd)},
                        in.context(context));
  });
}

normkit_status normkit_lrn(const normkit_tensor* x, int64_t size, const normkit_tensor* out,
                           const normkit_lrn_options* options, const normkit_context* context) {
  return enter("lrn", [&](const Arguments& in) {
    const auto own = in.read("options", options, NORMKIT_LRN_OPTIONS_INIT);
    normkit::lrn(in.tensor("x", x), size, in.tensor("out", out),
                 {.alpha = own.alpha,
                  .beta = own.beta,
                  .bias = own.bias,
                  .axis = own.axis,
                  .even_window = static_cast<normkit::EvenWindow>(own.even_window)},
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
