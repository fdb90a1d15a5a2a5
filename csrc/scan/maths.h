// Arithmetic on V, which is a float on the GPU and a vector of channels on the CPU.
#pragma once

#include "runtime/scalars.h"

namespace meshseg::scan {

constexpr float kLog2e = 1.4426950408889634f;
constexpr float kLn2 = 0.6931471805599453f;

// Each backend defines these three for its V.
template <class V>
MESHSEG_HD V fused(V a, float b, V c);
template <class V>
MESHSEG_HD V power_of_two(V x);
template <class V>
MESHSEG_HD V reciprocal(V x);

// exp(-|x|). Rounding the exponent to base 2 would cost about |x| units in the last place, so what
// the rounding lost is put back.
template <class V>
MESHSEG_HD V falloff(V x) {
  x = x < 0.f ? x : -x;
  x = x < -128.f ? V{} - 128.f : x;
  const V exponent = x * kLog2e, e = power_of_two(exponent);
  return e * fused(exponent, -kLn2, x) + e;
}

// Here and below, e is falloff(x).
template <class V>
MESHSEG_HD V sigmoid(V x, V e) {
  const V larger = reciprocal(1.f + e);
  return x < 0.f ? e * larger : larger;
}

template <class V>
MESHSEG_HD V sigmoid(V x) {
  return sigmoid(x, falloff(x));
}

template <class V>
MESHSEG_HD V silu(V x) {
  return x * sigmoid(x);
}

// s + x * s * (1 - s), in a form that does not subtract an s near 1 from 1.
template <class V>
MESHSEG_HD V silu_slope(V x, V e) {
  const V larger = reciprocal(1.f + e), smaller = e * larger;
  return x < 0.f ? smaller * (x * larger + 1.f) : larger * (x * smaller + 1.f);
}

template <class V>
MESHSEG_HD V silu_slope(V x) {
  return silu_slope(x, falloff(x));
}

// max(x, 0) + log1p(exp(-|x|)). The polynomial keeps a tiny result accurate, which log cannot.
template <class V>
MESHSEG_HD V softplus(V x, V e) {
  V p = e * 5.364724807e-03f - 3.006539832e-02f;
  p = p * e + 7.920390265e-02f;
  p = p * e - 1.375374950e-01f;
  p = p * e + 1.915363059e-01f;
  p = p * e - 2.485715763e-01f;
  p = p * e + 3.332132190e-01f;
  p = p * e - 4.999964793e-01f;
  return (p * e + 1.f) * e + (x < 0.f ? V{} : x);
}

template <class V>
MESHSEG_HD V softplus(V x) {
  return softplus(x, falloff(x));
}

// A number and the rounding error that it has lost so far.
template <class V>
struct Compensated {
  V value{}, lost{};

  MESHSEG_HD void add(V x) { increase(x + lost); }

  // value = (1 + change) * value + x. Float32 cannot hold a decay such as 1 - 1e-8, nor apply it.
  MESHSEG_HD void advance(V change, V x) { increase(change * value + (x + lost)); }

  MESHSEG_HD void increase(V increment) {
    const V next = value + increment;
    lost = increment - (next - value);
    value = next;
  }
};

}  // namespace meshseg::scan
