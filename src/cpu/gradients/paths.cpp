#include "cpu/gradients/paths.hpp"

#include <algorithm>
#include <cstdlib>
#include <type_traits>

#include "core/intrinsics.hpp"

namespace normkit::cpu {
namespace {

Path find_path(const Grid& grid, const Side& side, Track track, Arena& arena) {
  const Index step = grid.first_step(side, track);
  if (grid.has_step(side, track, step)) return {step};
  return {0, arena.take<Index>(side.count), false};
}

Index pitch_for(const Grid& grid, DType dtype) {
  const Index bytes = grid.columns.count * static_cast<Index>(size_of(dtype));
  // An odd number of cache lines keeps a column's elements in different cache sets.
  return bytes < 4 * kCacheLine ? bytes : round_up(bytes, kCacheLine) | kCacheLine;
}

/// Calls `copy(in_tensor, in_buffer)` for each element, in the order that suits the tensor.
template <class Own, class Staged, class Copy>
void pair_up(const Paths::Tensor& tensor, Index offset, const Place& place, std::byte* buffer,
             const Copy& copy) {
  std::byte* const data = static_cast<std::byte*>(tensor.operand.data) + offset;
  const auto own = [](std::byte* address) -> Own& { return *reinterpret_cast<Own*>(address); };
  const Path columns = tensor.columns;
  const Index* const lines = tensor.lines;
  const Index pitch = tensor.staged_pitch / Index{sizeof(Staged)};
  auto* const staged = reinterpret_cast<Staged*>(buffer);
  const Index width = place.width;
  const Index count = place.lines;
  if (count >= 4 && width > 1 && lines[1] != 0 && std::abs(lines[1]) < std::abs(columns[1])) {
    constexpr Index kAhead = 16;
    for (Index i = 0; i < width; ++i) {
      prefetch_line(data + columns[std::min(i + kAhead, width - 1)] + lines[count - 1]);
      std::byte* const column = data + columns[i];
#pragma GCC unroll 4
      for (Index j = 0; j < count; ++j) copy(own(column + lines[j]), staged[(j * pitch) + i]);
    }
    return;
  }
  for (Index j = 0; j < count; ++j) {
    std::byte* const from = data + lines[j];
    Staged* const line = staged + (j * pitch);
    if (columns.has_step(sizeof(Own))) {
      for (Index i = 0; i < width; ++i) copy(reinterpret_cast<Own*>(from)[i], line[i]);
    } else {
      for (Index i = 0; i < width; ++i) copy(own(from + columns[i]), line[i]);
    }
  }
}

}  // namespace

Paths::Paths(const Gradients& problem, const Grid& grid, Arena& arena)
    : of_parameters(grid.columns.has_parameters ? grid.columns : grid.lines),
      of_groups(grid.columns.has_groups ? grid.columns : grid.lines) {
  const DType compute_type = problem.dtype() == DType::float64 ? DType::float64 : DType::float32;
  for (int track = 0; track < kTensorTracks; ++track) {
    Tensor& tensor = tensors[track];
    tensor.operand = problem.operands[kRoleOfTrack[track]];
    if (tensor.operand.data == nullptr) continue;
    tensor.columns = find_path(grid, grid.columns, Track(track), arena);
    tensor.lines = arena.take<Index>(grid.lines.count);
    tensor.staged_dtype = tensor.operand.dtype == problem.dtype() ? problem.dtype() : compute_type;
    const auto size = static_cast<Index>(size_of(tensor.staged_dtype));
    if (tensor.staged_dtype == tensor.operand.dtype &&
        (tensor.columns.has_step(size) || grid.columns.count == 1))
      continue;
    tensor.staged_pitch = pitch_for(grid, tensor.staged_dtype);
    tensor.staged_lines = arena.take<Index>(grid.lines.count);
  }
  const bool dx_has_room =
      problem.has(kDx) && problem.dtype() == compute_type && tensors[kDxTrack].staged_pitch == 0;
  if (problem.epilogue.has_activation() && !dx_has_room) {
    activated_pitch = pitch_for(grid, compute_type);
    activated_lines = arena.take<Index>(grid.lines.count);
  }
  weight = find_path(grid, of_parameters, kWeightTrack, arena);
  bias = find_path(grid, of_parameters, kBiasTrack, arena);
  entry = find_path(grid, of_parameters, kEntryTrack, arena);
  slot = find_path(grid, of_groups, kSlotTrack, arena);
}

void Paths::list(const Grid& grid) const {
  const auto fill = [&](const Side& side, Track track, Index* listed) {
    if (listed != nullptr) grid.list(side, track, listed);
  };
  const auto space = [&](Index* lines, Index pitch) {
    for (Index j = 0; lines != nullptr && j < grid.lines.count; ++j) lines[j] = j * pitch;
  };
  for (int track = 0; track < kTensorTracks; ++track) {
    const Tensor& tensor = tensors[track];
    fill(grid.columns, Track(track), tensor.columns.listed);
    fill(grid.lines, Track(track), tensor.lines);
    space(tensor.staged_lines, tensor.staged_pitch);
  }
  space(activated_lines, activated_pitch);
  fill(of_parameters, kWeightTrack, weight.listed);
  fill(of_parameters, kBiasTrack, bias.listed);
  fill(of_parameters, kEntryTrack, entry.listed);
  fill(of_groups, kSlotTrack, slot.listed);
}

void Paths::Tensor::gather(Index offset, const Place& place, std::byte* buffer) const {
  with_float_type(operand.dtype, [&]<class T>(T) {
    const auto convert = [&]<class C>(C) {
      pair_up<T, C>(*this, offset, place, buffer,
                    [](const T& from, C& to) { to = static_cast<C>(widen(from)); });
    };
    if (staged_dtype != operand.dtype)
      return staged_dtype == DType::float64 ? convert(double{}) : convert(float{});
    pair_up<T, T>(*this, offset, place, buffer, [](const T& from, T& to) { to = from; });
  });
}

void Paths::Tensor::scatter(Index offset, const Place& place, std::byte* buffer) const {
  with_float_type(operand.dtype, [&]<class T>(T) {
    pair_up<T, T>(*this, offset, place, buffer, [](T& to, const T& from) { to = from; });
  });
}

}  // namespace normkit::cpu
