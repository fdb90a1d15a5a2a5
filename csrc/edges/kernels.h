// The faces across each edge, from half-edges that are sorted by their vertices.
#pragma once

#include <cmath>

#include "runtime/export.h"

namespace meshseg::edges {

constexpr int kMostOthers = 16;  // faces that an edge's angle is the mean over

// The arctangent of y / x, for x and y that are not negative, to about 1e-7. libm's takes several
// times as long as all else here.
MESHSEG_HD float quarter_turn_angle(float y, float x) {
  const float larger = y > x ? y : x, t = larger > 0 ? (y > x ? x : y) / larger : 0;
  const float half = t / (1 + sqrtf(1 + t * t)), s = half * half;  // the half angle's tangent
  float series = 0;
  for (int power = 15; power > 0; power -= 2) series = 1.f / power - s * series;
  return y > x ? 1.57079632679f - 2 * half * series : 2 * half * series;
}

// Exact near 0, where acos of the dot product is not.
MESHSEG_HD float angle_between(const float* a, const float* b) {
  float difference = 0, sum = 0;
  for (int axis = 0; axis < 3; ++axis) {
    difference += (a[axis] - b[axis]) * (a[axis] - b[axis]);
    sum += (a[axis] + b[axis]) * (a[axis] + b[axis]);
  }
  return 2 * quarter_turn_angle(sqrtf(difference), sqrtf(sum));
}

struct Across {
  const int64_t *keys, *order;  // of the half-edges, sorted by edge
  int64_t count;
  const float* normals;
  int64_t* neighbours;
  float* angles;

  MESHSEG_WORKER void operator()(int64_t place, int, int) const {
    const int64_t own = order[place];
    int64_t other = following(place), others = 0;
    neighbours[own] = order[other] / 3;
    float total = 0;
    for (; other != place && others < kMostOthers; other = following(other), ++others)
      total += angle_between(normals + own / 3 * 3, normals + order[other] / 3 * 3);
    angles[own] = others > 1 ? total / others : total;
  }

  // The next half-edge of the same edge, or after the last one the first.
  MESHSEG_WORKER int64_t following(int64_t place) const {
    const int64_t key = keys[place];
    if (place + 1 < count && keys[place + 1] == key) return place + 1;
    while (place > 0 && keys[place - 1] == key) --place;
    return place;
  }
};

inline void faces_across(const Context& context, const int64_t* keys, const int64_t* order,
                         int64_t count, const float* normals, int64_t* neighbours, float* angles) {
  for_each_item<1>(context, count, Across{keys, order, count, normals, neighbours, angles});
}

MESHSEG_EXPORT(faces_across);

}  // namespace meshseg::edges
