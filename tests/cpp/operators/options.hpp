// The options that a fused add shares with its plain operator.
#pragma once

#include "operators/neighbours.hpp"

namespace normkit::test {

inline LayerNormOptions layer_norm_options(const Views& views, const Options& given) {
  LayerNormOptions options = {.weight = views.optional("weight"),
                              .bias = views.optional("bias"),
                              .axes = given.axes,
                              .mean = views.optional("mean"),
                              .rstd = views.optional("rstd")};
  options.eps = given.get("eps", options.eps);
  return with_neighbours(options, views, given);
}

inline RmsNormOptions rms_norm_options(const Views& views, const Options& given) {
  RmsNormOptions options = {
      .weight = views.optional("weight"), .axes = given.axes, .rstd = views.optional("rstd")};
  options.eps = given.get("eps", options.eps);
  options.weight_offset = given.get("weight_offset", options.weight_offset);
  return with_neighbours(options, views, given);
}

}  // namespace normkit::test
