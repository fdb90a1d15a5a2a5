// Bias, dropout, residual and layer norm in one pass over some rows.
//
// The backward pass recomputes the mask and the statistics. Each step covers as many rows as a
// vector has lanes, so that their sums share the work across lanes.
#pragma once

#include <algorithm>
#include <vector>

#include "runtime/lanes.h"

namespace meshseg::norm {

using simd::Floats;
using simd::kLanes;

constexpr int kMaskShift = 8;  // 32 - MASK_BITS in reference.py

inline uint32_t hash(uint32_t x) {
  x = (x ^ x >> 16) * 0x21F0AAADu;
  x = (x ^ x >> 15) * 0x735A2D97u;
  return x ^ x >> 15;
}

struct Parameters {
  const float *branch_bias, *weight, *bias;
  int columns;
  float eps;
  const int64_t* seed = nullptr;  // without one, nothing drops out
  int threshold = 0;
  float scale = 1;
};

// Some rows of the inputs. `first` is their place among all rows, on which the mask depends.
struct Inputs {
  const float *x, *branch;
  int64_t first, count;
};

// One thread's working memory for a layer.
class Norm {
 public:
  explicit Norm(const Parameters& layer)
      : layer_(layer), centred_(kLanes * layer.columns), factors_(centred_.size(), 1) {}

  __attribute__((noinline)) void forward(Inputs rows, float* out) {
    const int64_t columns = layer_.columns;
    const float *weight = layer_.weight, *bias = layer_.bias;
    for (int64_t done = 0; done < rows.count; done += kLanes) {
      const int count = std::min<int64_t>(rows.count - done, kLanes);
      const Floats inverse = load(rows, done, count);
      for (int i = 0; i < count; ++i) {
        const float *centred = &centred_[i * columns], factor = inverse[i];
        float* y = out + (done + i) * columns;
        simd::for_vectors(columns, [=](auto at) {
          at.fetch(y + kLanes * columns);
          at.store(y, at.load(centred) * factor * at.load(weight) + at.load(bias));
        });
      }
    }
  }

  // Adds to `totals` [3, columns]: the gradients of branch_bias, weight and bias.
  __attribute__((noinline)) void backward(Inputs rows, const float* grad, float* dx,
                                          float* d_branch, float* totals) {
    for (int64_t done = 0; done < rows.count; done += kLanes) {
      const int count = std::min<int64_t>(rows.count - done, kLanes);
      const int64_t start = done * layer_.columns;
      differentiate(count, load(rows, done, count), grad + start, dx + start, d_branch + start,
                    totals);
    }
  }

 private:
  // Finds the sums less their means, and dropout's factors. Returns each row's 1 / deviation.
  Floats load(Inputs rows, int64_t done, int count) {
    const int64_t columns = layer_.columns;
    const float *x = rows.x + done * columns, *branch = rows.branch + done * columns;
    const float *bias = layer_.branch_bias, *factor = factors_.data();
    float* total = centred_.data();
    for (int i = 0; layer_.seed && i < count; ++i)
      draw_factors(rows.first + done + i, &factors_[i * columns]);
    const Floats mean = simd::row_means(count, columns, [=](int i, auto at) {
      const int64_t row = i * columns;
      const Floats added = (at.load(branch + row) + at.load(bias)) * at.load(factor + row);
      const Floats sum = at.load(x + row) + added;
      at.store(total + row, sum);
      return sum;
    });
    const Floats variance = simd::row_means(count, columns, [=](int i, auto at) {
      const Floats offset = at.only(at.load(total + i * columns) - mean[i]);
      at.store(total + i * columns, offset);
      at.fetch(x + (kLanes + i) * columns), at.fetch(branch + (kLanes + i) * columns);
      return offset * offset;
    });
    return simd::inverse_root(variance + layer_.eps);
  }

  void differentiate(int count, Floats inverse, const float* g, float* to_x, float* to_branch,
                     float* totals) const {
    const int64_t columns = layer_.columns;
    const float *centred = centred_.data(), *factors = factors_.data(), *weight = layer_.weight;
    const auto scaled = [=](int i, auto at) {
      const Floats product = at.load(g + i * columns) * at.load(weight);
      at.store(to_x + i * columns, product);
      return product;
    };
    const auto projected = [=](int i, auto at) {
      const int64_t next = (kLanes + i) * columns;
      at.fetch(g + next), at.fetch(to_x + next), at.fetch(to_branch + next);
      return at.load(to_x + i * columns) * at.load(centred + i * columns);
    };
    const Floats mean = simd::row_means(count, columns, scaled);
    const Floats along = simd::row_means(count, columns, projected) * inverse * inverse;
    // A group's rows are summed first, which keeps the rounding error of a long sum down.
    float means[kLanes], slopes[kLanes], scales[kLanes];
    simd::store(means, mean), simd::store(slopes, along), simd::store(scales, inverse);
    simd::for_vectors(columns, [&](auto at) {
      Floats recent[3] = {};
      for (int64_t i = 0, row = 0; i < count; ++i, row += columns) {
        const Floats offset = at.load(centred + row), incoming = at.load(g + row);
        const Floats d = (at.load(to_x + row) - means[i] - offset * slopes[i]) * scales[i];
        const Floats dropped = d * at.load(factors + row);
        at.store(to_x + row, d);
        at.store(to_branch + row, dropped);
        recent[0] += dropped;
        recent[1] += incoming * (offset * scales[i]);
        recent[2] += incoming;
      }
      for (int k = 0; k < 3; ++k)
        at.store(totals + k * columns, at.load(totals + k * columns) + recent[k]);
    });
  }

  void draw_factors(int64_t row, float* __restrict factor) const {
    const uint32_t key = hash(hash(row) + *layer_.seed);
    for (int c = 0; c < layer_.columns; ++c)
      factor[c] =
          static_cast<int>(hash(key + c) >> kMaskShift) >= layer_.threshold ? layer_.scale : 0;
  }

  const Parameters layer_;
  std::vector<float> centred_, factors_;  // [kLanes, columns]
};

}  // namespace meshseg::norm
