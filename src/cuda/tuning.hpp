// The numbers that choose a schedule and its shape, measured on an H100.
#pragma once

#include <algorithm>

#include "cuda/plans.hpp"

namespace normkit::cuda {

struct Tuning {
  // Rows in registers.
  Index max_lone_register_packs = 8;  ///< Rows this short stay there however many there are.
  Index register_threads_per_multiprocessor = 1024;
  Index register_block = 128;

  // Quick rows.
  Index max_quick_packs = 2097152;  ///< Of a call with a residual, or with rows below the next.
  Index min_packs_of_many_quick_rows = 48;
  Index max_packs_of_lone_warp = 160;  ///< A second warp would be mostly idle.
  Index max_short_quick_rows = 2048;
  Index quick_threads_per_multiprocessor = 512;

  // Rows in shared memory. A thread needs this many packs to pay for its fixed work.
  Index min_packs_per_thread = 6;
  Index min_packs_per_thread_of_block = 7;  ///< In a team of more than two warps.
  Index min_packs_per_thread_of_cluster = 12;
  Index ragged_bytes_per_thread = 256;
  Index max_ragged_team = 256;
  Index min_storing_team = 8;  ///< For rows that start within a sector.
  Index packed_block = 64;     ///< Threads, where a block holds several rows.
  Index ragged_block = 128;
  Index tile_bytes_per_thread = 128;
  Index cluster_piece_bytes = 65536;
  Index split_piece_bytes = 32768;
  Index max_resident_bytes = 90112;          ///< Fits twice on most devices.
  Index grid_pieces_per_multiprocessor = 3;  ///< Of one row, so that two rows overlap.
  Index grid_blocks_per_multiprocessor = 6;

  // Columns.
  Index column_block = 128;
  Index large_column_block = 256;
  Index large_column_tile_bytes = 49152;

  Index line_lanes = 16;  ///< The narrowest line, unless the columns are very long.
  Index column_tile_bytes = 32768;
  Index streamed_line_bytes = 512;
  Index streamed_threads_per_multiprocessor = 768;

  // Rows and columns.
  Index max_shared_bytes = 98304;  ///< A tile with its bookkeeping.

  // Asking L2 for what later blocks will read.
  Index resident_threads_per_multiprocessor = 768;
  Index lookahead_percent = 40;  ///< Of the bytes that the resident blocks hold.
  Index cluster_lookahead_bytes = 1572864;
  Index max_interleaved_lookahead_bytes = 8388608;

  // Given statistics.
  Index given_threads_per_multiprocessor = 512;
  Index given_lanes = 32;

  // Rows with neighbours.
  Index unit_block = 128;  ///< Threads, where a block holds several rows.
  Index unit_gradient_block = 256;

  // Plain norms that the kernels for neighbours do faster.
  Index min_formed_rows = 128;
  Index min_formed_row = 128;
  Index max_formed_row = 8192;
  Index max_formed_elements = 33554432;  ///< Of long rows with neither a residual nor an offset.
  Index min_tiled_length = 256;
  Index max_tiled_columns = 8192;
  Index max_tiled_run_bytes = 65536;  ///< Of a group that is one stretch of memory.

  // Copies between two orders of memory.
  Index min_turned_side = 16;
  Index min_turned_elements = 32768;

  // LRN.
  Index lrn_block = 128;
  Index unpacked_lrn_block = 256;               ///< Its ends share sectors with the next block's.
  Index lrn_threads_per_multiprocessor = 8192;  ///< Channels are cut until there are this many.
};

inline constexpr Tuning kTuning;

constexpr Index max_resident_bytes(const DeviceProperties& device) {
  return std::min(kTuning.max_resident_bytes, shared_limit(device) - 4096);
}
constexpr Index max_shared_bytes(const DeviceProperties& device) {
  return std::min(kTuning.max_shared_bytes, shared_limit(device));
}

}  // namespace normkit::cuda
