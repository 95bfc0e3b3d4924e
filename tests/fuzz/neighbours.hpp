// The C interface's structs for a norm's neighbours and running statistics.
#pragma once

#include "descriptors.hpp"

namespace normkit::fuzz {

/// Which neighbours a function has. The others are drawn only rarely.
struct Kind {
  bool is_backward = false;
  bool adds = false;
  bool has_x_scale = false;
  bool quantizes = false;
};

const normkit_neighbours* draw_neighbours(Trial& trial, Descriptors& draw, const Kind& kind);
const normkit_running_statistics* draw_running(Trial& trial, Descriptors& draw);

}  // namespace normkit::fuzz
