// The forward pass on the GPU, once the state that enters each chunk is known.
#pragma once

#include "scan/gpu_chunk.cuh"

namespace meshseg::scan {

// Takes every state through one tile. Given C, it also adds C . h to y.
template <bool kStarts>
__device__ __forceinline__ void advance_states(int states, unsigned starts, const Table& rates,
                                               Table& table, const Pair (&dt)[kTile],
                                               const Pair (&drive)[kTile], const Projection& all_B,
                                               const Projection* all_C, Pair* y) {
#pragma unroll(kStarts ? 1 : 2)
  for (int n = 0; n < states; ++n) {
    const Pair rate = rates[n][threadIdx.x];
    Pair h = table[n][threadIdx.x];
    float B[kTile], C[kTile];
    all_B.read(n, B);
    if (y) all_C->read(n, C);
#pragma unroll
    for (int t = 0; t < kTile; ++t) {
      if (kStarts && (starts >> t & 1)) h = {};
      h = multiply_add(each<power_of_two<float>>(rate * dt[t]), h, drive[t] * B[t]);
      if (y) y[t] = multiply_add(h, C[t], y[t]);
    }
    table[n][threadIdx.x] = h;
  }
}

// Few tiles hold the start of a chain, and the others are spared the test at each step.
template <class... Arguments>
__device__ __forceinline__ void advance_tile(const Chunk& chunk, int tile,
                                             Arguments&&... arguments) {
  if (const unsigned starts = chunk.starts(tile)) {
    advance_states<true>(chunk.pass.states, starts, arguments...);
  } else {
    advance_states<false>(chunk.pass.states, 0, arguments...);
  }
}

template <class T>
__device__ void apply_gate(const Chunk& chunk, const Outputs& out, int tile, const Loaded<T>& gate,
                           Pair (&y)[kTile]) {
  Pair slope[kTile];
#pragma unroll
  for (int t = 0; t < kTile; ++t) {
    slope[t] = y[t] * each<silu_slope<float>>(gate[t]);
    y[t] = y[t] * each<silu<float>>(gate[t]);
  }
  if (out.gate_slope.data) chunk.store<T>(out.gate_slope, tile, slope);
}

template <class T>
__global__ void __launch_bounds__(kWarp, 16)
    scan_chunks(const __grid_constant__ Inputs in, const __grid_constant__ Pass pass,
                const __grid_constant__ Outputs out) {
  __shared__ Table rates, h;
  __shared__ Projection B, C;
  const Chunk chunk(in, pass, blockIdx.x);
  const Pair bias = chunk.bias();
  const float weight = chunk.weight();
  const bool gated = pass.last && in.gate.data;
  chunk.load_rates(rates);
  chunk.load(chunk.states_in({in.carries, in.states}), h);

  for (int tile = 0; tile < chunk.tiles(); ++tile) {
    const Pair skip = chunk.load(pass.first ? in.D : nullptr);
    const auto delta = chunk.load<T>(pass.delta, tile), u = chunk.load<T>(in.u, tile);
    const auto share_B = chunk.load_share<T>(pass.B, tile),
               share_C = chunk.load_share<T>(pass.C, tile);
    B.write(chunk.lane, share_B);
    C.write(chunk.lane, share_C, weight);
    __syncwarp();

    Pair dt[kTile], drive[kTile], y[kTile];
    chunk.find_dt(delta, bias, dt);
#pragma unroll
    for (int t = 0; t < kTile; ++t) {
      drive[t] = dt[t] * u[t];
      y[t] = pass.first ? skip * u[t] : Pair{};
    }
    advance_tile(chunk, tile, rates, h, dt, drive, B, &C, y);
    __syncwarp();

    const auto total = chunk.load<float>(chunk.dense(in.total), tile, !pass.first);
    const auto gate = chunk.load<T>(in.gate, tile, gated);
#pragma unroll
    for (int t = 0; t < kTile; ++t) y[t] = y[t] + total[t];
    if (gated) apply_gate(chunk, out, tile, gate, y);
    chunk.store_sum<T>(pass.last, out.y, in.total, tile, y);
  }
}

}  // namespace meshseg::scan
