// The CPU's schedules: which tiles go to which kernel, on which threads.
#pragma once

#include "core/backend.hpp"

namespace normkit::cpu {

void run_normalization(const Problem& problem, const Job& job);
void run_lrn(const LrnProblem& problem, const Job& job);

}  // namespace normkit::cpu
