// Whether the processor and the system have all that Highway enables for its target of each name.
#pragma once

namespace normkit {

bool has_avx2();
bool has_avx512();

}  // namespace normkit
