// A few neighbouring channels of a row, read or written by one thread in one instruction.
#pragma once

#include <initializer_list>

#include "runtime/launch.cuh"

namespace meshseg {

template <class T, int N>
struct alignas(N * sizeof(T)) Pack {
  static constexpr int kSize = N;
  T values[N];

  __device__ static Pack load(Rows x, int64_t row, int64_t pack) {
    return reinterpret_cast<const Pack*>(x.row<T>(row))[pack];
  }

  __device__ static void store(Rows x, int64_t row, int64_t pack, const float (&from)[N],
                               float scale = 1.f) {
    Pack result;
#pragma unroll
    for (int i = 0; i < N; ++i) result.values[i] = from_float<T>(from[i] * scale);
    reinterpret_cast<Pack*>(x.row<T>(row))[pack] = result;
  }

  __device__ float operator[](int i) const { return to_float(values[i]); }

  __device__ Pack<float, N> floats() const {
    Pack<float, N> wide;
#pragma unroll
    for (int i = 0; i < N; ++i) wide.values[i] = (*this)[i];
    return wide;
  }

  // One pack of each row in turn, at one addition for each address.
  struct Walk {
    const T* at;
    int64_t stride;

    __device__ Walk(Rows x, int64_t row, int64_t pack)
        : at(x.row<T>(row) + pack * N), stride(x.stride) {}

    __device__ Pack next() {
      const Pack loaded = *reinterpret_cast<const Pack*>(at);
      at += stride;
      return loaded;
    }
  };
};

// Calls body(Pack{}) with packs of up to `Most` channels and 16 bytes if every row of `tensors`,
// which have one type, divides into them, and with single channels otherwise.
template <int Most, class Body>
void with_pack_type(std::initializer_list<Rows> tensors, int64_t channels, Body body) {
  with_float_type(tensors.begin()->dtype, [&](auto type) {
    using T = decltype(type);
    using Wide = Pack<T, std::min<int>(Most, 16 / sizeof(T))>;
    bool fits = channels % Wide::kSize == 0;
    for (const Rows& x : tensors)
      fits &=
          x.stride % Wide::kSize == 0 && reinterpret_cast<uintptr_t>(x.data) % sizeof(Wide) == 0;
    fits ? body(Wide{}) : body(Pack<T, 1>{});
  });
}

}  // namespace meshseg
