// A matrix product for blocks that fit in the cache.
#pragma once

#include <algorithm>
#include <vector>

#include "runtime/lanes.h"
#include "runtime/lookahead.h"

namespace meshseg {

constexpr int kTileRows = 6;  // with two vectors a row, the sums fill 12 of AVX2's 16 registers

// The left operand is read one number at a time, so either of its layouts is as fast.
struct Left {
  const float* data;
  int64_t row_stride, column_stride;
};

struct Matrix {
  float* data;
  int64_t stride;

  float* row(int64_t index) const { return data + index * stride; }
  Matrix from(int64_t index) const { return {row(index), stride}; }
  Left left() const { return {data, stride, 1}; }
  Left transposed() const { return {data, 1, stride}; }
};

// A matrix that owns its memory, with room for whole vectors and squares of four.
class Block : public Matrix {
 public:
  void reserve(int64_t rows, int columns) {
    // An odd number of cache lines, so that a column is spread over all of the cache's sets.
    stride = (ceil_div(columns, kLine) | 1) * kLine;
    lines_.resize(std::max<size_t>(lines_.size(), (rows + 4) * stride / kLine));
    data = lines_.front().values;
  }

 private:
  static constexpr int kLine = 16;
  struct alignas(kLine * sizeof(float)) Line {
    float values[kLine];
  };
  std::vector<Line> lines_;
};

// Up to kTileRows rows of a product. A missing row repeats the last, and is not passed on.
template <int kVectors, class Columns, class Finish>
__attribute__((always_inline)) inline void multiply_tile(Left a, Matrix b, int first, int rows,
                                                         Columns columns, int depth,
                                                         const Finish& finish) {
  using simd::kLanes;
  const float* left[kTileRows];
  for (int i = 0; i < kTileRows; ++i)
    left[i] = a.data + std::min(first + i, rows - 1) * a.row_stride;
  simd::Floats sums[kTileRows][kVectors] = {};
  b.data += columns.first;
#pragma GCC unroll 2
  for (int64_t k = 0, at = 0; k < depth; ++k, at += a.column_stride, b.data += b.stride) {
    simd::Floats right[kVectors];
    for (int j = 0; j < kVectors; ++j) right[j] = simd::load(b.data + j * kLanes);
    for (int i = 0; i < kTileRows; ++i)
      for (int j = 0; j < kVectors; ++j) sums[i][j] += left[i][at] * right[j];
  }
#pragma GCC unroll 6
  for (int i = 0; i < kTileRows; ++i) {
    if (first + i >= rows) return;
    finish(int64_t{first} + i, columns, sums[i][0]);
    if constexpr (kVectors == 2)
      finish(int64_t{first} + i, simd::Whole{columns.first + kLanes}, sums[i][1]);
  }
}

inline int tile_count(int rows, int columns) {
  return ceil_div(rows, kTileRows) * ceil_div(columns, 2 * simd::kLanes);
}

// Calls finish(row, columns, sums) on each vector of a [rows, depth] times b [depth, columns], and
// takes a step of `ahead` for each tile. The rows of `b` are read in whole vectors.
template <class Finish>
__attribute__((noinline)) void multiply(Left a, Matrix b, int rows, int columns, int depth,
                                        Lookahead& ahead, const Finish finish) {
  using simd::kLanes;
  int column = 0;
  for (; column + 2 * kLanes <= columns; column += 2 * kLanes) {
    for (int row = 0; row < rows; row += kTileRows) {
      ahead.step();
      multiply_tile<2>(a, b, row, rows, simd::Whole{column}, depth, finish);
    }
  }
  for (; column < columns; column += kLanes) {
    const simd::Part part{column, std::min(kLanes, columns - column)};
    for (int row = 0; row < rows; row += kTileRows) {
      ahead.step();
      multiply_tile<1>(a, b, row, rows, part, depth, finish);
    }
  }
}

// The usual `finish`: writes the product to a matrix, or adds it to what is there.
struct Into {
  Matrix target;
  bool add = false;

  template <class Columns>
  void operator()(int64_t row, Columns at, simd::Floats sums) const {
    at.store(target.row(row), add ? sums + at.load(target.row(row)) : sums);
  }
};

}  // namespace meshseg
