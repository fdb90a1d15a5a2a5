// Fetches the rows that a kernel needs next, a few at a time, while it computes on others.
#pragma once

#include <algorithm>

#include "runtime/scalars.h"

namespace meshseg {

class Lookahead {
 public:
  static constexpr int kLine = 64;

  // Everything added is fetched within this many steps.
  explicit Lookahead(int steps = 1) : steps_(std::max(steps, 1)) {}

  // `rows` rows of `bytes` each, `pitch` bytes apart. Fetching never faults, wherever they are.
  void add(const void* first, int rows, int bytes, int64_t pitch) {
    if (!first) return;
    const int pace = ceil_div(rows, steps_);
    ranges_[count_++] = {reinterpret_cast<uintptr_t>(first), pitch, bytes, rows, pace};
  }

  void add(const float* first, int64_t count) {
    add(first, ceil_div(count * sizeof(float), kLine), kLine, kLine);
  }

  void step() {
    for (Range* range = ranges_; range < ranges_ + count_; ++range) {
      const int rows = std::min(range->pace, range->rows);
      uintptr_t address = range->address;
      for (int row = 0; row < rows; ++row, address += range->pitch)
        for (int byte = 0; byte < range->bytes; byte += kLine)
          __builtin_prefetch(reinterpret_cast<const void*>(address + byte), 0, 2);
      range->address = address;
      range->rows -= rows;
    }
  }

 private:
  static constexpr int kMostRanges = 8;
  struct Range {
    uintptr_t address;
    int64_t pitch;
    int bytes, rows, pace;
  } ranges_[kMostRanges];
  int steps_, count_ = 0;
};

}  // namespace meshseg
