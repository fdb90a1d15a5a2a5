// Finding the smallest of some keys, by a team. Include a device's workers first.
#pragma once

#include "runtime/scalars.h"

namespace meshseg::windows {

// An integer in the same order as the finite floats. It is its own inverse on the bits.
MESHSEG_HD int ordered(int bits) { return bits ^ (bits >> 31 & INT32_MAX); }
MESHSEG_HD int key_of(float value) { return ordered(bit_cast<int>(value)); }
MESHSEG_HD float value_of(int key) { return bit_cast<float>(ordered(key)); }

struct Range {
  int low = INT32_MAX, high = INT32_MIN;
};

// Of key(0) to key(count - 1).
template <class Key>
MESHSEG_WORKER Range range_of(const Team& team, int count, Key key) {
  int low = INT32_MAX, high = INT32_MIN;
  for (int64_t i = team.rank; i < count; i += Team::kSize) {
    const int value = key(i);
    low = value < low ? value : low;
    high = value > high ? value : high;
  }
  return {~team.largest(~low), team.largest(high)};
}

MESHSEG_WORKER inline int count_up_to(const int* keys, int64_t begin, int64_t end, int step,
                                      int limit) {
  int count = 0;
  for (int64_t i = begin; i < end; i += step) count += keys[i] <= limit;
  return count;
}

// Calls place(i, rank) for each key. The `wanted` smallest, the earliest of those that tie, get the
// first ranks, and both sides keep their order. Counting passes vectorise, where a quickselect
// would stall on its branches.
template <class Place>
MESHSEG_WORKER void smallest_first(const Team& team, const int* keys, int count, int wanted,
                                   Place place) {
  team.sync();
  auto [limit, high] = range_of(team, count, [&](int64_t i) { return keys[i]; });
  while (limit < high) {
    const int middle = static_cast<int>((int64_t{limit} + high) >> 1);
    const int found = team.sums(count_up_to(keys, team.rank, count, Team::kSize, middle)).total;
    if (found >= wanted) high = middle;
    if (found <= wanted) limit = middle + (found < wanted);
  }

  const int begin = int64_t{count} * team.rank / Team::kSize;
  const int end = int64_t{count} * (team.rank + 1) / Team::kSize;
  const int own_below = limit > INT32_MIN ? count_up_to(keys, begin, end, 1, limit - 1) : 0;
  const Team::Sums below = team.sums(own_below);
  const int ties_before = team.sums(count_up_to(keys, begin, end, 1, limit) - own_below).before;
  int ties_left = wanted - below.total - ties_before;
  int chosen = ties_left < 0 ? below.before + wanted - below.total : below.before + ties_before;
  for (int i = begin; i < end; ++i) {
    const bool is_tie = keys[i] == limit;
    const bool is_chosen = (keys[i] < limit) | (is_tie & (ties_left > 0));
    place(i, is_chosen ? chosen : wanted + i - chosen);
    chosen += is_chosen;
    ties_left -= is_tie;
  }
  team.sync();
}

}  // namespace meshseg::windows
