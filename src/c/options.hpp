// The options that an operator shares with its gradient.
#pragma once

#include "c/arguments.hpp"
#include "normkit/operators.hpp"

namespace normkit::c {

inline LpNormalizeOptions read_options(const Arguments& in,
                                       const normkit_lp_normalize_options* options) {
  const auto own = in.read("options", options, NORMKIT_LP_NORMALIZE_OPTIONS_INIT);
  return {.p = own.p, .axes = in.axes(own.axes, own.axis_count), .eps = own.eps};
}

inline LrnOptions read_options(const Arguments& in, const normkit_lrn_options* options) {
  const auto own = in.read("options", options, NORMKIT_LRN_OPTIONS_INIT);
  return {.alpha = own.alpha,
          .beta = own.beta,
          .bias = own.bias,
          .axis = own.axis,
          .even_window = static_cast<EvenWindow>(own.even_window)};
}

}  // namespace normkit::c
