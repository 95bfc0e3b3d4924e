// The numbers that choose a schedule and its shape, measured on an H100.
#pragma once

#include "core/portable.hpp"

namespace normkit::cuda {

struct Tuning {
  // Rows. All of these but the block sizes shape the sums, so they may depend on nothing but the
  // row's length and type.
  Index packs_per_thread = 4;       ///< Of 16 bytes, for a row in registers.
  Index max_register_packs = 1024;  ///< Longer rows go through shared memory.
  Index register_block = 128;       ///< Threads, where a block holds several rows.
  Index staged_packs_per_thread = 8;
  Index ragged_elements_per_thread = 32;  ///< For rows that are not whole packs.
  Index staged_block = 128;
  Index staged_tile_bytes = 16384;  ///< Where a block holds several rows.
  Index row_piece_bytes = 32768;    ///< One block's share of a long row.
  Index lone_piece_bytes = 49152;   ///< Up to here a row is not shared at all.

  // Columns.
  Index column_block = 256;
  Index line_bytes = 128;  ///< The narrowest line, unless the columns are very long.
  Index column_tile_bytes = 32768;
  Index streamed_line_bytes = 512;
  Index streamed_blocks_per_multiprocessor = 8;

  // Both.
  Index max_resident_bytes = 90112;  ///< Fits every supported device, and twice on most.
  Index max_cluster = 8;

  // LRN.
  Index lrn_block = 128;
  Index lrn_threads_per_multiprocessor = 2048;  ///< Channels are cut until there are this many.
};

inline constexpr Tuning kTuning;

}  // namespace normkit::cuda
