// What the CPU's forward and backward passes share. A task is a slab of channels over whole
// sequences. It takes a chunk of steps at a time, and within it a vector of channels at a time.
#pragma once

#include <algorithm>
#include <vector>

#include "scan/cpu_values.h"

namespace meshseg::scan {

// The rows and channels of one task.
struct Task {
  int64_t part;
  int slab, begin, end;
  std::vector<Channels> vectors;

  Task(const Inputs& in, int64_t index)
      : part(index % in.parts),
        slab(index / in.parts),
        begin(boundary(in, part)),
        end(boundary(in, part + 1)) {
    const int stop = std::min(in.channels, (slab + 1) * in.slab);
    for (int first = slab * in.slab; first < stop; first += kLanes)
      vectors.push_back({first, std::min(kLanes, stop - first)});
  }

  static int64_t count(const Inputs& in) { return in.parts * ceil_div(in.channels, in.slab); }

  // The edge between sequences that is nearest to an even split.
  static int boundary(const Inputs& in, int64_t part) {
    if (part == in.parts) return in.rows;
    const int even = part * in.rows / in.parts;
    const Segment around = sequence_around(in, even);
    return even - around.begin <= around.end - even ? around.begin : around.end;
  }
};

// One branch's inputs for the steps of the current chunk.
class Chunk {
 public:
  Chunk(const Inputs& in, const Task& task, int branch)
      : steps(in.chunk),
        ahead(in.chunk),
        B(in.chunk),
        C(in.chunk),
        u(in.chunk),
        delta(in.chunk),
        falloffs(in.chunk),
        dt(in.chunk),
        drive(in.chunk),
        rates(task.vectors.size() * in.states),
        weight(in.weights ? in.weights[branch] : 1.f),
        in_(in),
        task_(task),
        branch_(branch),
        stride_(clamp<int64_t>(in.strides[branch], -in.rows, in.rows)),
        converted_(2 * in.chunk * in.states) {
    for (size_t v = 0; v < task.vectors.size(); ++v) load_rates(task.vectors[v], rates_of(v));
  }

  // Chunks lie on one grid for all tasks, so a task's first and last may be short.
  int first_index() const { return task_.begin / in_.chunk; }
  int stop_index() const { return task_.begin < task_.end ? ceil_div(task_.end, in_.chunk) : 0; }

  // `direction` is 1 if the chunk after this one comes next, and -1 if the one before it does.
  void select(int index, int direction) {
    const Rows all_B = in_.B[branch_], all_C = in_.C[branch_];
    const int64_t lead = int64_t{stride_} * in_.chunk * direction;
    index_ = index;
    const int begin = std::max(index * in_.chunk, task_.begin);
    size = std::min<int64_t>(int64_t{index + 1} * in_.chunk, task_.end) - begin;
    for (int t = 0, stop = size, stride = stride_; t < stop;) {
      Step step = step_at(in_, stride, begin + t);
      steps[t++] = step;
      for (; step.remaining > 1 && t < stop; steps[t++] = step)
        step = {step.row + stride, false, step.remaining - 1};
    }
    const Prefetcher projections(0, {all_B, all_C});
    for (int t = 0, stop = size, last = in_.rows - 1; t < stop; ++t) {
      B[t] = as_floats(all_B, steps[t].row, 2 * t);
      C[t] = as_floats(all_C, steps[t].row, 2 * t + 1);
      ahead[t] = clamp<int64_t>(steps[t].row + lead, 0, last);
      projections.fetch(ahead[t]);
    }
  }

  void load(Channels channels, const Rows& rows, std::vector<Floats>& to) const {
    channels.load(rows, steps.data(), size, to.data());
  }

  void store(Channels channels, const Rows& rows, const std::vector<Floats>& from) const {
    channels.store(rows, steps.data(), size, from.data());
  }

  void gather(Channels channels) {
    const Floats bias = channels.load_or_zero(in_.bias, in_.channels, branch_);
    load(channels, in_.u, u);
    load(channels, in_.delta[branch_], delta);
    const int count = size;
    for (int t = 0; t < count; ++t) dt[t] = delta[t] += bias;
    if (in_.softplus) {
      find_falloffs(delta.data(), count, falloffs.data());
      for (int t = 0; t < count; ++t) dt[t] = softplus(delta[t], falloffs[t]);
    }
    for (int t = 0; t < count; ++t) drive[t] = dt[t] * u[t];
  }

  // [N, channels.count]: the state before this chunk. Null where the chunk began in another task.
  Rows carry(Channels channels) const {
    if (!in_.carries || index_ * in_.chunk < task_.begin) return {};
    const int64_t slot = int64_t{branch_} * ceil_div(in_.rows, in_.chunk) + index_;
    return float_rows(in_.carries + (slot * in_.channels + channels.first) * in_.states,
                      channels.count);
  }

  Rate* rates_of(size_t vector) { return &rates[vector * in_.states]; }

  int size = 0;
  std::vector<Step> steps;
  std::vector<int> ahead;                             // [chunk]: a guess at the next chunk's rows
  std::vector<const float*> B, C;                     // [chunk][N]
  std::vector<Floats> u, delta, falloffs, dt, drive;  // [chunk], for the vector last gathered
  std::vector<Rate> rates;                            // [vectors, N]
  const float weight;

 private:
  const float* as_floats(Rows rows, int row, int slot) {
    if (rows.dtype == Dtype::kFloat32) return rows.row<float>(row);
    float* buffer = &converted_[slot * in_.states];
    read(rows, row, 0, in_.states, buffer);
    return buffer;
  }

  void load_rates(Channels channels, Rate* to) const {
    const float* A = in_.A + (int64_t{branch_} * in_.channels + channels.first) * in_.states;
    for (int n = 0; n < in_.states; ++n) {
      Floats log2{};
      for (int lane = 0; lane < channels.count; ++lane)
        log2[lane] = A[lane * in_.states + n] * kLog2e;
      to[n] = {log2, 127.f / simd::max(simd::max(log2, -log2), simd::splat(1e-30f))};
    }
  }

  const Inputs& in_;
  const Task& task_;
  const int branch_, stride_;
  std::vector<float> converted_;
  int index_ = 0;
};

}  // namespace meshseg::scan
