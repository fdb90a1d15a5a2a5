// The backward pass on the CPU. It takes the chunks last to first, and recomputes the states of
// each from the one that the forward pass saved.
#pragma once

#include "runtime/lanes.h"
#include "scan/cpu_chunk.h"

namespace meshseg::scan {

// One branch of one task. The branch's weight is applied only to what is written.
class BackwardScan {
 public:
  BackwardScan(const Inputs& in, const Gradients& grad, const Task& task, int branch)
      : in_(in),
        grad_(grad),
        task_(task),
        branch_(branch),
        total_(float_rows(in.total, in.channels)),
        delta_(in.delta[branch]),
        grad_delta_(grad.delta[branch]),
        kept_(place_to_keep(in, grad)),
        chunk_(in, task, branch),
        adjoints_(task.vectors.size() * in.states),
        next_(adjoints_.size()),
        sums_(task.vectors.size() * (in.states + kSums)),
        decays_(in.chunk * kBlock),
        history_(in.chunk * kBlock),
        grad_BC_(2 * in.chunk * in.states + kLanes),
        h_(in.states),
        grad_y_(in.chunk),
        grad_drive_(in.chunk),
        grad_exponent_(in.chunk),
        other_(in.chunk) {}

  void run() {
    for (int index = chunk_.stop_index() - 1; index >= chunk_.first_index(); --index) {
      chunk_.select(index, -1);
      for (size_t v = 0; v < task_.vectors.size(); ++v) run_vector(v);
      write_slab_sums();
    }
    write_sums();
  }

 private:
  struct History {
    Floats change;  // decay - 1
    Floats kept;    // decay * h[t - 1]
  };

  static constexpr History kForgotten[kBlock] = {};
  static constexpr Floats kZeros[kBlock] = {};

  // A block of states goes forward and back before the next starts, so its history stays in cache.
  void run_vector(size_t v) {
    const Channels channels = task_.vectors[v];
    const int states = in_.states;
    const Rate* rates = chunk_.rates_of(v);
    Compensated<Floats>* sums = &sums_[v * (states + kSums)];
    const Prefetcher next(channels.first, {in_.u, delta_, reads_kept() ? kept_ : grad_.y,
                                           reads_kept() ? Rows{} : in_.gate, total_, grad_delta_});
    gather(channels);
    for_blocks(states, [&](int first, auto size) {
      find_decays<size>(rates + first, first == 0 ? &next : nullptr);
      recompute<size>(first, v == 0);
      reverse<size>(first, v, sums + first);
    });
    scatter(channels, sums + states);
  }

  void gather(Channels channels) {
    chunk_.gather(channels);
    load_gated_gradient(channels);
    if (const Rows carry = chunk_.carry(channels); carry.data)
      for (int n = 0; n < in_.states; ++n) h_[n] = Channels{0, channels.count}.load(carry, n);
    for (int t = 0; t < chunk_.size; ++t) grad_drive_[t] = grad_exponent_[t] = Floats{};
  }

  // In float32, the first branch leaves the gated gradient for the others, in the place where the
  // last will write its gradient of delta.
  static Rows place_to_keep(const Inputs& in, const Gradients& grad) {
    const bool shared = in.gate.data && in.branches > 1 && in.u.dtype == Dtype::kFloat32;
    return shared ? grad.delta[in.branches - 1] : Rows{};
  }

  bool reads_kept() const { return kept_.data && branch_ > 0; }

  void load_gated_gradient(Channels channels) {
    if (reads_kept()) return chunk_.load(channels, kept_, grad_y_);
    chunk_.load(channels, grad_.y, grad_y_);
    if (!in_.gate.data) return;
    std::vector<Floats>&gate = other_, &e = grad_drive_;
    chunk_.load(channels, in_.gate, gate);
    find_falloffs(gate.data(), chunk_.size, e.data());
    for (int t = 0; t < chunk_.size; ++t) grad_y_[t] *= gate[t] * sigmoid(gate[t], e[t]);
    if (kept_.data) chunk_.store(channels, kept_, grad_y_);
  }

  template <int kCount>
  __attribute__((noinline)) void find_decays(const Rate* rates, const Prefetcher* next) {
    for (int t = 0; t < chunk_.size; ++t) {
      if (next) next->fetch(chunk_.ahead[t]);
      const auto block = decays<kCount>(rates, chunk_.dt[t]);
      for (int n = 0; n < kCount; ++n)
        decays_[t * kCount + n] = {block[n].scale, block[n].fraction};
    }
  }

  template <int kCount>
  __attribute__((noinline)) void recompute(int first, bool fresh) {
    Floats h[kCount];
    for (int n = 0; n < kCount; ++n) h[n] = h_[first + n];
    for (int t = 0; t < chunk_.size; ++t) {
      if (chunk_.steps[t].starts_chain)
        for (Floats& state : h) state = Floats{};
      History* history = &history_[t * kCount];
      Floats* grad_C = &grad_BC_[(2 * t + 1) * in_.states + first];
      const Floats* so_far = fresh ? kZeros : grad_C;
      const float* B = chunk_.B[t] + first;
      const Floats drive = chunk_.drive[t], grad_y = grad_y_[t];
      for (int n = 0; n < kCount; ++n) {
        const Decay& decay = decays_[t * kCount + n];
        history[n] = {decay.change(), decay.apply(h[n])};
        h[n] = decay.apply(h[n], drive * B[n]);
        grad_C[n] = h[n] * grad_y + so_far[n];
      }
    }
  }

  // g[t] = decay[t + 1] * g[t + 1] + C[t] * grad_y[t] is the gradient of h[t].
  template <int kCount>
  __attribute__((noinline)) void reverse(int first, size_t v, Compensated<Floats>* sums) {
    const size_t slot = v * in_.states + first;
    const Rate* rates = &chunk_.rates[slot];
    Compensated<Floats> g[kCount];
    for (int n = 0; n < kCount; ++n) g[n] = {adjoints_[slot + n].value, adjoints_[slot + n].lost};
    const History* after = &next_[slot];
    for (int t = chunk_.size - 1; t >= 0; --t) {
      const History* history = &history_[t * kCount];
      Floats* grad_B = &grad_BC_[2 * t * in_.states + first];
      const Floats* so_far = v == 0 ? kZeros : grad_B;
      const float *B = chunk_.B[t] + first, *C = chunk_.C[t] + first;
      for (int n = 0; n < kCount; ++n) g[n].advance(after[n].change, grad_y_[t] * C[n]);
      Floats grad_drive = g[0].value * B[0], grad_exponent = grad_exponent_[t];
      for (int n = 1; n < kCount; ++n) grad_drive += g[n].value * B[n];
      for (int n = 0; n < kCount; ++n) {
        const Floats through_decay = g[n].value * history[n].kept;
        grad_B[n] = g[n].value * chunk_.drive[t] + so_far[n];
        sums[n].add(through_decay * chunk_.dt[t]);
        grad_exponent += through_decay * rates[n].log2;
      }
      grad_drive_[t] += grad_drive;
      grad_exponent_[t] = grad_exponent;
      after = history;
      if (chunk_.steps[t].starts_chain) {
        for (int n = 0; n < kCount; ++n) g[n].value = g[n].lost = Floats{};
        after = kForgotten;  // a NaN must not reach the chain before
      }
    }
    for (int n = 0; n < kCount; ++n) {
      adjoints_[slot + n] = {g[n].value, g[n].lost};
      next_[slot + n].change = after[n].change;
    }
  }

  void scatter(Channels channels, Compensated<Floats>* sums) {
    const Floats skip = channels.load_or_zero(in_.D, 0, 0), weight = simd::splat(chunk_.weight);
    std::vector<Floats>&grad_u = other_, &grad_delta = grad_exponent_;
    if (branch_ > 0) chunk_.load(channels, total_, grad_u);
    auto bias_sum = sums[kBiasSum], skip_sum = sums[kSkipSum], weight_sum = sums[kWeightSum];
    for (int t = 0; t < chunk_.size; ++t) {
      const Floats before = branch_ == 0 ? skip * grad_y_[t] : grad_u[t];
      grad_u[t] = before + weight * grad_drive_[t] * chunk_.dt[t];
      Floats grad_dt = weight * (grad_drive_[t] * chunk_.u[t] + grad_exponent_[t] * kLn2);
      if (in_.softplus) grad_dt *= sigmoid(chunk_.delta[t], chunk_.falloffs[t]);
      grad_delta[t] = grad_dt;
      bias_sum.add(grad_dt);
      skip_sum.add(grad_y_[t] * chunk_.u[t]);
      weight_sum.add(grad_drive_[t] * chunk_.drive[t]);
    }
    sums[kBiasSum] = bias_sum, sums[kSkipSum] = skip_sum, sums[kWeightSum] = weight_sum;
    chunk_.store(channels, branch_ == in_.branches - 1 ? grad_.u : total_, grad_u);
    chunk_.store(channels, grad_delta_, grad_delta);
  }

  // slab_sums is [slabs, G, L, 2, N].
  __attribute__((noinline)) void write_slab_sums() {
    const int width = 2 * in_.states;
    for (int i = 0; i < chunk_.size * width; i += kLanes)
      grad_BC_[i / kLanes] = chunk_.weight * simd::sum_each(&grad_BC_[i]);
    const float* from = reinterpret_cast<const float*>(grad_BC_.data());
    const int64_t first_row = (int64_t{task_.slab} * in_.branches + branch_) * in_.rows;
    for (int t = 0; t < chunk_.size; ++t) {
      float* to = grad_.slab_sums + (first_row + chunk_.steps[t].row) * width;
      std::copy_n(from + t * width, width, to);
    }
  }

  void write_sums() const {
    const int count = in_.states + kSums;
    const int64_t first_row = (task_.part * in_.branches + branch_) * count;
    const Rows to = float_rows(grad_.sums + first_row * in_.channels, in_.channels);
    for (size_t v = 0; v < task_.vectors.size(); ++v) {
      for (int i = 0; i < count; ++i) {
        const float scale = i < in_.states ? chunk_.weight : 1.f;
        task_.vectors[v].store(to, i, scale * sums_[v * count + i].value);
      }
    }
  }

  const Inputs& in_;
  const Gradients& grad_;
  const Task& task_;
  const int branch_;
  const Rows total_, delta_, grad_delta_, kept_;
  Chunk chunk_;
  std::vector<Compensated<Floats>> adjoints_;  // [vectors, N]
  std::vector<History> next_;                  // [vectors, N]: at the next chunk's first step
  std::vector<Compensated<Floats>> sums_;      // [vectors, N + kSums]
  std::vector<Decay> decays_;                  // [chunk, kBlock]
  std::vector<History> history_;               // [chunk, kBlock]
  std::vector<Floats> grad_BC_;                // [chunk, 2, N]
  std::vector<Floats> h_;                      // [N]: before the chunk
  std::vector<Floats> grad_y_, grad_drive_, grad_exponent_, other_;  // [chunk]
};

// Adds up the slabs' shares of the gradients of B and C, for rows [begin, end).
inline void add_slabs(const Inputs& in, const Gradients& grad, int begin, int end) {
  const int width = 2 * in.states;
  const int64_t slabs = ceil_div(in.channels, in.slab), size = int64_t{end - begin} * width;
  for (int branch = 0; branch < in.branches; ++branch) {
    float* sum = grad.slab_sums + (int64_t{branch} * in.rows + begin) * width;
    for (int64_t slab = 1; slab < slabs; ++slab) {
      const float* share = sum + slab * in.branches * in.rows * width;
      for (int64_t i = 0; i < size; ++i) sum[i] += share[i];
    }
    for (int row = begin; row < end; ++row, sum += width) {
      write(grad.B[branch], row, 0, in.states, sum);
      write(grad.C[branch], row, 0, in.states, sum + in.states);
    }
  }
}

}  // namespace meshseg::scan
