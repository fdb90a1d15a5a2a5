// Vectors of channels on the CPU: their arithmetic, and how they are read and written.
#pragma once

#include "scan/cpu_decay.h"
#include "scan/maths.h"
#include "scan/problem.h"

namespace meshseg::scan {

template <>
inline Floats power_of_two(Floats x) {
  return simd::exp2(x);
}

template <>
inline Floats fused(Floats a, float b, Floats c) {
#ifdef __FP_FAST_FMAF
  return a * b + c;
#else
  for (int lane = 0; lane < kLanes; ++lane) c[lane] = double{a[lane]} * b + c[lane];
  return c;
#endif
}

template <>
inline Floats reciprocal(Floats x) {
  return 1.f / x;
}

// A loop of its own, so that its long chains of dependent steps overlap.
__attribute__((noinline)) inline void find_falloffs(const Floats* __restrict x, int count,
                                                    Floats* __restrict e) {
  int t = 0;
  for (; t + kBlock <= count; t += kBlock)
    for (int i = 0; i < kBlock; ++i) e[t + i] = falloff(x[t + i]);
  for (; t < count; ++t) e[t] = falloff(x[t]);
}

// Decaying states pass through the denormal numbers, on which x86 is many times slower.
class FlushDenormals {
#ifdef __SSE__
 public:
  FlushDenormals() { __builtin_ia32_ldmxcsr(saved_ | kFlushResults | kFlushOperands); }
  ~FlushDenormals() { __builtin_ia32_ldmxcsr(saved_); }

 private:
  static constexpr unsigned kFlushResults = 0x8000, kFlushOperands = 0x40;
  const unsigned saved_ = __builtin_ia32_stmxcsr();
#endif
};

__attribute__((noinline)) inline void read(Rows rows, int row, int column, int count, float* to) {
  with_float_type(rows.dtype, [&](auto type) {
    const auto* from = rows.row<decltype(type)>(row) + column;
    for (int i = 0; i < count; ++i) to[i] = to_float(from[i]);
  });
}

__attribute__((noinline)) inline void write(Rows rows, int row, int column, int count,
                                            const float* from) {
  with_float_type(rows.dtype, [&](auto type) {
    auto* to = rows.row<decltype(type)>(row) + column;
    for (int i = 0; i < count; ++i) to[i] = from_float<decltype(type)>(from[i]);
  });
}

inline Rows float_rows(const float* data, int64_t stride = 0) {
  return {const_cast<float*>(data), stride, Dtype::kFloat32};
}

// One vector of channels. The lanes past `count` read as 0.
struct Channels {
  int first, count;

  Floats load(const Rows& rows, int row) const {
    if (is_plain(rows)) return simd::load(rows.row<float>(row) + first);
    float lanes[kLanes] = {};
    read(rows, row, first, count, lanes);
    return simd::load(lanes);
  }

  void store(const Rows& rows, int row, Floats x) const {
    if (is_plain(rows)) return simd::store(rows.row<float>(row) + first, x);
    float lanes[kLanes];
    simd::store(lanes, x);
    write(rows, row, first, count, lanes);
  }

  // The rows of `size` steps, with one test of the type for all.
  void load(const Rows rows, const Step* steps, int size, Floats* to) const {
    if (is_plain(rows)) {
      const float* column = rows.row<float>(0) + first;
      for (int64_t t = 0, stride = rows.stride; t < size; ++t)
        to[t] = simd::load(column + steps[t].row * stride);
    } else {
      for (int t = 0; t < size; ++t) to[t] = load(rows, steps[t].row);
    }
  }

  void store(const Rows rows, const Step* steps, int size, const Floats* from) const {
    if (is_plain(rows)) {
      float* column = rows.row<float>(0) + first;
      for (int64_t t = 0, stride = rows.stride; t < size; ++t)
        simd::store(column + steps[t].row * stride, from[t]);
    } else {
      for (int t = 0; t < size; ++t) store(rows, steps[t].row, from[t]);
    }
  }

  Floats load_or_zero(const float* table, int64_t width, int row) const {
    return table ? load(float_rows(table, width), row) : Floats{};
  }

  bool is_plain(const Rows& rows) const { return rows.dtype == Dtype::kFloat32 && count == kLanes; }
};

// A slab is a narrow column of each tensor, which the processor's own prefetcher does not follow.
class Prefetcher {
 public:
  Prefetcher(int column, std::initializer_list<Rows> tensors) {
    for (const Rows& rows : tensors) {
      const int size = element_size(rows);
      if (rows.data && column * size % kLine == 0)
        columns_[count_++] = {static_cast<const char*>(rows.data) + column * size,
                              rows.stride * size};
    }
  }

  void fetch(int row) const {
    for (int i = 0; i < count_; ++i) __builtin_prefetch(columns_[i].data + row * columns_[i].pitch);
  }

 private:
  static constexpr int kLine = 64, kMostTensors = 6;
  struct {
    const char* data;
    int64_t pitch;
  } columns_[kMostTensors];
  int count_ = 0;
};

}  // namespace meshseg::scan
