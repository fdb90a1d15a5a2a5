// Depthwise convolution of packed sequences on the CPU.
#include "depthwise_conv/taps.h"
#include "runtime/pages.h"
#include "runtime/parallel.h"
#include "runtime/simd.h"

namespace meshseg {
namespace {

constexpr int64_t kRowsPerRun = 256;

template <class T>
void add_products(float* __restrict sum, const T* a, const T* b, int64_t channels) {
  for (int64_t c = 0; c < channels; ++c) sum[c] += to_float(a[c]) * to_float(b[c]);
}

// One output row. `x` and `weight` point at its first tap inside the sequence.
template <class T>
struct Window {
  const T* x;
  int64_t x_stride;
  const float *weight, *bias;
  int64_t channels;
  int taps;

  static simd::Floats load(const T* source) {
    if constexpr (std::is_same_v<T, float>) return simd::load(source);
    simd::Floats values;
    for (int lane = 0; lane < simd::kLanes; ++lane) values[lane] = to_float(source[lane]);
    return values;
  }

  // Writes blocks of N vectors from channel `c` on, summed in registers; returns where it stopped.
  template <int N>
  int64_t write_blocks(int64_t c, T* out) const {
    using simd::kLanes;
    for (; c + N * kLanes <= channels; c += N * kLanes) {
      simd::Floats sum[N];
      for (int i = 0; i < N; ++i) sum[i] = simd::load(bias + c + i * kLanes);
      for (int k = 0; k < taps; ++k)
        for (int i = 0; i < N; ++i)
          sum[i] += simd::load(weight + k * channels + c + i * kLanes) *
                    load(x + k * x_stride + c + i * kLanes);
      for (int i = 0; i < N; ++i)
        for (int lane = 0; lane < kLanes; ++lane)
          out[c + i * kLanes + lane] = from_float<T>(sum[i][lane]);
    }
    return c;
  }

  void write(T* out) const {
    for (int64_t c = write_blocks<1>(write_blocks<4>(0, out), out); c < channels; ++c) {
      float sum = bias[c];
      for (int k = 0; k < taps; ++k)
        sum += weight[k * channels + c] * to_float(x[k * x_stride + c]);
      out[c] = from_float<T>(sum);
    }
  }
};

// `weight` is [taps, channels].
void depthwise_conv(const Context& context, Rows x, int64_t rows, int64_t channels,
                    const int64_t* offsets, int64_t sequences, int tap_count, int left,
                    const float* weight, const float* bias, Rows out) {
  const Taps taps{tap_count, left};
  prepare_result(out, rows);
  const std::vector<float> zeros(channels);
  if (!bias) bias = zeros.data();
  with_float_type(x.dtype, [&](auto type) {
    using T = decltype(type);
    parallel_for(context, rows, kRowsPerRun, [&](int64_t begin, int64_t end) {
      SegmentCursor cursor{offsets, sequences, rows};
      for (int64_t t = begin; t < end; ++t) {
        cursor.seek(t);
        const int first = taps.first(t, cursor.segment), stop = taps.stop(t, cursor.segment);
        const T* source = x.row<T>(taps.source(t, first));
        const Window<T> window{source, x.stride, weight + first * channels,
                               bias,   channels, stop - first};
        window.write(out.row<T>(t));
      }
    });
  });
}

// `sums` is [runs, taps + 1, channels]: each run's share of the weight's gradient, then the bias's.
void depthwise_conv_sums(const Context& context, Rows x, int64_t rows, int64_t channels,
                         const int64_t* offsets, int64_t sequences, int tap_count, int left,
                         Rows grad, int64_t rows_per_run, float* sums) {
  const Taps taps{tap_count, left};
  const int64_t run_size = (tap_count + 1) * channels;
  with_float_type(x.dtype, [&](auto type) {
    using T = decltype(type);
    parallel_for(context, rows, rows_per_run, [&](int64_t begin, int64_t end) {
      SegmentCursor cursor{offsets, sequences, rows};
      float* sum = sums + begin / rows_per_run * run_size;
      std::fill_n(sum, run_size, 0.f);
      for (int64_t t = begin; t < end; ++t) {
        cursor.seek(t);
        const T* g = grad.row<T>(t);
        const int stop = taps.stop(t, cursor.segment);
        for (int k = taps.first(t, cursor.segment); k < stop; ++k)
          add_products(sum + k * channels, g, x.row<T>(taps.source(t, k)), channels);
        for (int64_t c = 0; c < channels; ++c) sum[tap_count * channels + c] += to_float(g[c]);
      }
    });
  });
}

}  // namespace

MESHSEG_EXPORT(depthwise_conv);
MESHSEG_EXPORT(depthwise_conv_sums);

}  // namespace meshseg
