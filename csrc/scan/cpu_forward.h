// The forward pass on the CPU.
#pragma once

#include "scan/cpu_chunk.h"

namespace meshseg::scan {

// One branch of one task.
class ForwardScan {
 public:
  ForwardScan(const Inputs& in, const Outputs& out, const Task& task, int branch)
      : in_(in),
        out_(out),
        task_(task),
        first_(branch == 0),
        last_(branch == in.branches - 1),
        total_(float_rows(in.total, in.channels)),
        delta_(in.delta[branch]),
        chunk_(in, task, branch),
        states_(task.vectors.size() * in.states),
        changes_(in.chunk * in.states),
        y_(in.chunk),
        other_(in.chunk) {}

  void run() {
    for (int index = chunk_.first_index(); index < chunk_.stop_index(); ++index) {
      chunk_.select(index, 1);
      for (size_t v = 0; v < task_.vectors.size(); ++v) {
        const Channels channels = task_.vectors[v];
        Compensated<Floats>* h = &states_[v * in_.states];
        if (const Rows carry = chunk_.carry(channels); carry.data)
          for (int n = 0; n < in_.states; ++n)
            Channels{0, channels.count}.store(carry, n, h[n].value);
        chunk_.gather(channels);
        find_decays(channels, chunk_.rates_of(v));
        recur(h);
        scatter(channels);
      }
    }
  }

 private:
  // Apart from the recurrence, because two short chains of dependent steps overlap better than one.
  __attribute__((noinline)) void find_decays(Channels channels, const Rate* __restrict rates) {
    const int states = in_.states;
    const Prefetcher next(channels.first, {in_.u, delta_, total_, last_ ? in_.gate : Rows{},
                                           last_ ? out_.gate_slope : Rows{}});
    Floats* __restrict change = changes_.data();
    for (int t = 0; t < chunk_.size; ++t, change += states) {
      next.fetch(chunk_.ahead[t]);
      const Floats dt = chunk_.dt[t];
      for_blocks(states, [&](int first, auto size) {
        const auto block = decays<size>(rates + first, dt);
        for (int n = 0; n < size; ++n) change[first + n] = block[n].change();
      });
    }
  }

  __attribute__((noinline)) void recur(Compensated<Floats>* __restrict h) {
    const int states = in_.states;
    for (int t = 0; t < chunk_.size; ++t) {
      if (chunk_.steps[t].starts_chain) std::fill_n(h, states, Compensated<Floats>{});
      const float *B = chunk_.B[t], *C = chunk_.C[t];
      const Floats *change = &changes_[t * states], drive = chunk_.drive[t];
      Floats y[kBlock] = {};
      for_blocks(states, [&](int64_t first, auto size) {
        for (int i = 0; i < size; ++i) {
          const int64_t n = first + i;
          h[n].advance(change[n], drive * B[n]);
          y[i] += h[n].value * C[n];
        }
      });
      y_[t] = (y[0] + y[1]) + (y[2] + y[3]);
    }
  }

  void scatter(Channels channels) {
    const Floats skip = channels.load_or_zero(in_.D, 0, 0), weight = simd::splat(chunk_.weight);
    if (!first_) chunk_.load(channels, total_, other_);
    for (int t = 0; t < chunk_.size; ++t)
      y_[t] = weight * y_[t] + (first_ ? skip * chunk_.u[t] : other_[t]);
    if (last_ && in_.gate.data) apply_gate(channels);
    chunk_.store(channels, last_ ? out_.y : total_, y_);
  }

  void apply_gate(Channels channels) {
    const bool training = out_.gate_slope.data;
    chunk_.load(channels, in_.gate, other_);
    find_falloffs(other_.data(), chunk_.size, chunk_.falloffs.data());
    for (int t = 0; t < chunk_.size; ++t) {
      const Floats gate = other_[t], e = chunk_.falloffs[t], y = y_[t];
      if (training) other_[t] = y * silu_slope(gate, e);
      y_[t] = y * (gate * sigmoid(gate, e));
    }
    if (training) chunk_.store(channels, out_.gate_slope, other_);
  }

  const Inputs& in_;
  const Outputs& out_;
  const Task& task_;
  const bool first_, last_;
  const Rows total_, delta_;
  Chunk chunk_;
  std::vector<Compensated<Floats>> states_;  // [vectors, N]
  std::vector<Floats> changes_;              // [chunk, N]: decay - 1
  std::vector<Floats> y_, other_;            // [chunk]
};

}  // namespace meshseg::scan
