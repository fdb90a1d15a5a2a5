// What the GPU kernels share. A block is one warp, which scans a chunk of steps for a slab of 64
// channels (two to a lane) and a group of 16 states. It holds a tile of 8 steps in registers while
// it loops over the states, which live in shared memory.
#pragma once

#include "scan/gpu_values.cuh"
#include "scan/problem.h"

namespace meshseg::scan {

// One group of one branch's states. Passes run in turn, and add to the same outputs.
struct Pass {
  int index, branch, first_state, states;
  bool first, last, first_of_branch, last_of_branch;
  Rows delta, B, C;

  MESHSEG_HD static int groups(const Inputs& in) { return (in.states + kGroup - 1) / kGroup; }
  MESHSEG_HD static int count(const Inputs& in) { return in.branches * groups(in); }

  MESHSEG_HD Pass(const Inputs& in, int index)
      : index(index),
        branch(index / groups(in)),
        first_state(index % groups(in) * kGroup),
        states(clamp(in.states - first_state, 0, kGroup)),
        first(index == 0),
        last(index == count(in) - 1),
        first_of_branch(first_state == 0),
        last_of_branch(first_state + states == in.states),
        delta(in.delta[branch]),
        B(in.B[branch]),
        C(in.C[branch]) {}
};

MESHSEG_HD int slab_count(const Inputs& in) { return (in.channels + kSlab - 1) / kSlab; }

// A warp for each chunk, slab and one of `passes`. Its dynamic shared memory lists the chunk's
// rows.
inline Grid warp_per_chunk(const Inputs& in, int passes = 1) {
  if (in.slab != kSlab || in.chunk > kMaxChunk || in.chunk % kWarp != 0)
    throw std::invalid_argument("the scan's kernels were built for another split of the work");
  return {in.parts * slab_count(in) * passes, kWarp, in.chunk * sizeof(unsigned)};
}

// [chunks, G, height, Dm], of which the first N rows are states.
struct ChunkStates {
  float* data;
  int height;

  MESHSEG_HD float* row(const Inputs& in, int64_t chunk, int branch, int index) const {
    return data + ((chunk * in.branches + branch) * height + index) * in.channels;
  }
};

// This warp's rows and channels. Loads past either end repeat the last one, and stores are dropped.
struct Chunk {
  const Inputs& in;
  const Pass& pass;
  int index, slab, size;
  unsigned* const rows = dynamic_shared<unsigned>();
  int lane = threadIdx.x;
  unsigned lane_starts = 0;  // bit i is set if step kWarp * lane + i starts a chain

  __device__ Chunk(const Inputs& in, const Pass& pass, int work, bool reversed = false)
      : in(in), pass(pass), index(work / slab_count(in)), slab(work % slab_count(in)) {
    const int begin = index * in.chunk;
    size = min(in.chunk, in.rows - begin);
    const int64_t stride = in.strides[pass.branch];
#pragma unroll 1
    for (int first = 0; first < size; first += kWarp) {
      const int i = min(first + lane, size - 1);
      const Step step = step_at(in, stride, begin + (reversed ? size - 1 - i : i));
      rows[first + lane] = step.row;
      const unsigned votes = __ballot_sync(kAllLanes, step.starts_chain && first + lane < size);
      if (lane * kWarp == first) lane_starts = votes;
    }
    __syncwarp();
  }

  // Ends the chunk at its first start of a chain, if it has one.
  __device__ bool cut_at_start(bool keep_start) {
    const unsigned with_starts = __ballot_sync(kAllLanes, lane_starts != 0);
    if (!with_starts) return false;
    const int owner = __ffs(with_starts) - 1;
    size = owner * kWarp + __ffs(__shfl_sync(kAllLanes, lane_starts, owner)) - 1 + keep_start;
    const int past_end = size + lane;
    if (size > 0 && past_end < tiles() * kTile) rows[past_end] = rows[size - 1];
    __syncwarp();
    return true;
  }

  // Has the compiler work addresses out again, where it would hold them in registers and spill.
  __device__ void forget_addresses() { asm volatile("" : "+r"(lane)); }

  // The first of this lane's two channels, and whether they exist.
  __device__ int channel() const { return min(slab * kSlab + 2 * lane, in.channels - 2); }
  __device__ bool live() const { return slab * kSlab + 2 * lane < in.channels; }

  __device__ int tiles() const { return (size + kTile - 1) / kTile; }
  __device__ bool has(int tile, int t) const { return tile * kTile + t < size; }
  __device__ unsigned row(int tile, int t) const { return rows[tile * kTile + t]; }

  // Bit t is set if step t of the tile starts a chain.
  __device__ unsigned starts(int tile) const {
    const unsigned step = tile * kTile;
    return __shfl_sync(kAllLanes, lane_starts, step / kWarp) >> step % kWarp & ((1 << kTile) - 1);
  }

  __device__ float weight() const { return in.weights ? in.weights[pass.branch] : 1.f; }

  template <class T>
  __device__ Packed<T>* at(const Rows& tensor, int tile, int t) const {
    char* const column = reinterpret_cast<char*>(static_cast<T*>(tensor.data) + channel());
    const unsigned pitch = tensor.stride * sizeof(T);  // an address is then one multiply-add
    return reinterpret_cast<Packed<T>*>(column + uint64_t{row(tile, t)} * pitch);
  }

  template <class T>
  __device__ Loaded<T> load(const Rows& tensor, int tile, bool wanted = true) const {
    Loaded<T> loaded{};
    if (!wanted) return loaded;
#pragma unroll
    for (int t = 0; t < kTile; ++t) loaded.values[t] = *at<T>(tensor, tile, t);
    return loaded;
  }

  template <class T>
  __device__ void store(const Rows& tensor, int tile, const Pair (&from)[kTile]) const {
#pragma unroll
    for (int t = 0; t < kTile; ++t)
      if (live() && has(tile, t)) *at<T>(tensor, tile, t) = pack<T>(from[t]);
  }

  template <class T>
  __device__ Projection::Share<T> load_share(const Rows& tensor, int tile) const {
    Projection::Share<T> to;
    const T* from = tensor.row<T>(row(tile, Projection::step(lane))) + pass.first_state;
#pragma unroll
    for (int i = 0; i < Projection::kPerLane; ++i)
      to[i] = Projection::state(lane, i) < pass.states ? from[Projection::state(lane, i)] : T{};
    return to;
  }

  __device__ Rows dense(float* data) const { return {data, in.channels, Dtype::kFloat32}; }

  // A sum over passes stays in float32 until it is complete.
  template <class T>
  __device__ void store_sum(bool complete, const Rows& result, float* partial, int tile,
                            const Pair (&from)[kTile]) const {
    if constexpr (std::is_same_v<T, float>) {
      store<T>(complete ? result : dense(partial), tile, from);
    } else {
      complete ? store<T>(result, tile, from) : store<float>(dense(partial), tile, from);
    }
  }

  // From a [Dm] vector, which may be null.
  __device__ Pair load(const float* from) const {
    return from ? Pair{from[channel()], from[channel() + 1]} : Pair{};
  }

  __device__ void store(float* to, Pair value) const {
    if (live()) *reinterpret_cast<Pair*>(to + channel()) = value;
  }

  // From [states, Dm]. Missing states and channels are 0.
  __device__ void load(const float* from, Table& to) const {
    Pair values[kGroup];
    const Pair* column = reinterpret_cast<const Pair*>(from + channel());
    const unsigned pitch = in.channels / 2, count = live() ? pass.states : 0;
#pragma unroll
    for (unsigned n = 0; n < kGroup; ++n)
      values[n] = n < count ? column[uint64_t{n} * pitch] : Pair{};
#pragma unroll
    for (int n = 0; n < kGroup; ++n) to[n][lane] = values[n];
  }

  __device__ void store(float* to, const Table& from, float scale = 1.f) const {
    Pair* column = reinterpret_cast<Pair*>(to + channel());
    const unsigned pitch = in.channels / 2, count = live() ? pass.states : 0;
#pragma unroll
    for (unsigned n = 0; n < kGroup; ++n)
      if (n < count) column[uint64_t{n} * pitch] = from[n][lane] * scale;
  }

  __device__ float* states_in(const ChunkStates& all) const {
    return all.row(in, index, pass.branch, pass.first_state);
  }

  // A * log2(e).
  __device__ void load_rates(Table& to) const {
    const float* A = in.A + int64_t{pass.branch} * in.channels * in.states + pass.first_state;
    const float *x = A + int64_t{channel()} * in.states, *y = x + in.states;
#pragma unroll
    for (int n = 0; n < kGroup; ++n)
      to[n][lane] = n < pass.states ? Pair{x[n], y[n]} * kLog2e : Pair{};
  }

  __device__ Pair bias() const {
    return load(in.bias ? in.bias + int64_t{pass.branch} * in.channels : nullptr);
  }

  template <class T>
  __device__ void find_dt(const Loaded<T>& delta, Pair bias, Pair (&dt)[kTile]) const {
#pragma unroll
    for (int t = 0; t < kTile; ++t) dt[t] = delta[t] + bias;
    if (!in.softplus) return;
#pragma unroll
    for (int t = 0; t < kTile; ++t) dt[t] = each<softplus<float>>(dt[t]);
  }

  // The gradient of y before the gate: 0 past the ends, so that nothing there has any effect.
  template <class T>
  __device__ void find_grad_y(const Loaded<T>& gated, const Loaded<T>& gate, int tile,
                              Pair (&grad_y)[kTile]) const {
#pragma unroll
    for (int t = 0; t < kTile; ++t) grad_y[t] = live() && has(tile, t) ? gated[t] : Pair{};
    if (!in.gate.data) return;
#pragma unroll
    for (int t = 0; t < kTile; ++t) grad_y[t] = grad_y[t] * each<silu<float>>(gate[t]);
  }
};

}  // namespace meshseg::scan
