// How invocations share the elements of a normalization, and how they reach them.
#pragma once

#include "webgpu/planner/shape.hpp"

namespace normkit::webgpu {

enum class Phase : std::uint8_t { whole, summarize, apply, given };

struct Tiling {
  Index slots;  ///< Quads that an invocation holds at a time.
  Index workgroup;
  Index team;  ///< Invocations that share a piece of a group.
  Index piece_length;
  bool is_alone = false;  ///< A team of one, which needs no barrier.
  bool walks = false;     ///< A piece may be longer than what a team holds.
  Index rounds = 1;
};

/// For `Phase::whole`, a piece is shorter than a group if the groups have to be split.
Tiling tile_rows(const Shape& shape, Phase phase, const Capabilities& capabilities);
Tiling tile_columns(const Shape& shape, Phase phase, const Capabilities& capabilities);

/// Each is faster than the next, and asks more of the layout.
enum class RowLoad : std::uint8_t { quads, words, elements };
enum class RowStore : std::uint8_t { quads, words, elements };

/// As in shaders/row_parameters.wgsl.
enum class ParameterForm : std::uint8_t { constant, quads, wide_quads, narrow_quads, scattered };

ParameterForm form_along_rows(const Shape& shape, Role role);

/// As in shaders/columns.wgsl.
enum class ColumnForm : std::uint8_t { along_columns, in_pairs, scattered };

ColumnForm form_along_columns(const Shape& shape, Role role);

struct RowAccess {
  RowLoad loads;
  RowStore stores;
  ParameterForm weight;
  ParameterForm bias;
};

/// Unless it `may_hold` its results, a kernel stores elements.
RowAccess row_access(const Shape& shape, bool may_hold);

}  // namespace normkit::webgpu
