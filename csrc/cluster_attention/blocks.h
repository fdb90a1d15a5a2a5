// Float32 working copies of one head's rows.
#pragma once

#include "runtime/export.h"
#include "runtime/product.h"

namespace meshseg::attention {

// One head of a [T, H, D] tensor.
struct Head {
  Rows rows;
  int64_t column;
  int size;

  // Calls body(i, row) with a typed pointer to each of `count` rows from `first`.
  template <class Body>
  void for_rows(int64_t first, int64_t count, Body body) const {
    with_float_type(rows.dtype, [=, stride = rows.stride](auto type) {
      auto* row = rows.row<decltype(type)>(first) + column;
      for (int64_t i = 0; i < count; ++i, row += stride) body(i, row);
    });
  }

  void load(int64_t first, int count, Matrix target) const {
    for_rows(first, count, [=, size = size](int64_t i, const auto* row) {
      float* copy = target.row(i);
      if constexpr (std::is_same_v<decltype(row), const float*>) {
        simd::for_vectors(size, [=](auto at) { simd::store(copy + at.first, at.load(row)); });
      } else {
        for (int d = 0; d < size; ++d) copy[d] = to_float(row[d]);
      }
    });
  }

  // The rows themselves if a product can read them as they are, and otherwise a copy in `room`.
  Matrix view(int64_t first, int count, Matrix room) const {
    constexpr int kCrowded = 256;  // rows this many floats apart fall in a few of the cache's sets
    if (rows.dtype == Dtype::kFloat32 && size % simd::kLanes == 0 && rows.stride % kCrowded)
      return {rows.row<float>(first) + column, rows.stride};
    load(first, count, room);
    return room;
  }

  // Row i is written times scale(i).
  template <class Scale>
  void store(int64_t first, int64_t count, Matrix source, Scale scale) const {
    for_rows(first, count, [=, size = size](int64_t i, auto* row) {
      using T = std::remove_pointer_t<decltype(row)>;
      const float *values = source.row(i), factor = scale(i);
      if constexpr (std::is_same_v<T, float>) {
        simd::for_vectors(size,
                          [=](auto at) { at.store(row, simd::load(values + at.first) * factor); });
      } else {
        for (int d = 0; d < size; ++d) row[d] = from_float<T>(values[d] * factor);
      }
    });
  }

  void fetch(int64_t first, int64_t count, Lookahead& ahead) const {
    constexpr int64_t kMostRows = 256;  // a longer cluster has work enough to hide its loads
    const int64_t bytes = rows.dtype == Dtype::kFloat32 ? 4 : 2, pitch = rows.stride * bytes;
    const char* start = static_cast<const char*>(rows.data) + first * pitch + column * bytes;
    ahead.add(start, std::min(count, kMostRows), size * bytes, pitch);
  }

  void store_zeros(int64_t first, int64_t count) const {
    for_rows(first, count, [&](int64_t, auto* row) { memset(row, 0, size * sizeof(*row)); });
  }
};

// Works in squares of four, which every instruction set can shuffle.
inline void transpose(Matrix source, int rows, int columns, Matrix target) {
  using Four = float __attribute__((vector_size(16), aligned(4), may_alias));
  const auto low = [](Four a, Four b) { return Four{a[0], b[0], a[1], b[1]}; };
  const auto high = [](Four a, Four b) { return Four{a[2], b[2], a[3], b[3]}; };
  for (int i = 0; i < rows; i += 4) {
    for (int j = 0; j < columns; j += 4) {
      const auto in = [&](int k) { return *reinterpret_cast<Four*>(source.row(i + k) + j); };
      const auto out = [&](int k) { return reinterpret_cast<Four*>(target.row(j + k) + i); };
      const Four a = low(in(0), in(2)), b = low(in(1), in(3));
      const Four c = high(in(0), in(2)), d = high(in(1), in(3));
      *out(0) = low(a, b), *out(1) = high(a, b), *out(2) = low(c, d), *out(3) = high(c, d);
    }
  }
}

}  // namespace meshseg::attention
