// Bias, dropout, residual and layer norm in one pass over the rows.
//
// The backward pass recomputes the mask and the statistics. Each step covers as many rows as a
// vector has lanes, so that their sums share the work across lanes.
#include <cmath>
#include <vector>

#include "runtime/lanes.h"
#include "runtime/pages.h"
#include "runtime/parallel.h"

namespace meshseg {
namespace {

using simd::Floats;
using simd::kLanes;

constexpr int kMaskShift = 8;  // 32 - MASK_BITS in reference.py

uint32_t hash(uint32_t x) {
  x = (x ^ x >> 16) * 0x21F0AAADu;
  x = (x ^ x >> 15) * 0x735A2D97u;
  return x ^ x >> 15;
}

struct Inputs {
  const float *x, *branch, *branch_bias;
  const int64_t* seed;
  int columns, threshold;
  float scale, eps;
};

// kLanes rows of the sum, less their means, with dropout's factors and 1 / deviation.
class Group {
 public:
  explicit Group(const Inputs& in)
      : in_(in), centred_(kLanes * in.columns), factors_(centred_.size(), 1) {}

  float* centred() { return centred_.data(); }
  const float* factors() const { return factors_.data(); }

  // Returns each row's 1 / deviation.
  Floats load(int64_t first, int count) {
    const int64_t columns = in_.columns;
    const float *x = in_.x + first * columns, *branch = in_.branch + first * columns;
    const float *bias = in_.branch_bias, *factor = factors();
    float* total = centred();
    for (int i = 0; in_.seed && i < count; ++i) draw_factors(first + i, &factors_[i * columns]);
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
    return simd::inverse_root(variance + in_.eps);
  }

 private:
  void draw_factors(int64_t row, float* __restrict factor) const {
    const uint32_t key = hash(hash(row) + *in_.seed);
    for (int c = 0; c < in_.columns; ++c)
      factor[c] = static_cast<int>(hash(key + c) >> kMaskShift) >= in_.threshold ? in_.scale : 0;
  }

  const Inputs in_;
  std::vector<float> centred_, factors_;
};

void residual_norm_forward(const Context& context, const float* x, const float* branch,
                           const float* branch_bias, const float* weight, const float* bias,
                           float* out, const int64_t* seed, int64_t rows, int columns,
                           int threshold, float scale, float eps, int run) {
  const Inputs inputs{x, branch, branch_bias, seed, columns, threshold, scale, eps};
  prepare_result(out, rows, columns);
  parallel_for(context, rows, run, [=](int64_t begin, int64_t end) {
    Group group(inputs);
    for (int64_t first = begin; first < end; first += kLanes) {
      const int count = std::min<int64_t>(end - first, kLanes);
      const Floats inverse = group.load(first, count);
      for (int i = 0; i < count; ++i) {
        const float *centred = group.centred() + i * columns, factor = inverse[i];
        float* y = out + (first + i) * columns;
        simd::for_vectors(columns, [=](auto at) {
          at.fetch(y + kLanes * columns);
          at.store(y, at.load(centred) * factor * at.load(weight) + at.load(bias));
        });
      }
    }
  });
}

// `sums` is [runs, 3, columns]: each run's share of the gradients of branch_bias, weight and bias.
void residual_norm_backward(const Context& context, const float* x, const float* branch,
                            const float* branch_bias, const float* weight, const float* grad,
                            float* dx, float* d_branch, float* sums, const int64_t* seed,
                            int64_t rows, int columns, int threshold, float scale, float eps,
                            int run) {
  const Inputs inputs{x, branch, branch_bias, seed, columns, threshold, scale, eps};
  for (float* result : {dx, d_branch}) prepare_result(result, rows, columns);
  parallel_for(context, rows, run, [=](int64_t begin, int64_t end) {
    Group group(inputs);
    float* totals = sums + begin / run * 3 * columns;
    std::fill_n(totals, 3 * columns, 0.f);
    for (int64_t first = begin; first < end; first += kLanes) {
      const int count = std::min<int64_t>(end - first, kLanes);
      const Floats inverse = group.load(first, count);
      const float *centred = group.centred(), *factors = group.factors();
      const float* g = grad + first * columns;
      float *to_x = dx + first * columns, *to_branch = d_branch + first * columns;
      const auto scaled = [=](int i, auto at) {
        const Floats product = at.load(g + i * columns) * at.load(weight);
        at.store(to_x + i * columns, product);
        return product;
      };
      const auto projected = [=](int i, auto at) {
        const int64_t next = (kLanes + i) * int64_t{columns};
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
  });
}

}  // namespace

MESHSEG_EXPORT(residual_norm_forward);
MESHSEG_EXPORT(residual_norm_backward);

}  // namespace meshseg
