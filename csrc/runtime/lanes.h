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
  void fetch(const float* row) const { __builtin_prefetch(row + first); }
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
  void fetch(const float*) const {}
};

// Calls body(at) with each Whole of a row, and then with the Part that is left.
template <class Body>
__attribute__((always_inline)) inline void for_vectors(int64_t columns, Body body) {
  int64_t first = 0;
  for (; first + kLanes <= columns; first += kLanes) body(Whole{first});
  if (first < columns) body(Part{first, static_cast<int>(columns - first)});
}

// Combines the lanes that are kApart apart: of `a` in the lower lane of a pair, and of `b` in the
// upper.
template <int kApart, class Combine, int... I>
Floats combine_pairs(Floats a, Floats b, Combine combine, std::integer_sequence<int, I...>) {
  const Floats staying = __builtin_shufflevector(a, b, (I & kApart ? I + kLanes : I)...);
  const Floats moving = __builtin_shufflevector(a, b, (I & kApart ? I : I + kLanes)...);
  return combine(staying, __builtin_shufflevector(moving, moving, (I ^ kApart)...));
}

// Lane i of the result combines the lanes of x[i].
template <int kCount = kLanes, class Combine>
__attribute__((always_inline)) inline Floats combine_each(const Floats* x, Combine combine) {
  if constexpr (kCount == 1) {
    return *x;
  } else {
    constexpr int kHalf = kCount / 2;
    return combine_pairs<kHalf>(combine_each<kHalf>(x, combine),
                                combine_each<kHalf>(x + kHalf, combine), combine,
                                std::make_integer_sequence<int, kLanes>{});
  }
}

__attribute__((always_inline)) inline Floats sum_each(const Floats* x) {
  return combine_each(x, [](Floats a, Floats b) { return a + b; });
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

// `exp2` of a few vectors that are at most about 0. One alone is a long chain of dependent steps,
// so each step is taken for all before the next.
template <int kCount>
__attribute__((always_inline)) inline void exp2_together(Floats (&x)[kCount]) {
  Floats shifted[kCount], secant[kCount];
  for (int i = 0; i < kCount; ++i) x[i] = max(splat(-127.f), x[i]);
  for (int i = 0; i < kCount; ++i) shifted[i] = x[i] + kRoundingShift;
  for (int i = 0; i < kCount; ++i) x[i] -= shifted[i] - kRoundingShift;
  for (int i = 0; i < kCount; ++i) secant[i] = splat(kExp2Secant[0]);
  for (size_t k = 1; k < std::size(kExp2Secant); ++k)
    for (int i = 0; i < kCount; ++i) secant[i] = secant[i] * x[i] + kExp2Secant[k];
  for (int i = 0; i < kCount; ++i) x[i] = (secant[i] * x[i] + 1.f) * shifted_exp2(shifted[i]);
}

// Calls use(i, 2^exponent(i)) for each i below `count`, in order. Exponents are at most about 0.
template <class Exponent, class Use>
__attribute__((always_inline)) inline void for_powers(int64_t count, Exponent exponent, Use use) {
  constexpr int kTogether = 4;
  int64_t first = 0;
  for (; first + kTogether <= count; first += kTogether) {
    Floats x[kTogether];
#pragma GCC unroll 4
    for (int i = 0; i < kTogether; ++i) x[i] = exponent(first + i);
    exp2_together(x);
#pragma GCC unroll 4
    for (int i = 0; i < kTogether; ++i) use(first + i, x[i]);
  }
#pragma GCC unroll 1
  for (; first < count; ++first) use(first, exp2(exponent(first)));
}

inline Floats inverse_root(Floats x) {
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return 1.f / x;
}

}  // namespace meshseg::simd
