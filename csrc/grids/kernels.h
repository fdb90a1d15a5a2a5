// Sums and minima over blocks of neighbouring cells of a sparse grid.
#pragma once

#include <cmath>

#include "runtime/export.h"

namespace meshseg::grids {

constexpr int kBits = 21;  // of a key, for each axis
constexpr int kCellsPerItem = 16;
constexpr int kChannelLanes = 4;
constexpr int kMostChannels = 8;  // in one pass

// A block is `lines` lines of three cells along the last axis, and each line is one span of keys.
struct FindSpans {
  const int64_t* keys;
  int64_t count;
  int lines;
  int32_t* spans;  // [count, lines, 2]

  MESHSEG_WORKER void operator()(int64_t item, int lane, int lanes) const {
    const int64_t first = item * kCellsPerItem, last = clamp(first + kCellsPerItem, first, count);
    for (int line = lane; line < lines; line += lanes) {
      const int64_t x = lines == 9 ? line / 3 - 1 : 0, y = line % 3 - 1;
      const int64_t shift = (x * (1 << kBits) + y) * (1 << kBits);
      int64_t begin = 0;
      for (int64_t cell = first; cell < last; ++cell) {
        const int64_t lowest = keys[cell] + shift - 1;
        begin = first_from(lowest, cell == first ? cell : begin);
        int64_t end = begin;
        for (int i = 0; i < 3; ++i) end += end < count && keys[end] - 2 <= lowest;
        spans[(cell * lines + line) * 2] = begin;
        spans[(cell * lines + line) * 2 + 1] = end;
      }
    }
  }

  // The first key that is at least `lowest`, by steps that double from `guess`.
  MESHSEG_WORKER int64_t first_from(int64_t lowest, int64_t guess) const {
    int64_t low = guess, high = guess;
    for (int64_t step = 1; low > 0 && keys[low - 1] >= lowest; step *= 2)
      high = low - 1, low = clamp<int64_t>(low - step, 0, count);
    for (int64_t step = 1; high < count && keys[high] < lowest; step *= 2)
      low = high + 1, high = clamp<int64_t>(high + step, 0, count);
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      (keys[middle] < lowest ? low : high) = middle + (keys[middle] < lowest);
    }
    return low;
  }
};

inline void find_spans(const Context& context, const int64_t* keys, int64_t count, int lines,
                       int32_t* spans) {
  const FindSpans find{keys, count, lines, spans};
  for_each_item<4>(context, ceil_div(count, kCellsPerItem), find);
}

// Output row i combines `lines` spans of rows, in order. `order` may stand between them and `x`.
template <class In, bool Minimum>
struct PoolSpans {
  Rows x;
  int64_t rows, channels;
  const int64_t* order;
  const int32_t* spans;
  int lines;
  double* out;

  MESHSEG_WORKER void operator()(int64_t item, int lane, int lanes) const {
    // A lone lane takes more at once, because each pass mispredicts the ends of short spans.
    const int width = lanes == 1 ? kMostChannels : kMostChannels / 2;
    for (int64_t first = width * lane; first < channels; first += width * lanes)
      pool<kMostChannels>(item, first, clamp<int64_t>(channels - first, 1, width));
  }

  // `count` channels, at most `Width`, which stay in registers.
  template <int Width>
  MESHSEG_WORKER void pool(int64_t item, int64_t first, int count) const {
    if constexpr (Width > 1) {
      if (count < Width) return pool<Width - 1>(item, first, count);
    }
    double pooled[Width];
    for (double& value : pooled) value = Minimum ? INFINITY : 0;
    for (int64_t span = item * lines; span < (item + 1) * lines; ++span) {
      const int64_t end = clamp<int64_t>(spans[2 * span + 1], 0, rows);
      for (int64_t entry = clamp<int64_t>(spans[2 * span], 0, rows); entry < end; ++entry) {
        const In* row =
            x.row<In>(order ? clamp<int64_t>(order[entry], 0, rows - 1) : entry) + first;
        for (int c = 0; c < Width; ++c)
          pooled[c] = !Minimum ? pooled[c] + row[c] : row[c] < pooled[c] ? row[c] : pooled[c];
      }
    }
    for (int c = 0; c < Width; ++c) out[item * channels + first + c] = pooled[c];
  }
};

inline void pool_spans(const Context& context, Rows x, int64_t rows, int64_t channels,
                       const int64_t* order, const int32_t* spans, int64_t count, int lines,
                       bool minimum, double* out) {
  const auto run = [&](auto pool) {
    pool = {x, rows, channels, order, spans, lines, out};
    for_each_item<kChannelLanes>(context, count, pool);
  };
  if (x.dtype == Dtype::kFloat64)
    return minimum ? run(PoolSpans<double, true>{}) : run(PoolSpans<double, false>{});
  minimum ? run(PoolSpans<float, true>{}) : run(PoolSpans<float, false>{});
}

MESHSEG_EXPORT(find_spans);
MESHSEG_EXPORT(pool_spans);

}  // namespace meshseg::grids
