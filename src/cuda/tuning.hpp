// The numbers that choose a schedule and its shape, measured on an H100.
#pragma once

#include "core/portable.hpp"

namespace normkit::cuda {

struct Tuning {
  // Rows.
  Index register_threads_per_multiprocessor = 1024;  ///< More rows go through shared memory.
  Index packs_per_thread = 8;
  Index min_packs_per_thread = 6;  ///< Fewer don't pay for a thread's fixed work.
  Index cluster_packs_per_thread = 16;
  Index ragged_bytes_per_thread = 256;
  Index min_storing_team = 2;  ///< A smaller team's own stores would fill only parts of sectors.
  Index row_block = 128;       ///< Threads, where a block holds several rows.
  Index row_tile_bytes = 16384;
  Index lone_piece_bytes = 49152;  ///< Up to here one block takes a whole row.
  Index cluster_piece_bytes = 65536;
  Index split_piece_bytes = 32768;

  // Columns.
  Index column_block = 128;
  Index line_bytes = 256;  ///< The narrowest line, unless the columns are very long.
  Index column_tile_bytes = 32768;
  Index streamed_line_bytes = 512;
  Index streamed_blocks_per_multiprocessor = 6;

  // Both.
  Index max_resident_bytes = 90112;  ///< Fits every supported device, and twice on most.
  Index max_cluster = 8;

  // LRN.
  Index lrn_block = 128;
  Index unpacked_lrn_block = 256;               ///< Its ends share sectors with the next block's.
  Index lrn_threads_per_multiprocessor = 2048;  ///< Channels are cut until there are this many.
};

inline constexpr Tuning kTuning;

}  // namespace normkit::cuda
