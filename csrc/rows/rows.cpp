// Sums of listed rows, and their transpose for segments, on the CPU.
#include "rows/lists.h"
#include "runtime/pages.h"
#include "runtime/parallel.h"
#include "runtime/simd.h"

namespace meshseg {
namespace {

constexpr int64_t kElementsPerRun = 1 << 16;

int64_t rows_per_run(int64_t elements_per_row) { return kElementsPerRun / elements_per_row + 1; }

template <class T>
void sum_list(Rows x, const RowLists& lists, Segment list, float scale, int64_t channels,
              float* __restrict sum, T* __restrict out) {
  if (list.size() == 0) return void(std::fill_n(out, channels, T{}));
  const T* first = x.row<T>(lists.source(list.begin));
  for (int64_t c = 0; c < channels; ++c) sum[c] = to_float(first[c]);
  for (int64_t entry = list.begin + 1; entry < list.end; ++entry) {
    const T* row = x.row<T>(lists.source(entry));
    for (int64_t c = 0; c < channels; ++c) sum[c] += to_float(row[c]);
  }
  for (int64_t c = 0; c < channels; ++c) out[c] = from_float<T>(sum[c] * scale);
}

// Float32 rows are summed in registers, kVectors at a time from column `first`. Returns where it
// stopped. `rows` are the list's.
template <int kVectors>
int64_t sum_vectors(const float* const* rows, int count, float scale, int64_t first,
                    int64_t channels, float* out) {
  using simd::kLanes;
  for (; first + kVectors * kLanes <= channels; first += kVectors * kLanes) {
    simd::Floats sums[kVectors];
    for (int j = 0; j < kVectors; ++j) sums[j] = simd::load(rows[0] + first + j * kLanes);
    for (int i = 1; i < count; ++i)
      for (int j = 0; j < kVectors; ++j) sums[j] += simd::load(rows[i] + first + j * kLanes);
    for (int j = 0; j < kVectors; ++j) simd::store(out + first + j * kLanes, sums[j] * scale);
  }
  return first;
}

// The same sums as `sum_list`, for the common case. Returns whether this was it.
bool sum_short_list(Rows x, const RowLists& lists, Segment list, float scale, int64_t channels,
                    float* out) {
  constexpr int kLongest = 16;
  const int64_t count = list.size();
  if (count < 1 || count > kLongest || channels % simd::kLanes) return false;
  const float* rows[kLongest];
  for (int i = 0; i < count; ++i) rows[i] = x.row<float>(lists.source(list.begin + i));
  const int64_t done = sum_vectors<4>(rows, count, scale, 0, channels, out);
  sum_vectors<1>(rows, count, scale, done, channels, out);
  return true;
}

void sum_rows(const Context& context, Rows x, int64_t rows, int64_t channels,
              const int64_t* offsets, const int64_t* sources, int64_t entries, int64_t divisor,
              Rows out, int64_t count) {
  prepare_result(out, count);
  const RowLists lists{offsets, sources, count, entries, rows};
  const int64_t grain = rows_per_run((lists.length + 1) * channels);
  with_float_type(x.dtype, [&](auto type) {
    using T = decltype(type);
    parallel_for(context, count, grain, [&](int64_t begin, int64_t end) {
      std::vector<float> sum(channels);
      for (int64_t i = begin; i < end; ++i) {
        const Segment list = lists.list(i);
        const float scale = list_scale(list, divisor);
        if constexpr (std::is_same_v<T, float>)
          if (sum_short_list(x, lists, list, scale, channels, out.row<T>(i))) continue;
        sum_list(x, lists, list, scale, channels, sum.data(), out.row<T>(i));
      }
    });
  });
}

void spread_rows(const Context& context, Rows x, int64_t segments, int64_t channels,
                 const int64_t* offsets, int64_t divisor, Rows out, int64_t rows) {
  prepare_result(out, rows);
  with_float_type(x.dtype, [&](auto type) {
    using T = decltype(type);
    parallel_for(context, rows, rows_per_run(channels), [&](int64_t begin, int64_t end) {
      SegmentCursor cursor{offsets, segments, rows};
      for (int64_t t = begin; t < end; ++t) {
        cursor.seek(t);
        const float scale = list_scale(cursor.segment, divisor);
        const T* __restrict source = x.row<T>(cursor.index);
        T* __restrict target = out.row<T>(t);
        for (int64_t c = 0; c < channels; ++c)
          target[c] = from_float<T>(to_float(source[c]) * scale);
      }
    });
  });
}

}  // namespace

MESHSEG_EXPORT(sum_rows);
MESHSEG_EXPORT(spread_rows);

}  // namespace meshseg
