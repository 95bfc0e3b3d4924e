// Calls that are made later, by a compiler: what they would be, and handing them over.
#pragma once

#include "signature.hpp"

namespace normkit::python {

/// A `Route` for a call whose stream is an `Explainer`. It checks the call, and returns its options
/// as they were read, and the shape and dtype of each result, both by name.
nb::object describe_call(const Operator& op, Values& values);

/// An adapter's error may have the attribute `stage`, a function that takes over the whole call.
/// This returns what that does, or an invalid object for any other error.
nb::object stage_call(const Operator& op, const Values& values, const nb::python_error& error);

}  // namespace normkit::python
