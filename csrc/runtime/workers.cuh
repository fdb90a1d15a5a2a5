// Runs code that is written once for both devices, on the GPU. workers.h describes each part.
#pragma once

#include "runtime/launch.cuh"

#define MESHSEG_WORKER __device__

namespace meshseg {

constexpr int kItemThreads = 256;
constexpr int kBlocksAtOnce = 2;  // left to itself, ptxas spills registers to fit more

template <int Lanes, class Body>
__global__ void __launch_bounds__(kItemThreads, kBlocksAtOnce)
    items_kernel(int64_t items, Body body) {
  const int64_t item = global_thread() / Lanes;
  if (item < items) body(item, threadIdx.x % Lanes, Lanes);
}

template <int Lanes, class Body>
void for_each_item(const Context& context, int64_t items, Body body) {
  static_assert(kItemThreads % Lanes == 0);
  const Grid grid{ceil_div(items * Lanes, kItemThreads), kItemThreads};
  launch(context, items_kernel<Lanes, Body>, grid, items, body);
}

struct Team {
  static constexpr int kSize = 256, kWarps = kSize / kWarp;
  int rank;
  int* of_warps;  // shared

  struct Sums {
    int before, total;
  };

  __device__ void sync() const { __syncthreads(); }

  __device__ Sums sums(int value) const {
    const int running = scanned(value, [](int a, int b) { return a + b; });
    Sums found{running - value, 0};
    for (int warp = 0; warp < kWarps; ++warp) {
      found.before += warp < rank / kWarp ? of_warps[warp] : 0;
      found.total += of_warps[warp];
    }
    return found;
  }

  __device__ int largest(int value) const {
    scanned(value, [](int a, int b) { return a > b ? a : b; });
    for (int warp = 0; warp < kWarps; ++warp) value = max(value, of_warps[warp]);
    return value;
  }

 private:
  // The inclusive scan within this thread's warp. Each warp's total is left in `of_warps`.
  template <class Combine>
  __device__ int scanned(int value, Combine combine) const {
    const int lane = rank % kWarp;
    for (int step = 1; step < kWarp; step *= 2) {
      const int lower = __shfl_up_sync(kAllLanes, value, step);
      if (lane >= step) value = combine(value, lower);
    }
    __syncthreads();  // the totals of the call before have been read
    if (lane == kWarp - 1) of_warps[rank / kWarp] = value;
    __syncthreads();
    return value;
  }
};

template <class Body>
__global__ void __launch_bounds__(Team::kSize, kBlocksAtOnce) teams_kernel(Body body) {
  __shared__ int of_warps[Team::kWarps];
  body(Team{static_cast<int>(threadIdx.x), of_warps}, blockIdx.x);
}

template <class Body>
void for_each_team(const Context& context, int64_t items, Body body) {
  launch(context, teams_kernel<Body>, Grid{items, Team::kSize}, body);
}

}  // namespace meshseg
