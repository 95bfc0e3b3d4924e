#pragma once

#include "backward/stages.hpp"

namespace normkit::cpu {

/// Returns false if it is not for these rows.
bool run_backward_rows(const backward::Gradients& problem, const Job& job);

Index sweep_piece_length(const backward::Sweep& sweep);
void run_step(const backward::Sweep& sweep, const Context& context);
void run_step(const backward::Finish& finish, const Context& context);
void run_step(const backward::Mend& mend, const Context& context);

}  // namespace normkit::cpu
