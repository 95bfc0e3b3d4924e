#include <algorithm>

#include "cuda/backward/launchers.hpp"
#include "cuda/backward/members.cuh"
#include "cuda/kernels/launch.cuh"

namespace normkit::cuda {
namespace {

constexpr int kBlock = 512;
constexpr Index kPartsPerMember = 4;
/// This many neighbouring sums of float32 fill two sectors.
constexpr Index kLanes = 8;

__global__ void __launch_bounds__(kBlock)
    run_finish(const int count, const __grid_constant__ backward::Finish finish) {
  const Members members(count, true);
  const Index own = members.team_in_block(blockIdx.x);
  const bool exists = own < finish.groups;
  await_earlier_kernels();
  const Sums<double> total =
      members.sum<kBlock>(exists ? finish.sum(own, members.own, count) : Sums<double>());
  if (exists && members.own == 0) finish.complete(own, total);
}

}  // namespace

void launch_finish(const backward::Finish& finish, const Queue& queue) {
  const Index lanes = std::min(ceil_to_power_of_two(finish.groups), kLanes);
  const Index members =
      std::min(ceil_to_power_of_two(ceil_div(finish.parts(), kPartsPerMember)), kBlock / lanes);
  launch(run_finish, {ceil_div(finish.groups, kBlock / members), kBlock}, queue,
         static_cast<int>(members), finish);
}

}  // namespace normkit::cuda
