// Splitting points into compact parts, and growing each part into a window.
#pragma once

#include <cmath>

#include "windows/selection.h"

namespace meshseg::windows {

constexpr int kBranching = 64;  // points in a run, and runs in a group

// Three rows of `count` coordinates.
struct Planes {
  const float* data;
  int64_t count;

  MESHSEG_HD float at(int axis, int64_t index) const { return data[axis * count + index]; }
};

MESHSEG_WORKER inline Range extent_of(const Team& team, Planes points, int axis,
                                      const int64_t* rows, int count) {
  return range_of(team, count, [&](int64_t i) {
    return key_of(points.at(axis, clamp<int64_t>(rows[i], 0, points.count - 1)));
  });
}

// Halves every part that `level` earlier halvings have left.
struct Halving {
  Planes points;
  int64_t parts;
  int level;
  const int64_t* order;
  int64_t *next_order, *offsets;
  int* keys;

  MESHSEG_WORKER void operator()(const Team& team, int64_t node) const {
    int64_t begin = 0, size = points.count, first_part = 0, own_parts = parts;
    for (int bit = level - 1; bit >= 0; --bit) {
      const int64_t half = own_parts / 2, lower = size * half / own_parts;
      const bool is_upper = node >> bit & 1;
      begin += is_upper * lower, first_part += is_upper * half;
      size = is_upper ? size - lower : lower, own_parts = is_upper ? own_parts - half : half;
    }
    const int64_t *rows = order + begin, lower = size * (own_parts / 2) / own_parts;
    const int axis = longest_axis(team, rows, size);
    for (int64_t i = team.rank; i < size; i += Team::kSize)
      keys[begin + i] = key_of(points.at(axis, rows[i]) + 0.f);  // -0 ties with 0
    int64_t* next = next_order + begin;
    smallest_first(team, keys + begin, size, lower, [&](int i, int rank) { next[rank] = rows[i]; });
    if (team.rank == 0) offsets[first_part + own_parts / 2] = begin + lower;
  }

  MESHSEG_WORKER int longest_axis(const Team& team, const int64_t* rows, int size) const {
    int longest = 0;
    float length = -1;
    for (int axis = 0; axis < 3; ++axis) {
      const Range range = extent_of(team, points, axis, rows, size);
      const float handicap = axis == 0 ? 1.f : axis == 1 ? 0.97f : 0.9409f;
      const float extent = (value_of(range.high) - value_of(range.low)) * handicap;
      if (extent > length) longest = axis, length = extent;
    }
    return longest;
  }
};

inline void halve_parts(const Context& context, const float* points, int64_t count, int64_t parts,
                        int level, const int64_t* order, int64_t* next_order, int64_t* offsets,
                        int32_t* keys) {
  const Halving halving{{points, count}, parts, level, order, next_order, offsets, keys};
  for_each_team(context, int64_t{1} << level, halving);
}

struct Boxes {
  Planes lows, highs;
};

struct Box {
  float low[3], high[3];

  // The squared distance. Clamping after squaring keeps the sum from fusing with the products, so
  // every processor finds the same ties.
  MESHSEG_HD int key_to(const Boxes& boxes, int64_t index) const {
    float sum = 0;
    for (int axis = 0; axis < 3; ++axis) {
      const float above = boxes.lows.at(axis, index) - high[axis];
      const float below = low[axis] - boxes.highs.at(axis, index);
      const float gap = above > below ? above : below;
      const int square = bit_cast<int>(gap * fabsf(gap));
      sum += bit_cast<float>(square > 0 ? square : 0);
    }
    return bit_cast<int>(sum);
  }
};

// Ascending groups or runs, and the runs or points in them. Only the last of all can be short.
struct Members {
  const int* owners;
  int owner_count;

  MESHSEG_HD int operator[](int i) const {
    return owners[i / kBranching] * kBranching + i % kBranching;
  }

  MESHSEG_HD int rank_of(int64_t owner) const {
    int low = 0;
    for (int left = owner_count; left > 0;) {
      const int half = left / 2;
      const bool is_before = owners[low + half] < owner;
      low += is_before ? half + 1 : 0;
      left = is_before ? left - half - 1 : half;
    }
    return low;
  }

  // Writes the distance of each member, and returns their number.
  MESHSEG_WORKER int measure(const Team& team, Box box, Boxes boxes, int* __restrict keys) const {
    constexpr int kLanes = Team::kSize < kBranching ? Team::kSize : kBranching;
    const auto size_of = [&](int place) {
      return clamp<int64_t>(boxes.lows.count - int64_t{owners[place]} * kBranching, 0, kBranching);
    };
    for (int place = team.rank / kLanes; place < owner_count; place += Team::kSize / kLanes) {
      const int64_t first = int64_t{owners[place]} * kBranching, size = size_of(place);
      for (int64_t i = team.rank % kLanes; i < size; i += kLanes)
        keys[int64_t{place} * kBranching + i] = box.key_to(boxes, first + i);
    }
    return (owner_count - 1) * kBranching + size_of(owner_count - 1);
  }
};

struct Growth {
  Boxes points, runs, groups;
  const int64_t *cores, *offsets;
  int64_t core_rows;
  int size, group_count, run_count, list_length;
  Rows workspace;  // for each window: three lists, then the keys
  int64_t* members;
  float* gaps;

  MESHSEG_WORKER void operator()(const Team& team, int64_t window) const {
    const Segment span = segment_at(offsets, window, core_rows);
    const int64_t* core = cores + span.begin;
    const int core_size = span.size() < size ? span.size() : size;
    int *lists = workspace.row<int>(window), *keys = lists + 3 * int64_t{list_length};
    Box box;
    for (int axis = 0; axis < 3; ++axis) {
      const Range range = extent_of(team, points.lows, axis, core, core_size);
      box.low[axis] = value_of(range.low), box.high[axis] = value_of(range.high);
    }

    const Members near = nearest_runs(team, box, lists, keys);
    const Members all = with_core(team, near, core, core_size, lists, keys);
    const int count = all.measure(team, box, points, keys);
    team.sync();
    for (int i = team.rank; i < core_size; i += Team::kSize) {
      const int64_t place = int64_t{all.rank_of(core[i] / kBranching)} * kBranching;
      keys[clamp<int64_t>(place + core[i] % kBranching, 0, count - 1)] = -1;
    }
    smallest_first(team, keys, count, size, [&](int i, int rank) {
      if (rank >= size) return;
      members[window * size + rank] = all[i];
      gaps[window * size + rank] = keys[i] < 0 ? 0.f : bit_cast<float>(keys[i]);
    });
  }

  // From groups to runs, so that the cost hardly grows with the number of points.
  MESHSEG_WORKER Members nearest_runs(const Team& team, Box box, int* lists, int* keys) const {
    int *near_groups = lists, *near_runs = lists + list_length;
    for (int i = team.rank; i < groups.lows.count; i += Team::kSize)
      keys[i] = box.key_to(groups, i);
    smallest_first(team, keys, groups.lows.count, group_count, [&](int i, int rank) {
      if (rank < group_count) near_groups[rank] = i;
    });
    const Members candidates{near_groups, group_count};
    const int count = candidates.measure(team, box, runs, keys);
    smallest_first(team, keys, count, run_count, [&](int i, int rank) {
      if (rank < run_count) near_runs[rank] = candidates[i];
    });
    return {near_runs, run_count};
  }

  // `near` merged with the runs of the core that it lacks.
  MESHSEG_WORKER Members with_core(const Team& team, Members near, const int64_t* core,
                                   int core_size, int* lists, int* keys) const {
    int *lacking = lists, *merged = lists + 2 * int64_t{list_length}, own = 0;
    const auto run_of = [&](int i) { return clamp<int64_t>(core[i], 0, INT32_MAX) / kBranching; };
    for (int i = team.rank; i < core_size; i += Team::kSize) {
      keys[i] = 1;
      if (run_of(i) >= runs.lows.count || (i > 0 && run_of(i) <= run_of(i - 1))) continue;
      const int place = near.rank_of(run_of(i));
      if (place == near.owner_count || near.owners[place] != run_of(i)) keys[i] = 0, ++own;
    }
    const int count = clamp(team.sums(own).total, 0, list_length - near.owner_count);
    if (count == 0) return near;
    smallest_first(team, keys, core_size, count, [&](int i, int rank) {
      if (rank < count) lacking[rank] = run_of(i);
    });
    for (int i = team.rank; i < count + near.owner_count; i += Team::kSize) merged[i] = 0;
    team.sync();  // a core that is out of order leaves some of these zeros, never a stray index
    for (int i = team.rank; i < count; i += Team::kSize)
      merged[i + near.rank_of(lacking[i])] = lacking[i];
    for (int i = team.rank; i < near.owner_count; i += Team::kSize)
      merged[i + Members{lacking, count}.rank_of(near.owners[i])] = near.owners[i];
    team.sync();
    return {merged, count + near.owner_count};
  }
};

inline void grow_windows(const Context& context, const float* points, int64_t count,
                         const float* run_bounds, const float* group_bounds, const int64_t* cores,
                         int64_t core_rows, const int64_t* offsets, int64_t windows, int size,
                         int group_count, int run_count, int list_length, Rows workspace,
                         int64_t* members, float* gaps) {
  const int64_t runs = ceil_div(count, kBranching), groups = ceil_div(runs, kBranching);
  const auto boxes = [](const float* bounds, int64_t n) {
    return Boxes{{bounds, n}, {bounds + 3 * n, n}};
  };
  for_each_team(context, windows,
                Growth{{{points, count}, {points, count}},
                       boxes(run_bounds, runs),
                       boxes(group_bounds, groups),
                       cores,
                       offsets,
                       core_rows,
                       size,
                       group_count,
                       run_count,
                       list_length,
                       workspace,
                       members,
                       gaps});
}

MESHSEG_EXPORT(halve_parts);
MESHSEG_EXPORT(grow_windows);

}  // namespace meshseg::windows
