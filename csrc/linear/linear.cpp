// A narrow linear layer on the CPU, with its bias, activation and residual in the same pass.
//
// The weights stay in the cache and the rows stream past them. The backward pass takes all three
// gradients from one reading of the rows.
#include <cmath>

#include "runtime/pages.h"
#include "runtime/parallel.h"
#include "runtime/product.h"

namespace meshseg {
namespace {

using simd::Floats;

constexpr int kRows = 8 * kTileRows;  // at a time

enum Activation { kNone, kRelu, kGelu };  // in the order of ACTIVATIONS in reference.py

// The normal distribution's tail beyond x is density(x) * t * P(t), with t = 1 / (1 + kPace * x).
// P, highest power first, is fitted to within 4e-08 of its value for x from 0 to 6.
constexpr float kPace = 0.28f;
constexpr float kTail[] = {9.461707779e-02f, -5.191339573e-01f, 9.432973253e-01f, -5.687901303e-01f,
                           5.786495687e-01f, 1.472826435e-01f,  2.987535497e-01f, 2.786380250e-01f};

// GELU in place, and its slope if `slope` is not null.
void gelu(float* values, float* slope, int64_t count) {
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

// `weight` is [outputs, inputs]. `bias`, `residual` and `slope` may be null.
void linear_forward(const Context& context, const float* x, const float* weight, int64_t rows,
                    int inputs, int outputs, int activation, const float* bias,
                    const float* residual, float* out, float* slope) {
  Block right;
  right.reserve(inputs + 1, outputs);
  for (int i = 0; i < inputs; ++i)
    for (int o = 0; o < outputs; ++o) right.row(i)[o] = weight[o * inputs + i];
  const float* shift = bias ? bias : right.row(inputs);  // zeros
  const Floats floor = simd::splat(activation == kRelu ? 0.f : -INFINITY);
  for (float* result : {out, slope}) prepare_result(result, rows, outputs);
  parallel_for(context, rows, 4 * kRows, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kRows) {
      const int count = std::min<int64_t>(end - first, kRows);
      const int next = std::min<int64_t>(rows - first - count, kRows);
      Lookahead ahead(tile_count(count, outputs));
      ahead.add(row_of(x, first + count, inputs), next * inputs);
      for (const float* wide : {residual, static_cast<const float*>(out)})
        ahead.add(row_of(wide, first + count, outputs), next * outputs);
      const float* added = row_of(residual, first, outputs);
      float* y = row_of(out, first, outputs);
      multiply({x + first * inputs, inputs, 1}, right, count, outputs, inputs, ahead,
               [=](int64_t i, auto at, Floats sums) {
                 sums = simd::max(floor, sums + at.load(shift));
                 at.store(y + i * outputs, added ? sums + at.load(added + i * outputs) : sums);
               });
      if (activation == kGelu) gelu(y, row_of(slope, first, outputs), count * outputs);
    }
  });
}

// Copies the gradient from before the activation to `target`, and adds its rows to `total`.
// `saved` is ReLU's output or GELU's slope.
void load_gradient(const float* grad, const float* saved, int activation, int count, int outputs,
                   Matrix target, float* total) {
  simd::for_vectors(outputs, [=](auto at) {
    Floats sum{};
    for (int i = 0; i < count; ++i) {
      Floats g = at.load(grad + i * outputs);
      if (activation == kRelu) g = at.load(saved + i * outputs) <= 0.f ? Floats{} : g;
      if (activation == kGelu) g *= at.load(saved + i * outputs);
      simd::store(target.row(i) + at.first, g);
      sum += g;
    }
    at.store(total, at.load(total) + sum);
  });
}

void load_rows(const float* source, int count, int columns, Matrix target) {
  for (int i = 0; i < count; ++i, source += columns)
    simd::for_vectors(columns,
                      [=](auto at) { simd::store(target.row(i) + at.first, at.load(source)); });
}

// `sums` is [runs, outputs * (inputs + 1)]: each run's share of the weight's gradient, and then
// of the bias's. `grad_x` may be null.
void linear_backward(const Context& context, const float* x, const float* weight, int64_t rows,
                     int inputs, int outputs, int activation, const float* saved, const float* grad,
                     float* grad_x, int64_t run, float* sums) {
  Block right;
  right.reserve(outputs, inputs);
  load_rows(weight, outputs, inputs, right);
  prepare_result(grad_x, rows, inputs);
  parallel_for(context, rows, run, [&](int64_t begin, int64_t end) {
    thread_local Block g, x_rows;
    g.reserve(kRows, outputs);
    x_rows.reserve(kRows, inputs);
    const Matrix grad_weight{sums + begin / run * outputs * (inputs + 1), inputs};
    float* grad_bias = grad_weight.row(outputs);
    std::fill_n(grad_bias, outputs, 0.f);
    for (int64_t first = begin; first < end; first += kRows) {
      const int count = std::min<int64_t>(end - first, kRows);
      const int next = std::min<int64_t>(rows - first - count, kRows);
      load_gradient(grad + first * outputs, row_of(saved, first, outputs), activation, count,
                    outputs, g, grad_bias);
      load_rows(x + first * inputs, count, inputs, x_rows);
      Lookahead ahead(tile_count(outputs, inputs) + (grad_x ? tile_count(count, inputs) : 0));
      for (const float* wide : {grad, saved})
        ahead.add(row_of(wide, first + count, outputs), next * outputs);
      for (const float* narrow : {x, static_cast<const float*>(grad_x)})
        ahead.add(row_of(narrow, first + count, inputs), next * inputs);
      multiply(g.transposed(), x_rows, outputs, inputs, count, ahead,
               Into{grad_weight, first > begin});
      if (grad_x)
        multiply(g.left(), right, count, inputs, outputs, ahead,
                 Into{{grad_x + first * inputs, inputs}});
    }
  });
}

}  // namespace

MESHSEG_EXPORT(linear_forward);
MESHSEG_EXPORT(linear_backward);

}  // namespace meshseg
