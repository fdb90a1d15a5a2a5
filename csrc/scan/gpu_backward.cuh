// The backward pass on the GPU. A warp scans its chunk forward, and notes the state before each
// tile. It then takes the tiles last to first, and recomputes each one's states in registers.
#pragma once

#include "scan/gpu_forward.cuh"

namespace meshseg::scan {

struct BackwardTables {
  Table rates, h, adjoint, grad_A;
  Projection B, C;
};

// A tile's values in registers. The branch's weight is applied only to what is written.
struct BackwardTile {
  Pair dt[kTile], drive[kTile], grad_y[kTile];
  Pair grad_drive[kTile] = {}, grad_exponent[kTile] = {};  // sums over the states
  float grad_B[kTile] = {}, grad_C[kTile] = {};            // one state's sums over channels
};

// One state of channel `c`, forward through the tile and back. g is the gradient of h.
template <bool kStarts, float Pair::* c>
__device__ __forceinline__ void reverse_state(BackwardTile& x, unsigned starts,
                                              const float (&B)[kTile], const float (&C)[kTile],
                                              Pair rate, Pair h, Pair& g, Pair& grad_A) {
  float decay[kTile], kept[kTile];
#pragma unroll
  for (int t = 0; t < kTile; ++t) {
    if (kStarts && (starts >> t & 1)) h.*c = 0;
    decay[t] = power_of_two(rate.*c * x.dt[t].*c);
    kept[t] = decay[t] * h.*c;
    h.*c = fmaf(x.drive[t].*c, B[t], kept[t]);
    x.grad_C[t] += h.*c * x.grad_y[t].*c;
  }
#pragma unroll
  for (int t = kTile - 1; t >= 0; --t) {
    const float adjoint = fmaf(x.grad_y[t].*c, C[t], g.*c), through_decay = adjoint * kept[t];
    x.grad_B[t] += adjoint * x.drive[t].*c;
    x.grad_drive[t].*c += adjoint * B[t];
    x.grad_exponent[t].*c += through_decay * rate.*c;
    grad_A.*c += through_decay * x.dt[t].*c;
    g.*c = kStarts && (starts >> t & 1) ? 0.f : adjoint * decay[t];
  }
}

// Each lane starts at a different state, and the sums for B and C move to the next lane with their
// state. That adds up 16 lanes with one shuffle for each value, and without an atomic.
template <bool kStarts>
__device__ __forceinline__ void reverse_states(BackwardTables& tables, unsigned starts,
                                               BackwardTile& x) {
  const int lane = threadIdx.x;
#pragma unroll 1
  for (int turn = 0; turn < kGroup; ++turn) {
    const int n = (lane + turn) % kGroup;
    const Pair rate = tables.rates[n][lane], h = tables.h[n][lane];
    Pair g = tables.adjoint[n][lane], grad_A{};
    float B[kTile], C[kTile];
    tables.B.read(n, B);
    tables.C.read(n, C);
    reverse_state<kStarts, &Pair::x>(x, starts, B, C, rate, h, g, grad_A);
    reverse_state<kStarts, &Pair::y>(x, starts, B, C, rate, h, g, grad_A);
    tables.adjoint[n][lane] = g;
    tables.grad_A[n][lane] = tables.grad_A[n][lane] + grad_A;
#pragma unroll
    for (int t = 0; t < kTile; ++t) {
      x.grad_B[t] = __shfl_sync(kAllLanes, x.grad_B[t], lane + 1, kGroup);
      x.grad_C[t] = __shfl_sync(kAllLanes, x.grad_C[t], lane + 1, kGroup);
    }
  }
}

template <class T>
struct BackwardScan {
  const Inputs& in;
  const Pass& pass;
  const Gradients& grad;
  Chunk& chunk;
  BackwardTables& tables;

  __device__ __forceinline__ void run() {
    chunk.load_rates(tables.rates);
    chunk.load(chunk.states_in({in.carries, in.states}), tables.h);
    chunk.load(chunk.states_in(all_sums()), tables.adjoint);
    zero(tables.grad_A);
    for (int tile = 0; tile < chunk.tiles() - 1; ++tile) pass_over(tile);
    chunk.store(checkpoint(chunk.tiles() - 1), tables.h);
    for (int tile = chunk.tiles() - 1; tile >= 0; --tile) {
      BackwardTile x;
      load(tile, x);
      if (const unsigned starts = chunk.starts(tile)) {
        reverse_states<true>(tables, starts, x);
      } else {
        reverse_states<false>(tables, 0, x);
      }
      __syncwarp();
      chunk.forget_addresses();
      const float weight = chunk.weight();
      store_projections(tile, x, weight);
      store_channels(tile, x, weight);
    }
    chunk.store(chunk.states_in(all_sums()), tables.grad_A, chunk.weight());
  }

  __device__ ChunkStates all_sums() const { return {grad.sums, in.states + kSums}; }

  __device__ Pair* sum_at(int which) const {
    float* row = all_sums().row(in, chunk.index, pass.branch, in.states + which);
    return reinterpret_cast<Pair*>(row + chunk.channel());
  }

  // [tiles, states, Dm]
  __device__ float* checkpoint(int tile) const {
    const int64_t index = chunk.index * (in.chunk / kTile) + tile;
    return grad.checkpoints + index * pass.states * in.channels;
  }

  __device__ __forceinline__ void pass_over(int tile) {
    const Pair bias = chunk.bias();
    const auto delta = chunk.load<T>(pass.delta, tile), u = chunk.load<T>(in.u, tile);
    const auto B = chunk.load_share<T>(pass.B, tile);
    chunk.store(checkpoint(tile), tables.h);
    tables.B.write(chunk.lane, B);
    __syncwarp();
    Pair dt[kTile], drive[kTile];
    chunk.find_dt(delta, bias, dt);
#pragma unroll
    for (int t = 0; t < kTile; ++t) drive[t] = dt[t] * u[t];
    advance_tile(chunk, tile, tables.rates, tables.h, dt, drive, tables.B, nullptr, nullptr);
    __syncwarp();
  }

  __device__ __forceinline__ void load(int tile, BackwardTile& x) {
    const Pair bias = chunk.bias();
    const auto gate = chunk.load<T>(in.gate, tile, in.gate.data);
    const auto delta = chunk.load<T>(pass.delta, tile), u = chunk.load<T>(in.u, tile);
    const auto grad_y = chunk.load<T>(grad.y, tile);
    const auto B = chunk.load_share<T>(pass.B, tile), C = chunk.load_share<T>(pass.C, tile);
    chunk.load(checkpoint(tile), tables.h);
    tables.B.write(chunk.lane, B);
    tables.C.write(chunk.lane, C);
    __syncwarp();
    chunk.find_dt(delta, bias, x.dt);
    chunk.find_grad_y(grad_y, gate, tile, x.grad_y);
#pragma unroll
    for (int t = 0; t < kTile; ++t) x.drive[t] = x.dt[t] * u[t];
  }

  // To slab_sums [slabs, L, 2, states]. Half of the warp finishes B's sums, and half C's.
  __device__ __forceinline__ void store_projections(int tile, const BackwardTile& x,
                                                    float weight) const {
    const int n = chunk.lane % kGroup, is_C = chunk.lane / kGroup, width = 2 * pass.states;
    float* to = grad.slab_sums + int64_t{chunk.slab} * in.rows * width + is_C * pass.states + n;
#pragma unroll
    for (int t = 0; t < kTile; ++t) {
      const float other = __shfl_xor_sync(kAllLanes, is_C ? x.grad_B[t] : x.grad_C[t], kGroup);
      const float sum = other + (is_C ? x.grad_C[t] : x.grad_B[t]);
      if (n < pass.states && chunk.has(tile, t))
        to[uint64_t{chunk.row(tile, t)} * static_cast<unsigned>(width)] = weight * sum;
    }
  }

  // u, delta and the sums are read again: the loop over the states has no registers to keep them.
  __device__ __forceinline__ void store_channels(int tile, const BackwardTile& x, float weight) {
    const auto total = chunk.load<float>(chunk.dense(in.total), tile, !pass.first);
    const Pair skip = chunk.load(in.D), bias = chunk.bias();
    const bool fresh = pass.first_of_branch && tile == chunk.tiles() - 1;
    Pair earlier[kSums], sums[kSums] = {};
#pragma unroll
    for (int i = 0; i < kSums; ++i) earlier[i] = fresh || !chunk.live() ? Pair{} : *sum_at(i);
    const auto delta = chunk.load<T>(pass.delta, tile), u = chunk.load<T>(in.u, tile);
    Pair grad_u[kTile], grad_delta[kTile];
#pragma unroll
    for (int t = 0; t < kTile; ++t) {
      const Pair through_u = x.grad_drive[t] * x.dt[t];
      grad_u[t] = multiply_add(through_u, weight, pass.first ? skip * x.grad_y[t] : total[t]);
      grad_delta[t] = multiply_add(x.grad_exponent[t], kLn2, x.grad_drive[t] * u[t]) * weight;
      if (pass.first) sums[kSkipSum] = multiply_add(x.grad_y[t], u[t], sums[kSkipSum]);
      sums[kWeightSum] = multiply_add(through_u, u[t], sums[kWeightSum]);
    }
    chunk.store_sum<T>(pass.last, grad.u, in.total, tile, grad_u);

    if (in.softplus) {
#pragma unroll
      for (int t = 0; t < kTile; ++t)
        grad_delta[t] = grad_delta[t] * each<sigmoid<float>>(delta[t] + bias);
    }
#pragma unroll
    for (int t = 0; t < kTile; ++t) sums[kBiasSum] = sums[kBiasSum] + grad_delta[t];
#pragma unroll
    for (int i = 0; i < kSums; ++i)
      if (chunk.live()) *sum_at(i) = earlier[i] + sums[i];
    if (!pass.first_of_branch) {
      const auto before = chunk.load<float>(chunk.dense(grad.total_delta), tile);
#pragma unroll
      for (int t = 0; t < kTile; ++t) grad_delta[t] = grad_delta[t] + before[t];
    }
    chunk.store_sum<T>(pass.last_of_branch, grad.delta[pass.branch], grad.total_delta, tile,
                       grad_delta);
  }
};

// The first N rows of grad.sums bring the gradient that enters each chunk, and take A's gradient.
template <class T>
__global__ void __launch_bounds__(kWarp, 12)
    reverse_chunks(const __grid_constant__ Inputs in, const __grid_constant__ Pass pass,
                   const __grid_constant__ Gradients grad) {
  __shared__ BackwardTables tables;
  Chunk chunk(in, pass, blockIdx.x);
  BackwardScan<T>{in, pass, grad, chunk, tables}.run();
}

// Adds up the slabs' shares of the gradients of B and C. A warp takes a row.
template <class T>
__global__ void add_slabs(const __grid_constant__ Inputs in, const __grid_constant__ Pass pass,
                          const float* slab_sums, Rows grad_B, Rows grad_C) {
  const int64_t row = global_thread() / kWarp;
  const int n = threadIdx.x % kGroup, is_C = threadIdx.x % kWarp / kGroup;
  if (row >= in.rows || n >= pass.states) return;
  const float* share = slab_sums + (2 * row + is_C) * pass.states + n;
  const int64_t pitch = int64_t{in.rows} * 2 * pass.states;
  float sum = 0;
#pragma unroll 4
  for (int slab = 0; slab < slab_count(in); ++slab) sum += share[slab * pitch];
  (is_C ? grad_C.row<T>(row) : grad_B.row<T>(row))[pass.first_state + n] = from_float<T>(sum);
}

}  // namespace meshseg::scan
