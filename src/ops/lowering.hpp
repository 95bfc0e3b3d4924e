// Checks an operator's arguments, and adds its steps to a plan.
#pragma once

#include "ops/call.hpp"

namespace normkit {

/// `call` has admitted the operator's first tensor.
void lower(Call& call, const Arguments& arguments, Plan& plan);

/// Whether any of `Operator::extras` is given.
bool has_extras(const Arguments& arguments);

void lower_normalization(Call& call, const Arguments& arguments, Plan& plan);
void lower_gradients(Call& call, const Arguments& arguments, Plan& plan);
void lower_lrn(Call& call, const Arguments& arguments, Plan& plan);
void lower_merge(Call& call, const Arguments& given, Plan& plan);

/// Adds the steps of a problem that has elements.
void add_plain(const Backend& backend, const Problem& problem, Plan& plan);

/// An activation with the call's slope, and an offset, which is refused under `name` if too large.
Epilogue epilogue_of(const Call& call, const Arguments& arguments, Activation activation,
                     const char* name, double offset);

struct Term {
  Argument tensor;
  double factor = 1;
};

/// out = a + b, each times its factor, computed in float64 and rounded to out's type. The tensors
/// have been admitted. They have one shape, any float types and any strides, and `out` may be
/// exactly `a` or `b`.
void add_elementwise(const Term& a, const std::optional<Term>& b, const Argument& out, Plan& plan);

/// The wasm build has no use for gradients, and browsers would download them.
#ifdef __EMSCRIPTEN__
inline constexpr bool kLowersGradients = false;
#else
inline constexpr bool kLowersGradients = true;
#endif

}  // namespace normkit
