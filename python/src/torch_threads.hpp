// Borrows PyTorch's threads: a second pool would fight them for the cores.
#pragma once

#include "argument.hpp"

namespace normkit::python {

/// Stands in for a stream, to run a call where PyTorch would: on its stream or on its threads.
nb::handle as_pytorch();

/// The calling thread's `torch.get_num_threads()` OpenMP threads. If PyTorch has no OpenMP, it is
/// normkit's own pool, unless that number is 1.
ParallelFor torch_threads();

}  // namespace normkit::python
