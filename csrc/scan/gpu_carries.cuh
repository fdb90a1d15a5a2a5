// Finds the state that enters each chunk, so that all chunks can then be scanned at once.
//
// `summarise` finds what each chunk alone hands to the next, and `carry` joins those up. With
// kAdjoint, the same is done for the state's gradient, which flows towards the first chunk.
#pragma once

#include "scan/gpu_chunk.cuh"

namespace meshseg::scan {

// log2 of a decay that is well below float32's resolution.
constexpr float kForgotten = -30.f;
constexpr int kCarryWidth = 16, kCarrySpans = 64, kCarryBatch = 4;

// [chunks, passes, Dm]: the sum of dt over each chunk, or infinity if a chain starts in it.
__device__ inline float* elapsed_row(const Inputs& in, int64_t chunk, int pass) {
  return in.elapsed + (chunk * Pass::count(in) + pass) * in.channels;
}

// Walks in from the edge that the state leaves by, and drops each state once the rest of the chunk
// would have decayed to nothing at that edge. With fast decay this reads only a few tiles.
template <class T, bool kAdjoint>
__global__ void __launch_bounds__(kWarp, 16)
    summarise(const __grid_constant__ Inputs in, Rows grad_y, ChunkStates summaries) {
  __shared__ Table rates, sums;
  __shared__ Projection projection;
  const Pass pass(in, blockIdx.x % Pass::count(in));
  Chunk chunk(in, pass, blockIdx.x / Pass::count(in), !kAdjoint);
  const bool cut = chunk.cut_at_start(!kAdjoint);
  const Pair bias = chunk.bias();
  chunk.load_rates(rates);
  zero(sums);

  Pair elapsed{};
  unsigned remembering = (1u << pass.states) - 1;
  for (int tile = 0; tile < chunk.tiles() && remembering; ++tile) {
    const auto gate = chunk.load<T>(in.gate, tile, kAdjoint && in.gate.data);
    const auto delta = chunk.load<T>(pass.delta, tile);
    const auto source = chunk.load<T>(kAdjoint ? grad_y : in.u, tile);
    const auto share = chunk.load_share<T>(kAdjoint ? pass.C : pass.B, tile);
    __syncwarp();
    projection.write(chunk.lane, share);
    __syncwarp();

    Pair dt[kTile], drive[kTile], age[kTile];
    chunk.find_dt(delta, bias, dt);
    if constexpr (kAdjoint) chunk.find_grad_y(source, gate, tile, drive);
#pragma unroll
    for (int t = 0; t < kTile; ++t) {
      if (!chunk.has(tile, t)) dt[t] = {};
      if (!kAdjoint) drive[t] = dt[t] * source[t];
      age[t] = kAdjoint ? elapsed + dt[t] : elapsed;
      elapsed = elapsed + dt[t];
    }

    for (unsigned left = remembering; left; left &= left - 1) {
      const int n = __ffs(left) - 1;
      const Pair rate = rates[n][threadIdx.x], reach = rate * elapsed;
      Pair sum{};
      float p[kTile];
      projection.read(n, p);
#pragma unroll
      for (int t = 0; t < kTile; ++t)
        sum = multiply_add(each<power_of_two<float>>(rate * age[t]) * drive[t], p[t], sum);
      sums[n][threadIdx.x] = sums[n][threadIdx.x] + sum;
      if (__all_sync(kAllLanes, reach.x < kForgotten && reach.y < kForgotten))
        remembering ^= 1u << n;
    }
  }
  chunk.store(chunk.states_in(summaries), sums);
  chunk.store(elapsed_row(in, chunk.index, pass.index), cut ? Pair{INFINITY, INFINITY} : elapsed);
}

// What a run of chunks does to one state: h = (1 + change) * h + added.
struct Link {
  float change, added;

  __device__ static Link over(float elapsed, float A, float added) {
    return {elapsed == INFINITY ? -1.f : expm1f(elapsed * A), added};
  }

  // Replacing, where multiplying by 0 would do, keeps a NaN inside its own sequence.
  __device__ void apply(Compensated<float>& h) const {
    h.advance(change, added);
    if (change == -1.f) h = {added, 0.f};
  }
};

// Replaces each chunk's summary with the state that enters it. A block takes kCarryWidth states
// through all chunks: each thread reduces a span of chunks, and goes over it again once it knows
// what the spans before it hand on.
static __global__ void __launch_bounds__(kCarryWidth* kCarrySpans)
    carry(const __grid_constant__ Inputs in, ChunkStates states, bool adjoint) {
  __shared__ Link spans[kCarrySpans][kCarryWidth];
  const int column = threadIdx.x % kCarryWidth, span = threadIdx.x / kCarryWidth;
  const int64_t element = int64_t{blockIdx.x} * kCarryWidth + column;
  const bool live = element < int64_t{in.branches} * in.states * in.channels;
  const int channel = element % in.channels, state_row = live ? element / in.channels : 0;
  const int branch = state_row / in.states, n = state_row % in.states;
  const float A = in.A[(int64_t{branch} * in.channels + channel) * in.states + n];
  const int chunks = in.parts, length = ceil_div(chunks, blockDim.x / kCarryWidth);
  const int begin = span * length, end = live ? min(begin + length, chunks) : 0;
  float* const slots = states.row(in, 0, branch, n) + channel;
  const float* const times = elapsed_row(in, 0, branch * Pass::groups(in) + n / kGroup) + channel;
  const int64_t slot_pitch = int64_t{in.branches} * states.height * in.channels;
  const int64_t time_pitch = int64_t{Pass::count(in)} * in.channels;

  // Calls visit(slot, link, elapsed) in order, with a batch of loads in flight at a time.
  const auto walk = [&](auto visit) {
    const auto chunk = [&](int i) { return adjoint ? chunks - 1 - i : i; };
    for (int first = begin; first < end; first += kCarryBatch) {
      float added[kCarryBatch], elapsed[kCarryBatch];
#pragma unroll
      for (int i = 0; i < kCarryBatch; ++i) {
        added[i] = slots[chunk(min(first + i, end - 1)) * slot_pitch];
        elapsed[i] = times[chunk(min(first + i, end - 1)) * time_pitch];
      }
#pragma unroll
      for (int i = 0; i < kCarryBatch; ++i) {
        if (first + i >= end) break;
        visit(slots[chunk(first + i) * slot_pitch], Link::over(elapsed[i], A, added[i]),
              elapsed[i]);
      }
    }
  };

  Compensated<float> h;
  float total = 0;
  walk([&](float&, Link link, float elapsed) {
    link.apply(h);
    total = elapsed == INFINITY ? elapsed : total + elapsed;
  });
  spans[span][column] = Link::over(total, A, h.value);
  __syncthreads();
  h = {};
  for (int before = 0; before < span; ++before) spans[before][column].apply(h);
  walk([&](float& slot, Link link, float) {
    slot = h.value;
    link.apply(h);
  });
}

template <class T, bool kAdjoint>
void find_carries(const Context& context, const Inputs& in, Rows grad_y, ChunkStates states) {
  launch(context, summarise<T, kAdjoint>, warp_per_chunk(in, Pass::count(in)), in, grad_y, states);
  const int64_t elements = int64_t{in.branches} * in.states * in.channels;
  const int spans = 2 * clamp<int64_t>(in.parts / (2 * kCarryBatch), 1, kCarrySpans / 2);
  launch(context, carry, {ceil_div(elements, kCarryWidth), spans * kCarryWidth}, in, states,
         kAdjoint);
}

}  // namespace meshseg::scan
