// Moving whole segments of rows, and the moments of segments of bytes.
#pragma once

#include "runtime/export.h"

namespace meshseg::segments {

constexpr int kMostChannels = 5;
constexpr int64_t kRowsIn32Bits = 1 << 15;

struct CopySegments {
  const uint8_t* source;
  int64_t source_rows;
  const int64_t* source_starts;
  uint8_t* target;
  int64_t target_rows;
  const int64_t *target_starts, *lengths;
  int64_t row_bytes;

  MESHSEG_WORKER void operator()(int64_t item, int lane, int lanes) const {
    const int64_t from = clamp<int64_t>(source_starts[item], 0, source_rows);
    const int64_t to = clamp<int64_t>(target_starts[item], 0, target_rows);
    const int64_t room =
        source_rows - from < target_rows - to ? source_rows - from : target_rows - to;
    const int64_t bytes = clamp<int64_t>(lengths[item], 0, room) * row_bytes;
    const uint8_t* __restrict in = source + from * row_bytes;
    uint8_t* __restrict out = target + to * row_bytes;
    for (int64_t byte = lane; byte < bytes; byte += lanes) out[byte] = in[byte];
  }
};

inline void copy_segments(const Context& context, const uint8_t* source, int64_t source_rows,
                          const int64_t* source_starts, uint8_t* target, int64_t target_rows,
                          const int64_t* target_starts, const int64_t* lengths, int64_t count,
                          int64_t row_bytes) {
  for_each_item<32>(context, count,
                    CopySegments{source, source_rows, source_starts, target, target_rows,
                                 target_starts, lengths, row_bytes});
}

// The sums are integers, so they are exact.
template <int C>
struct Moments {
  const uint8_t* values;
  int64_t rows;
  const int64_t* offsets;
  float *means, *covariances;

  MESHSEG_WORKER void operator()(int64_t item, int, int) const {
    const Segment segment = segment_at(offsets, item, rows);
    int64_t sums[C] = {}, products[C][C] = {};
    for (int64_t first = segment.begin; first < segment.end; first += kRowsIn32Bits)
      add_rows(first, clamp(first + kRowsIn32Bits, first, segment.end), sums, products);
    const double count = segment.size(), share = count ? 1 / (255 * count) : 0;
    for (int a = 0; a < C; ++a) {
      means[item * C + a] = sums[a] * share;
      for (int b = 0; b <= a; ++b) {
        const double spread = products[a][b] * count - static_cast<double>(sums[a]) * sums[b];
        const float covariance = spread * share * share;
        covariances[(item * C + a) * C + b] = covariances[(item * C + b) * C + a] = covariance;
      }
    }
  }

  // Whole rows of products, so that each is one vector.
  MESHSEG_WORKER void add_rows(int64_t first, int64_t last, int64_t (&sums)[C],
                               int64_t (&products)[C][C]) const {
    constexpr int kWidth = C <= 4 ? 4 : 8;
    int32_t totals[C + 1][kWidth] = {};
    for (int64_t row = first; row < last; ++row) {
      int32_t texel[kWidth] = {};
      for (int c = 0; c < C; ++c) texel[c] = values[row * C + c];
      for (int a = 0; a <= C; ++a)
        for (int b = 0; b < kWidth; ++b) totals[a][b] += (a < C ? texel[a] : 1) * texel[b];
    }
    for (int a = 0; a < C; ++a) {
      sums[a] += totals[C][a];
      for (int b = 0; b <= a; ++b) products[a][b] += totals[a][b];
    }
  }
};

template <int C>
void moments_from(const Context& context, const uint8_t* values, int64_t rows, int channels,
                  const int64_t* offsets, int64_t count, float* means, float* covariances) {
  if (channels == C)
    return for_each_item<1>(context, count, Moments<C>{values, rows, offsets, means, covariances});
  if constexpr (C < kMostChannels)
    moments_from<C + 1>(context, values, rows, channels, offsets, count, means, covariances);
}

constexpr auto texel_moments = moments_from<1>;

MESHSEG_EXPORT(copy_segments);
MESHSEG_EXPORT(texel_moments);

}  // namespace meshseg::segments
