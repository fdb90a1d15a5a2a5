// A narrow linear layer on a few rows. Its weights stay in the cache and the rows stream past them.
#pragma once

#include <cmath>

#include "runtime/product.h"

namespace meshseg::linear {

using simd::Floats;

constexpr int kRows = 8 * kTileRows;  // that a layer takes at a time

enum Activation { kNone, kRelu, kGelu };  // in the order of ACTIVATIONS in reference.py

// The normal distribution's tail beyond x is density(x) * t * P(t), with t = 1 / (1 + kPace * x).
// P, highest power first, is fitted to within 4e-08 of its value for x from 0 to 6.
constexpr float kPace = 0.28f;
constexpr float kTail[] = {9.461707779e-02f, -5.191339573e-01f, 9.432973253e-01f, -5.687901303e-01f,
                           5.786495687e-01f, 1.472826435e-01f,  2.987535497e-01f, 2.786380250e-01f};

// GELU in place, and its slope if `slope` is not null.
inline void gelu(float* values, float* slope, int64_t count) {
  simd::for_vectors(count, [=](auto at) {
    const Floats x = at.load(values), t = 1.f / (1.f + kPace * simd::max(x, -x));
    const Floats density = simd::exp2(x * x * (-0.5f * simd::kLog2e)) * 0.3989422804f;
    Floats series = simd::splat(kTail[0]);
    for (size_t i = 1; i < std::size(kTail); ++i) series = series * t + kTail[i];
    const Floats tail = density * t * series, below = x < 0.f ? tail : 1.f - tail;
    at.store(values, x * below);
    if (slope) at.store(slope, x * density + below);
  });
}

template <class T>
T* row_of(T* matrix, int64_t row, int columns) {
  return matrix ? matrix + row * columns : nullptr;
}

// Calls body(first, count, next) on rows [begin, end). `next` rows of `rows` follow those.
template <class Body>
void for_tiles(int64_t begin, int64_t end, int64_t rows, Body body) {
  for (int64_t first = begin; first < end; first += kRows) {
    const int count = std::min<int64_t>(end - first, kRows);
    body(first, count, static_cast<int>(std::min<int64_t>(rows - first - count, kRows)));
  }
}

// `weight` is [outputs, inputs]. `bias` may be null.
struct Layer {
  const float *weight, *bias;
  int inputs, outputs, activation;
};

class Forward : Layer {
 public:
  explicit Forward(const Layer& layer) : Layer(layer) {
    right_.reserve(inputs + 1, outputs);
    for (int i = 0; i < inputs; ++i)
      for (int o = 0; o < outputs; ++o) right_.row(i)[o] = weight[o * inputs + i];
    if (!bias) bias = right_.row(inputs);  // zeros
  }

  int steps(int count) const { return tile_count(count, outputs); }

  // `residual` and `slope` may be null.
  void operator()(const float* x, int count, const float* residual, float* y, float* slope,
                  Lookahead& ahead) const {
    const Floats floor = simd::splat(activation == kRelu ? 0.f : -INFINITY);
    multiply({x, inputs, 1}, right_, count, outputs, inputs, ahead,
             [=, shift = bias, width = outputs](int64_t i, auto at, Floats sums) {
               sums = simd::max(floor, sums + at.load(shift));
               at.store(y + i * width, residual ? sums + at.load(residual + i * width) : sums);
             });
    if (activation == kGelu) gelu(y, slope, count * outputs);
  }

 private:
  Block right_;
};

// Copies the gradient from before the activation to `target`, and adds its rows to `total`.
// `saved` is ReLU's output or GELU's slope.
inline void load_gradient(const float* grad, const float* saved, int activation, int count,
                          int outputs, Matrix target, float* total) {
  simd::for_vectors(outputs, [=](auto at) {
    Floats sum{};
    for (int i = 0; i < count; ++i) {
      Floats g = at.load(grad + i * outputs);
      if (activation == kRelu) g = at.load(saved + i * outputs) <= 0.f ? Floats{} : g;
      if (activation == kGelu) g *= at.load(saved + i * outputs);
      simd::store(target.row(i) + at.first, g);
      sum += g;
    }
    if (total) at.store(total, at.load(total) + sum);
  });
}

inline void load_rows(const float* source, int count, int columns, Matrix target) {
  for (int i = 0; i < count; ++i, source += columns)
    simd::for_vectors(columns,
                      [=](auto at) { simd::store(target.row(i) + at.first, at.load(source)); });
}

// Takes all three gradients from one reading of the rows.
class Backward : Layer {
 public:
  explicit Backward(const Layer& layer) : Layer(layer) {
    right_.reserve(outputs, inputs);
    load_rows(weight, outputs, inputs, right_);
  }

  int steps(int count) const { return tile_count(outputs, inputs) + tile_count(count, inputs); }

  // Adds to `grad_weight` and `grad_bias`. The latter, and the data of `grad_x`, may be null.
  void operator()(const float* x, int count, const float* saved, const float* grad, Into grad_x,
                  float* grad_weight, float* grad_bias, Lookahead& ahead) const {
    thread_local Block g, x_rows;
    g.reserve(kRows, outputs);
    x_rows.reserve(kRows, inputs);
    load_gradient(grad, saved, activation, count, outputs, g, grad_bias);
    load_rows(x, count, inputs, x_rows);
    multiply(g.transposed(), x_rows, outputs, inputs, count, ahead,
             Into{{grad_weight, inputs}, true});
    if (grad_x.target.data) multiply(g.left(), right_, count, inputs, outputs, ahead, grad_x);
  }

 private:
  Block right_;
};

}  // namespace meshseg::linear
