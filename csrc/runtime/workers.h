// Runs code that is written once for both devices, on the CPU. workers.cuh is the GPU's twin.
#pragma once

#include "runtime/parallel.h"

#define MESHSEG_WORKER

namespace meshseg {

// Calls body(item, lane, lanes). On a GPU, `Lanes` threads share an item.
template <int Lanes, class Body>
void for_each_item(const Context& context, int64_t items, Body body) {
  parallel_for(context, items, 2048, [&](int64_t begin, int64_t end) {
    const Body local = body;  // so that the compiler knows that writing bytes does not change it
    for (int64_t item = begin; item < end; ++item) local(item, 0, 1);
  });
}

// The threads that share a large item. All of them must reach each call, which is a barrier.
struct Team {
  static constexpr int kSize = 1;
  static constexpr int rank = 0;

  struct Sums {
    int before, total;  // over the lower ranks, and over all
  };

  void sync() const {}
  Sums sums(int value) const { return {0, value}; }
  int largest(int value) const { return value; }
};

// Calls body(team, item).
template <class Body>
void for_each_team(const Context& context, int64_t items, Body body) {
  parallel_for(context, items, 1, [&](int64_t item, int64_t) { body(Team{}, item); });
}

}  // namespace meshseg
