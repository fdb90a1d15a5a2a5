// Flash attention within clusters on the CPU.
//
// Scores are held as [keys, queries], with queries across the lanes, so the softmax needs no
// horizontal operation and no mask. `stats` is [2, H, T]: each query's highest unscaled score, and
// the reciprocal of its softmax's sum.
#include <cmath>

#include "cluster_attention/blocks.h"
#include "runtime/pages.h"
#include "runtime/parallel.h"

namespace meshseg::attention {
namespace {

using simd::Floats;
using simd::kLanes;

constexpr int kQueries = 128;  // TILE_ROWS in work_list.py
constexpr int kKeys = 16 * kTileRows;

// An entry of a work list, forced inside the tensors.
struct Entry {
  int64_t first, count, key_first, key_count;

  Entry(const int32_t* entry, int64_t rows, int64_t kv_rows)
      : first(clamp<int64_t>(entry[0], 0, rows)),
        count(clamp<int64_t>(entry[1], 0, rows - first)),
        key_first(clamp<int64_t>(entry[2], 0, kv_rows)),
        key_count(clamp<int64_t>(entry[3], 0, kv_rows - key_first)) {}
};

struct Stats {
  float *top, *inverse_total;
};

struct Workspace {
  Block q, q_transposed, k, v, scores, sum;
  Block grad, grad_transposed, d_scores, dk, dv;
  float top[kQueries], total[kQueries], decay[kQueries], delta[kQueries];

  static Workspace& for_this_thread(int size) {
    thread_local Workspace w;
    for (Block* block : {&w.q, &w.grad, &w.sum}) block->reserve(kQueries, size);
    for (Block* block : {&w.q_transposed, &w.grad_transposed}) block->reserve(size, kQueries);
    for (Block* block : {&w.k, &w.v}) block->reserve(kKeys, size);
    for (Block* block : {&w.scores, &w.d_scores}) block->reserve(kKeys, kQueries);
    return w;
  }
};

// Whole vectors of a product go to a Block, or are added to it.
void multiply_into(Matrix c, Left a, Matrix b, int rows, int columns, int depth, Lookahead& ahead,
                   bool add = false) {
  multiply(a, b, rows, columns, depth, ahead, [=](int64_t i, auto at, Floats sums) {
    float* target = c.row(i) + at.first;
    simd::store(target, add ? sums + simd::load(target) : sums);
  });
}

float score_scale(int size) { return 1 / std::sqrt(static_cast<double>(size)); }

// Turns scores into weights relative to the highest so far, and updates top, total and decay.
void softmax_step(Workspace& w, int keys, int queries, float scale) {
  for (int lane = 0; lane < queries; lane += kLanes) {
    const Floats old_top = simd::load(w.top + lane);
    const Matrix column{w.scores.data + lane, w.scores.stride};
    Floats top = old_top, total{};
    for (int key = 0; key < keys; ++key) top = simd::max(top, simd::load(column.row(key)));
    simd::for_powers(
        keys, [=](int64_t key) { return (simd::load(column.row(key)) - top) * scale; },
        [&](int64_t key, Floats weight) {
          simd::store(column.row(key), weight);
          total += weight;
        });
    const Floats decay = simd::exp2((old_top - top) * scale);
    simd::store(w.top + lane, top);
    simd::store(w.decay + lane, decay);
    simd::store(w.total + lane, simd::load(w.total + lane) * decay + total);
  }
}

void forward_tile(Entry tile, Head q, Head k, Head v, Head out, Stats stats, Lookahead& ahead) {
  const int queries = std::min<int64_t>(tile.count, kQueries), size = q.size;
  if (tile.key_count == 0) {
    std::fill_n(stats.top + tile.first, queries, 0.f);
    std::fill_n(stats.inverse_total + tile.first, queries, 0.f);
    return out.store_zeros(tile.first, queries);
  }
  Workspace& w = Workspace::for_this_thread(size);
  q.load(tile.first, queries, w.q);
  transpose(w.q, queries, size, w.q_transposed);
  std::fill_n(w.top, kQueries, -INFINITY);
  std::fill_n(w.total, kQueries, 0.f);
  for (int64_t done = 0; done < tile.key_count; done += kKeys) {
    const int keys = std::min<int64_t>(tile.key_count - done, kKeys);
    const Matrix k_rows = k.view(tile.key_first + done, keys, w.k);
    multiply_into(w.scores, k_rows.left(), w.q_transposed, keys, queries, size, ahead);
    softmax_step(w, keys, queries, score_scale(size) * simd::kLog2e);
    for (int i = 0; done && i < queries; ++i) {
      const float decay = w.decay[i];
      for (int d = 0; d < size; ++d) w.sum.row(i)[d] *= decay;
    }
    const Matrix v_rows = v.view(tile.key_first + done, keys, w.v);
    multiply_into(w.sum, w.scores.transposed(), v_rows, queries, size, keys, ahead, done > 0);
  }
  for (int i = 0; i < queries; ++i) {
    stats.top[tile.first + i] = w.top[i];
    stats.inverse_total[tile.first + i] = 1 / w.total[i];
  }
  out.store(tile.first, queries, w.sum,
            [&](int64_t i) { return stats.inverse_total[tile.first + i]; });
}

// Turns scores into weights, and the weights' gradient into that of the scaled scores.
void softmax_backward(Workspace& w, int keys, int queries, float scale) {
  for (int lane = 0; lane < queries; lane += kLanes) {
    const Floats top = simd::load(w.top + lane), inverse_total = simd::load(w.total + lane);
    const Floats delta = simd::load(w.delta + lane);
    const Matrix scores{w.scores.data + lane, w.scores.stride};
    const Matrix d_scores{w.d_scores.data + lane, w.d_scores.stride};
    simd::for_powers(
        keys, [=](int64_t key) { return (simd::load(scores.row(key)) - top) * scale; },
        [=](int64_t key, Floats power) {
          const Floats weight = power * inverse_total;
          simd::store(scores.row(key), weight);
          simd::store(d_scores.row(key), weight * (simd::load(d_scores.row(key)) - delta));
        });
  }
}

struct Gradients {
  Head out, q, k, v;
};

// Loads a tile's queries, their output's gradient and delta = grad · out.
void load_queries(Workspace& w, int64_t first, int queries, Head q, Head out, Head grad) {
  q.load(first, queries, w.q);
  transpose(w.q, queries, q.size, w.q_transposed);
  grad.load(first, queries, w.grad);
  transpose(w.grad, queries, q.size, w.grad_transposed);
  const Matrix outputs = out.view(first, queries, w.sum);
  for (int row = 0; row < queries; row += kLanes) {
    const Matrix a = w.grad.from(row), b = outputs.from(row);
    const auto product = [=](int i, auto at) { return at.load(a.row(i)) * at.load(b.row(i)); };
    simd::store(w.delta + row, simd::row_sums(queries - row, q.size, product));
  }
}

// One thread takes a whole cluster, so the keys' gradients are summed in a fixed order.
void backward_cluster(Entry cluster, Head q, Head k, Head v, Head out, Stats stats, Gradients d,
                      Lookahead& ahead) {
  const int size = q.size;
  const float scale = score_scale(size);
  Workspace& w = Workspace::for_this_thread(size);
  for (Block* block : {&w.dk, &w.dv}) block->reserve(cluster.key_count, size);
  for (int64_t row = 0; row < cluster.count; row += kQueries) {
    const int64_t first = cluster.first + row;
    const int queries = std::min<int64_t>(cluster.count - row, kQueries);
    load_queries(w, first, queries, q, out, d.out);
    std::copy_n(stats.top + first, queries, w.top);
    std::copy_n(stats.inverse_total + first, queries, w.total);
    for (int64_t done = 0; done < cluster.key_count; done += kKeys) {
      const int keys = std::min<int64_t>(cluster.key_count - done, kKeys);
      const Matrix k_rows = k.view(cluster.key_first + done, keys, w.k);
      multiply_into(w.scores, k_rows.left(), w.q_transposed, keys, queries, size, ahead);
      const Matrix v_rows = v.view(cluster.key_first + done, keys, w.v);
      multiply_into(w.d_scores, v_rows.left(), w.grad_transposed, keys, queries, size, ahead);
      softmax_backward(w, keys, queries, scale * simd::kLog2e);
      multiply_into(w.dv.from(done), w.scores.left(), w.grad, keys, size, queries, ahead, row > 0);
      multiply_into(w.dk.from(done), w.d_scores.left(), w.q, keys, size, queries, ahead, row > 0);
      multiply_into(w.sum, w.d_scores.transposed(), k_rows, queries, size, keys, ahead, done > 0);
    }
    d.q.store(first, queries, w.sum, [=](int64_t) { return scale; });
  }
  d.k.store(cluster.key_first, cluster.key_count, w.dk, [=](int64_t) { return scale; });
  d.v.store(cluster.key_first, cluster.key_count, w.dv, [](int64_t) { return 1.f; });
}

// A [T, H, D] tensor: its first head, and the distance to the next.
struct Heads {
  Rows rows;
  int64_t stride;
  int size;

  Head operator[](int64_t head) const { return {rows, head * stride, size}; }
};

// Calls body(entry, head, ahead) for each head of each entry. A small cluster takes no longer to
// compute than to load, so a thread takes a few in a row, and fetches each during the one before.
template <class Fetch, class Body>
void for_heads(const Context& context, int64_t entries, int heads, int steps, Fetch fetch,
               Body body) {
  constexpr int kRunsPerThread = 8, kLongestRun = 16;
  const int64_t tasks = entries * heads, even = tasks / (kRunsPerThread * context.threads);
  parallel_for(context, tasks, clamp<int64_t>(even, 1, kLongestRun),
               [&](int64_t begin, int64_t end) {
                 for (int64_t task = begin; task < end; ++task) {
                   Lookahead ahead(steps);
                   if (task + 1 < end) fetch((task + 1) / heads, (task + 1) % heads, ahead);
                   body(task / heads, task % heads, ahead);
                 }
               });
}

constexpr int kForwardSteps = 64, kBackwardSteps = 128;  // the tiles of a small cluster's products

void cluster_attention_forward(const Context& context, Rows q_rows, int64_t q_head, Rows k_rows,
                               int64_t k_head, Rows v_rows, int64_t v_head, Rows out_rows,
                               float* stats, const int32_t* tiles, int64_t entries, int64_t rows,
                               int64_t kv_rows, int heads, int size) {
  const Heads q{q_rows, q_head, size}, k{k_rows, k_head, size}, v{v_rows, v_head, size};
  const Heads out{out_rows, size, size};
  prepare_result(out_rows, rows);
  const auto fetch = [&](int64_t index, int64_t h, Lookahead& ahead) {
    const Entry tile(tiles + index * 4, rows, kv_rows);
    for (const Heads& x : {q, out}) x[h].fetch(tile.first, tile.count, ahead);
    for (const Heads& x : {k, v}) x[h].fetch(tile.key_first, tile.key_count, ahead);
  };
  for_heads(context, entries, heads, kForwardSteps, fetch,
            [&](int64_t index, int64_t h, Lookahead& ahead) {
              const Entry tile(tiles + index * 4, rows, kv_rows);
              const Stats head_stats{stats + h * rows, stats + (heads + h) * rows};
              if (tile.count) forward_tile(tile, q[h], k[h], v[h], out[h], head_stats, ahead);
            });
}

void cluster_attention_backward(const Context& context, Rows q_rows, int64_t q_head, Rows k_rows,
                                int64_t k_head, Rows v_rows, int64_t v_head, Rows grad_rows,
                                int64_t grad_head, Rows out_rows, Rows dq_rows, Rows dk_rows,
                                Rows dv_rows, float* stats, const int32_t* segments,
                                int64_t entries, int64_t rows, int64_t kv_rows, int heads,
                                int size) {
  const Heads q{q_rows, q_head, size}, k{k_rows, k_head, size}, v{v_rows, v_head, size};
  const Heads grad{grad_rows, grad_head, size}, out{out_rows, size, size};
  const Heads dq{dq_rows, size, size}, dk{dk_rows, size, size}, dv{dv_rows, size, size};
  prepare_result(dq_rows, rows);
  for (const Rows& result : {dk_rows, dv_rows}) prepare_result(result, kv_rows);
  const auto fetch = [&](int64_t index, int64_t h, Lookahead& ahead) {
    const Entry cluster(segments + index * 4, rows, kv_rows);
    for (const Heads& x : {q, grad, out, dq}) x[h].fetch(cluster.first, cluster.count, ahead);
    for (const Heads& x : {k, v, dk, dv}) x[h].fetch(cluster.key_first, cluster.key_count, ahead);
  };
  // The last segment is empty, and only marks the end of the keys.
  for_heads(context, entries - 1, heads, kBackwardSteps, fetch,
            [&](int64_t index, int64_t h, Lookahead& ahead) {
              const int32_t* entry = segments + index * 4;
              const Entry cluster(entry, rows, kv_rows), next(entry + 4, rows, kv_rows);
              const Gradients d{grad[h], dq[h], dk[h], dv[h]};
              const Stats head_stats{stats + h * rows, stats + (heads + h) * rows};
              if (cluster.count && cluster.key_count)
                return backward_cluster(cluster, q[h], k[h], v[h], out[h], head_stats, d, ahead);
              d.q.store_zeros(cluster.first, cluster.count);
              for (const Head& head : {d.k, d.v})
                head.store_zeros(cluster.key_first, next.key_first - cluster.key_first);
            });
}

}  // namespace

MESHSEG_EXPORT(cluster_attention_forward);
MESHSEG_EXPORT(cluster_attention_backward);

}  // namespace meshseg::attention
