// Depthwise convolution of packed sequences on the GPU.
#include "depthwise_conv/taps.h"
#include "rows/packs.cuh"

namespace meshseg {
namespace {

constexpr int kThreads = 256;
constexpr int kRows = 8;  // of one thread

// One pack of channels of a convolution, for one thread.
template <class P>
struct Convolution {
  using Floats = Pack<float, P::kSize>;
  Rows x, out;
  Taps taps;
  int64_t pack, packs;
  const Floats* weights;
  Floats bias;

  // kRows rows whose taps all stay inside one sequence. A window slides over them in registers, so
  // each row of x is loaded and converted once.
  __device__ void interior(int64_t begin) const {
    typename P::Walk source(x, taps.source(begin, 0), pack);
    Floats window[kRows], sum[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      sum[r] = bias;
      if (r < kRows - 1) window[r] = source.next().floats();
    }
    const Floats* weight = weights;
    for (int first = 0; first < taps.count; first += kRows) {
      P ahead[kRows];  // all in flight together
#pragma unroll
      for (int k = 0; k < kRows; ++k) ahead[k] = first + k < taps.count ? source.next() : P{};
#pragma unroll
      for (int k = 0; k < kRows; ++k, weight += packs) {
        if (first + k == taps.count) break;
        window[(k + kRows - 1) % kRows] = ahead[k].floats();
        const Floats w = *weight;
#pragma unroll
        for (int r = 0; r < kRows; ++r) add_product(sum[r], w, window[(k + r) % kRows]);
      }
    }
#pragma unroll
    for (int r = 0; r < kRows; ++r) P::store(out, begin + r, pack, sum[r].values);
  }

  __device__ void edge(int64_t row, Segment sequence) const {
    Floats sum = bias;
#pragma unroll 1
    for (int k = taps.first(row, sequence); k < taps.stop(row, sequence); ++k)
      add_product(sum, weights[k * packs], P::load(x, taps.source(row, k), pack).floats());
    P::store(out, row, pack, sum.values);
  }

  __device__ static void add_product(Floats& sum, const Floats& a, const Floats& b) {
    for (int i = 0; i < P::kSize; ++i) sum.values[i] += a[i] * b[i];
  }
};

template <class P>
__global__ void __launch_bounds__(kThreads, 2)
    conv_kernel(Rows x, SegmentCursor cursor, Taps taps, int64_t packs, const float* weight,
                const float* bias, Rows out) {
  using Floats = typename Convolution<P>::Floats;
  const int64_t run = global_thread() / packs, pack = global_thread() - run * packs;
  const int64_t begin = run * kRows, end = min(begin + kRows, cursor.rows);
  if (begin >= end) return;
  Convolution<P> conv{x, out, taps, pack, packs, reinterpret_cast<const Floats*>(weight) + pack,
                      {}};
  for (int i = 0; bias && i < P::kSize; ++i) conv.bias.values[i] = bias[pack * P::kSize + i];

  cursor.seek(begin);
  if (taps.source(begin, 0) >= cursor.segment.begin &&
      taps.source(begin + kRows - 1, taps.count - 1) < cursor.segment.end)
    return conv.interior(begin);
#pragma unroll 1
  for (int64_t row = begin; row < end; ++row) {
    cursor.seek(row);
    conv.edge(row, cursor.segment);
  }
}

// A thread sums one pack of one tap over one run of rows. The tap after the last is the bias.
template <class P>
__global__ void __launch_bounds__(kThreads)
    sums_kernel(Rows x, SegmentCursor cursor, Taps taps, int64_t packs, Rows grad,
                int64_t rows_per_run, float* sums) {
  const int64_t item = global_thread(), pack = item % packs;
  const int k = static_cast<int>(item / packs % (taps.count + 1));
  const int64_t begin = item / packs / (taps.count + 1) * rows_per_run;
  if (begin >= cursor.rows) return;
  const int64_t end = min(begin + rows_per_run, cursor.rows);
  const bool is_bias = k == taps.count;
  const int shift = is_bias ? 0 : k - taps.left;

  float sum[P::kSize] = {};
  for (int64_t next = begin; next < end; next = max(next + 1, cursor.segment.end)) {
    cursor.seek(next);
    const int64_t stop = min(end, cursor.segment.end - max(shift, 0));
#pragma unroll 4
    for (int64_t t = max(next, cursor.segment.begin - shift); t < stop; ++t) {
      const P g = P::load(grad, t, pack), values = P::load(x, t + shift, pack);
      for (int i = 0; i < P::kSize; ++i) sum[i] += g[i] * (is_bias ? 1.f : values[i]);
    }
  }
  for (int i = 0; i < P::kSize; ++i) sums[item * P::kSize + i] = sum[i];
}

// `weight` is [taps, channels], aligned to 16 bytes.
void depthwise_conv(const Context& context, Rows x, int64_t rows, int64_t channels,
                    const int64_t* offsets, int64_t sequences, int tap_count, int left,
                    const float* weight, const float* bias, Rows out) {
  with_pack_type<4>({x, out}, channels, [&](auto type) {
    using P = decltype(type);
    const int64_t packs = channels / P::kSize;
    const Grid grid{ceil_div(ceil_div(rows, kRows) * packs, kThreads), kThreads};
    launch(context, conv_kernel<P>, grid, x, SegmentCursor{offsets, sequences, rows},
           Taps{tap_count, left}, packs, weight, bias, out);
  });
}

// `sums` is [runs, taps + 1, channels]: each run's share of the weight's gradient, then the bias's.
void depthwise_conv_sums(const Context& context, Rows x, int64_t rows, int64_t channels,
                         const int64_t* offsets, int64_t sequences, int tap_count, int left,
                         Rows grad, int64_t rows_per_run, float* sums) {
  with_pack_type<8>({x, grad}, channels, [&](auto type) {
    using P = decltype(type);
    const int64_t packs = channels / P::kSize;
    const int64_t items = ceil_div(rows, rows_per_run) * (tap_count + 1) * packs;
    launch(context, sums_kernel<P>, {ceil_div(items, kThreads), kThreads}, x,
           SegmentCursor{offsets, sequences, rows}, Taps{tap_count, left}, packs, grad,
           rows_per_run, sums);
  });
}

}  // namespace

MESHSEG_EXPORT(depthwise_conv);
MESHSEG_EXPORT(depthwise_conv_sums);

}  // namespace meshseg
