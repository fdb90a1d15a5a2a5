// A stable counting sort. A GPU uses torch's radix sort instead.
#include <algorithm>

#include "runtime/export.h"

namespace meshseg::segments {
namespace {

void group_rows(const Context&, const int64_t* ids, int64_t rows, int64_t groups, int64_t* order,
                int64_t* offsets) {
  std::fill_n(offsets, groups + 1, 0);
  if (groups == 0) return;
  int64_t* cursors = offsets + 1;  // each goes from its group's start to its end
  const auto id = [=](int64_t row) { return clamp<int64_t>(ids[row], 0, groups - 1); };
  for (int64_t row = 0; row < rows; ++row) ++cursors[id(row)];
  for (int64_t group = 0, start = 0; group < groups; ++group)
    start = start + std::exchange(cursors[group], start);
  for (int64_t row = 0; row < rows; ++row) order[cursors[id(row)]++] = row;
}

}  // namespace

MESHSEG_EXPORT(group_rows);

}  // namespace meshseg::segments
