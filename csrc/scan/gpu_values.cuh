// How the GPU kernels hold their values, in registers and in shared memory.
#pragma once

#include <array>

#include "runtime/launch.cuh"
#include "scan/maths.h"

namespace meshseg::scan {

// meshseg_kernels/scan/native.py sizes the scratch memory by these.
constexpr int kSlab = 2 * kWarp, kGroup = 16, kTile = 8, kMaxChunk = kWarp * kWarp;

template <>
MESHSEG_HD float power_of_two(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return exp2f(x);
#endif
}

template <>
MESHSEG_HD float fused(float a, float b, float c) {
  return fmaf(a, b, c);
}

template <>
MESHSEG_HD float reciprocal(float x) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1.f / x;
#endif
}

// A value for each of a lane's two channels.
struct alignas(8) Pair {
  float x, y;
};

MESHSEG_HD Pair operator+(Pair a, Pair b) { return {a.x + b.x, a.y + b.y}; }
MESHSEG_HD Pair operator*(Pair a, Pair b) { return {a.x * b.x, a.y * b.y}; }
MESHSEG_HD Pair operator*(Pair a, float b) { return {a.x * b, a.y * b}; }
MESHSEG_HD Pair multiply_add(Pair a, float b, Pair c) {
  return {fmaf(a.x, b, c.x), fmaf(a.y, b, c.y)};
}
MESHSEG_HD Pair multiply_add(Pair a, Pair b, Pair c) {
  return {fmaf(a.x, b.x, c.x), fmaf(a.y, b.y, c.y)};
}

template <float (*kFunction)(float)>
MESHSEG_HD Pair each(Pair a) {
  return {kFunction(a.x), kFunction(a.y)};
}

// In shared memory. A lane touches only its own column, so these need no barrier.
using Table = Pair[kGroup][kWarp];

// B or C for one tile, in shared memory, laid out for 16-byte reads that meet no bank conflict.
struct Projection {
  static constexpr int kPerLane = kGroup * kTile / kWarp;
  float4 values[kTile / 4][kGroup];

  // A lane brings one step of every fourth state.
  template <class T>
  using Share = std::array<T, kPerLane>;
  __device__ static int step(unsigned lane) { return lane % kTile; }
  __device__ static int state(unsigned lane, int i) { return lane / kTile + i * (kWarp / kTile); }

  template <class T>
  __device__ void write(unsigned lane, const Share<T>& from, float scale = 1.f) {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i)
      reinterpret_cast<float*>(&values[step(lane) / 4][state(lane, i)])[step(lane) % 4] =
          scale * to_float(from[i]);
  }

  __device__ void read(int n, float (&to)[kTile]) const {
#pragma unroll
    for (int t = 0; t < kTile; t += 4) {
      const float4 v = values[t / 4][n];
      to[t] = v.x, to[t + 1] = v.y, to[t + 2] = v.z, to[t + 3] = v.w;
    }
  }
};

// Two neighbouring channels in memory. Python sees to an even Dm, to this alignment, and to rows
// that are less than 4 GB apart.
template <class T>
using Packed = std::conditional_t<sizeof(T) == 2, uint32_t, Pair>;

template <class T>
__device__ Packed<T> pack(Pair a) {
  if constexpr (sizeof(T) == 4) {
    return a;
  } else {
    return from_float<T>(a.x).bits | uint32_t{from_float<T>(a.y).bits} << 16;
  }
}

// A tile as it was loaded. All of a tile's loads are in flight together as long as the optional
// ones come first and nothing is converted until the last has been issued.
template <class T>
struct Loaded {
  Packed<T> values[kTile];

  __device__ Pair operator[](int t) const {
    if constexpr (sizeof(T) == 4) {
      return values[t];
    } else {
      return {to_float(T{uint16_t(values[t])}), to_float(T{uint16_t(values[t] >> 16)})};
    }
  }
};

__device__ inline void zero(Table& table) {
#pragma unroll
  for (int n = 0; n < kGroup; ++n) table[n][threadIdx.x] = {};
}

}  // namespace meshseg::scan
