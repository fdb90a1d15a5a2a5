// Rows of any length as vectors, and sums across a vector's lanes.
#pragma once

#include <utility>

#include "runtime/simd.h"

namespace meshseg::simd {

inline Ints lane_numbers() {
  Ints lanes;
  for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane;
  return lanes;
}

// The vector of columns from `first` on.
struct Whole {
  int64_t first;

  Floats load(const float* row) const { return simd::load(row + first); }
  void store(float* row, Floats x) const { simd::store(row + first, x); }
  Floats only(Floats x) const { return x; }
};

// `count` columns from `first` on. The other lanes read as 0.
struct Part {
  int64_t first;
  int count;

  __attribute__((noinline)) Floats load(const float* row) const {
    if (count == kLanes) return simd::load(row + first);
    Floats x{};
    for (int lane = 0; lane < kLanes; ++lane)
      if (lane < count) x[lane] = row[first + lane];
    return x;
  }

  __attribute__((noinline)) void store(float* row, Floats x) const {
    if (count == kLanes) return simd::store(row + first, x);
    for (int lane = 0; lane < kLanes; ++lane)
      if (lane < count) row[first + lane] = x[lane];
  }

  Floats only(Floats x) const { return lane_numbers() < count ? x : Floats{}; }
};

// Calls body(at) with each Whole of a row, and then with the Part that is left.
template <class Body>
__attribute__((always_inline)) inline void for_vectors(int64_t columns, Body body) {
  int64_t first = 0;
  for (; first + kLanes <= columns; first += kLanes) body(Whole{first});
  if (first < columns) body(Part{first, static_cast<int>(columns - first)});
}

// Adds the lanes that are kApart apart: of `a` in the lower lane of a pair, and of `b` in the
// upper.
template <int kApart, int... I>
Floats add_pairs(Floats a, Floats b, std::integer_sequence<int, I...>) {
  const Floats staying = __builtin_shufflevector(a, b, (I & kApart ? I + kLanes : I)...);
  const Floats moving = __builtin_shufflevector(a, b, (I & kApart ? I : I + kLanes)...);
  return staying + __builtin_shufflevector(moving, moving, (I ^ kApart)...);
}

// Lane i of the result is the sum of the lanes of x[i].
template <int kCount = kLanes>
__attribute__((always_inline)) inline Floats sum_each(const Floats* x) {
  if constexpr (kCount == 1) {
    return *x;
  } else {
    return add_pairs<kCount / 2>(sum_each<kCount / 2>(x), sum_each<kCount / 2>(x + kCount / 2),
                                 std::make_integer_sequence<int, kLanes>{});
  }
}

// Lane i is the sum of term(i, at) over the vectors of a row, for i below `rows`.
template <class Term>
__attribute__((always_inline)) inline Floats row_sums(int rows, int64_t columns, Term term) {
  Floats sums[kLanes];
  for (int i = 0; i < kLanes; ++i) {
    Floats sum{};
    if (i < rows) for_vectors(columns, [&](auto at) { sum += term(i, at); });
    sums[i] = sum;
  }
  return sum_each(sums);
}

template <class Term>
__attribute__((always_inline)) inline Floats row_means(int rows, int64_t columns, Term term) {
  return row_sums(rows, columns, term) / static_cast<float>(columns);
}

inline Floats inverse_root(Floats x) {
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return 1.f / x;
}

}  // namespace meshseg::simd
