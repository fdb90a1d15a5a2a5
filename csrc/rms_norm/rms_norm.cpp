// RMSNorm on the CPU, where torch takes a pass over memory for each step of the formula.
#include "runtime/lanes.h"
#include "runtime/pages.h"
#include "runtime/parallel.h"

namespace meshseg {
namespace {

using simd::Floats;
using simd::kLanes;

constexpr int64_t kRowsPerRun = 256;

// Lane i is for row i of `x`.
Floats inverse_rms(const float* x, int count, int64_t channels, float eps) {
  const auto square = [=](int i, auto at) {
    const Floats value = at.load(x + i * channels);
    return value * value;
  };
  return simd::inverse_root(simd::row_means(count, channels, square) + eps);
}

void rms_norm(const Context& context, const float* x, int64_t rows, int64_t channels,
              const float* weight, float eps, float* out) {
  prepare_result(out, rows, channels);
  parallel_for(context, rows, kRowsPerRun, [=](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kLanes) {
      const int count = std::min<int64_t>(end - first, kLanes);
      const Floats scales = inverse_rms(x + first * channels, count, channels, eps);
      for (int i = 0; i < count; ++i) {
        const float *row = x + (first + i) * channels, scale = scales[i];
        float* y = out + (first + i) * channels;
        simd::for_vectors(channels, [=](auto at) {
          at.fetch(row + kLanes * channels), at.fetch(y + kLanes * channels);
          at.store(y, at.load(row) * scale * at.load(weight));
        });
      }
    }
  });
}

// `sums` is [runs, channels]: each run's share of the weight's gradient.
void rms_norm_backward(const Context& context, const float* x, int64_t rows, int64_t channels,
                       const float* weight, float eps, const float* grad, float* grad_x,
                       int64_t rows_per_run, float* sums) {
  prepare_result(grad_x, rows, channels);
  parallel_for(context, rows, rows_per_run, [=](int64_t begin, int64_t end) {
    float* sum = sums + begin / rows_per_run * channels;
    std::fill_n(sum, channels, 0.f);
    for (int64_t first = begin; first < end; first += kLanes) {
      const int count = std::min<int64_t>(end - first, kLanes);
      const float *values = x + first * channels, *g = grad + first * channels;
      float* dx = grad_x + first * channels;
      const Floats scales = inverse_rms(values, count, channels, eps);
      const Floats along_x =
          scales * scales * simd::row_means(count, channels, [=](int i, auto at) {
            const Floats scaled = at.load(g + i * channels) * at.load(weight);
            at.store(dx + i * channels, scaled);
            return scaled * at.load(values + i * channels);
          });
      for (int64_t i = 0, row = 0; i < count; ++i, row += channels) {
        simd::for_vectors(channels, [=, scale = scales[i], along = along_x[i]](auto at) {
          const Floats value = at.load(values + row);
          const int64_t next = row + kLanes * channels;
          at.fetch(values + next), at.fetch(g + next), at.fetch(dx + next);
          at.store(dx + row, (at.load(dx + row) - value * along) * scale);
          at.store(sum, at.load(sum) + at.load(g + row) * (value * scale));
        });
      }
    }
  });
}

}  // namespace

MESHSEG_EXPORT(rms_norm);
MESHSEG_EXPORT(rms_norm_backward);

}  // namespace meshseg
