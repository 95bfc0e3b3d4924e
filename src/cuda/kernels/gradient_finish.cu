#include <algorithm>

#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/members.cuh"
#include "cuda/launchers.hpp"

namespace normkit::cuda {
namespace {

constexpr int kBlock = 512;
constexpr Index kPartsPerMember = 4;
/// This many neighbouring sums of float32 fill two sectors.
constexpr Index kLanes = 8;
constexpr Index kColumnLanes = 16;

__global__ void __launch_bounds__(kBlock)
    run_finish(const int count, const __grid_constant__ Finish finish) {
  const Members members(count, true);
  const Index own = members.team_in_block(blockIdx.x);
  const bool exists = own < finish.groups;
  await_earlier_kernels();
  const GradientSums<double> total =
      members.sum<kBlock>(exists ? finish.sum(own, members.own, count) : GradientSums<double>());
  if (exists && members.own == 0) finish.complete(own, total);
}

/// `run_finish` for the blocks' sums of fused rows, with all of a member's loads in flight at once.
__global__ void __launch_bounds__(kBlock) finish_columns(const __grid_constant__ Finish finish) {
  constexpr int kMembers = kBlock / kColumnLanes;
  constexpr int kBatch = 9;
  const Members members(kMembers, true);
  const Index column = members.team_in_block(blockIdx.x);
  const auto [data, columns, pieces, is_narrow] = finish.sums;
  await_earlier_kernels();
  GradientSums<double> sums;
#pragma unroll 1
  for (Index first = members.own; first < pieces && column < columns; first += kBatch * kMembers) {
    std::array<float2, kBatch> parts{};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const Index piece = first + (i * kMembers);
      if (piece < pieces) parts[i] = static_cast<const float2*>(data)[(piece * columns) + column];
    }
#pragma unroll
    for (const float2 part : parts) sums = sums + GradientSums<double>{part.x, part.y};
  }
  const GradientSums<double> total = members.sum<kBlock>(sums);
  if (column < columns && members.own == 0) finish.complete(column, total);
}

}  // namespace

void launch_finish_columns(const Finish& finish, const Queue& queue) {
  launch(finish_columns, {ceil_div(finish.groups, kColumnLanes), kBlock}, queue, finish);
}

void launch_step(const Finish& finish, const Queue& queue) {
  const Index lanes = std::min(ceil_to_power_of_two(finish.groups), kLanes);
  const Index members =
      std::min(ceil_to_power_of_two(ceil_div(finish.parts(), kPartsPerMember)), kBlock / lanes);
  launch(run_finish, {ceil_div(finish.groups, kBlock / members), kBlock}, queue,
         static_cast<int>(members), finish);
}

}  // namespace normkit::cuda
