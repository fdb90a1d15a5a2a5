// Vectors of the native width of whichever instruction set this file is compiled for.
#pragma once

#include <iterator>

#include "runtime/scalars.h"

namespace meshseg::simd {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

using Floats = float __attribute__((vector_size(kLanes * sizeof(float))));
using Ints = int32_t __attribute__((vector_size(kLanes * sizeof(int32_t))));

constexpr float kLog2e = 1.4426950408889634f;

inline Floats splat(float x) { return x - Floats{}; }

inline Floats load(const float* source) {
  Floats x;
  memcpy(&x, source, sizeof(x));
  return x;
}

inline void store(float* target, Floats x) { memcpy(target, &x, sizeof(x)); }

inline Floats max(Floats a, Floats b) { return a > b ? a : b; }

inline Floats min(Floats a, Floats b) { return a < b ? a : b; }

inline float sum(Floats x) {
  for (int half = kLanes / 2; half > 0; half /= 2)
    for (int lane = 0; lane < half; ++lane) x[lane] += x[lane + half];
  return x[0];
}

// Adding 1.5 * 2^23 rounds to an integer and leaves it, with the exponent's bias, in the low bits.
constexpr float kRoundingShift = 12582912.f + 127.f;

// 2^k, from k + kRoundingShift.
inline Floats shifted_exp2(Floats shifted) {
  return bit_cast<Floats>(bit_cast<Ints>(shifted) << 23);
}

// (2^f - 1) / f for f from -0.5 to 0.5, as a polynomial with its highest power first.
constexpr float kExp2Secant[] = {1.537070482e-04f, 1.339984829e-03f, 9.618373251e-03f,
                                 5.550329035e-02f, 2.402264846e-01f, 6.931472056e-01f};

inline Floats exp2_secant(Floats f) {
  Floats p = splat(kExp2Secant[0]);
  for (size_t i = 1; i < std::size(kExp2Secant); ++i) p = p * f + kExp2Secant[i];
  return p;
}

// 2^x to about one unit in the last place: exactly 1 at 0, and 0 below -126.5. NaN stays NaN.
inline Floats exp2(Floats x) {
  x = min(splat(128.f), max(splat(-127.f), x));
  const Floats shifted = x + kRoundingShift;
  const Floats f = x - (shifted - kRoundingShift);
  return (exp2_secant(f) * f + 1.f) * shifted_exp2(shifted);
}

}  // namespace meshseg::simd
