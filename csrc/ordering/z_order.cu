// Z-order on the GPU: bounds, keys, one radix sort over the bits in use, and the inverse.
// The sequence's number rides above the key, so that all sequences are sorted at once.
#include "ordering/keys.h"
#include "ordering/radix_sort.h"
#include "runtime/arena.h"
#include "runtime/launch.cuh"

namespace meshseg::ordering {
namespace {

constexpr int kThreads = 256;
constexpr int kRowsPerWarp = 512;
using Ordered = unsigned long long;  // a double whose order is the integer's, above 0

Grid a_thread_each(int64_t items) { return {ceil_div(items, kThreads), kThreads}; }

__device__ Ordered to_ordered(double x) {
  const Ordered bits = bit_cast<Ordered>(x);
  return bits >> 63 ? ~bits : bits | 1ull << 63;
}

__device__ double from_ordered(Ordered x) {
  return bit_cast<double>(x >> 63 ? x ^ 1ull << 63 : ~x);
}

__global__ void keys_kernel(Rows cells, int64_t rows, int64_t* keys) {
  const int64_t row = global_thread();
  if (row < rows) keys[row] = cell_key(cells, row);
}

// `reaches` is [sequences, 6], as Cube::around takes them, and starts at 0.
template <class T>
__global__ void reach_kernel(Rows points, Sequences sequences, Ordered* reaches) {
  const int lane = threadIdx.x % kWarp;
  int64_t begin = global_thread() / kWarp * kRowsPerWarp;
  const int64_t last = min(begin + kRowsPerWarp, sequences.rows);
  while (begin < last) {
    const int64_t index = sequences.holding(begin);
    const int64_t end = clamp(sequences[index].end, begin + 1, last);
    T reach[6];
    for (int i = 0; i < 6; ++i) reach[i] = -INFINITY;
#pragma unroll 4
    for (int64_t row = begin + lane; row < end; row += kWarp)
      for (int axis = 0; axis < 3; ++axis) {
        const T x = points.row<const T>(row)[axis];
        reach[axis] = max(reach[axis], x), reach[axis + 3] = max(reach[axis + 3], -x);
      }
    T mine = 0;
#pragma unroll
    for (int i = 0; i < 6; ++i) {
      T widest = reach[i];
      for (int flip = kWarp / 2; flip > 0; flip /= 2)
        widest = max(widest, __shfl_xor_sync(kAllLanes, widest, flip));
      mine = lane == i ? widest : mine;
    }
    if (lane < 6) atomicMax(&reaches[6 * index + lane], to_ordered(mine));
    begin = end;
  }
}

// Takes the cubes from `reaches` and stores them, or reads them if `reaches` is null.
template <class Key, class T>
__global__ void quantise_kernel(Rows points, Sequences sequences, const Ordered* reaches,
                                Cube* cubes, int depth, bool with_sequence, Key* keys,
                                uint32_t* rows, uint8_t* valid) {
  const int64_t row = global_thread();
  if (row >= sequences.rows) return;
  const int64_t index = sequences.holding(row);
  Cube cube;
  if (reaches) {
    double reach[6];
    for (int i = 0; i < 6; ++i) reach[i] = from_ordered(reaches[6 * index + i]);
    cube = Cube::around(reach);
    if (row == sequences[index].begin) cubes[index] = cube;
  } else {
    cube = cubes[index];
  }
  const T* point = points.row<const T>(row);
  if (!is_finite_point(point) || !cube.valid()) *valid = 0;
  keys[row] = cube.key<Key>(point, depth) | Key(with_sequence ? index : 0) << 3 * depth;
  rows[row] = row;
}

__global__ void sequence_kernel(Sequences sequences, const uint32_t* rows, uint32_t* indices) {
  const int64_t i = global_thread();
  if (i < sequences.rows) indices[i] = sequences.holding(rows[i]);
}

template <class Key>
__global__ void finish_kernel(const Key* source, bool gather, const uint32_t* rows, int64_t count,
                              int depth, int64_t* keys, int64_t* order, int64_t* inverse) {
  const int64_t i = global_thread();
  if (i >= count) return;
  const int64_t row = rows[i];
  keys[i] = source[gather ? row : i] & ((Key{1} << 3 * depth) - 1);
  order[i] = row;
  inverse[row] = i;
}

int sequence_bits(int64_t count) { return bit_width(count > 1 ? count - 1 : 0); }

template <class Key>
struct Plan {
  bool one_sort;  // whether the sequence's number fits above the key
  int bits;
  Ordered* reaches;
  Key *keys, *sorted_keys;
  uint32_t *rows, *sorted_rows;
  uint8_t* scratch;
  size_t scratch_bytes;
  int64_t bytes;

  Plan(const Context& context, uint8_t* workspace, int64_t points, int64_t count, int depth) {
    one_sort = 3 * depth + sequence_bits(count) <= 64;
    bits = std::max(1, 3 * depth + (one_sort ? sequence_bits(count) : 0));
    scratch_bytes = scratch_for<Key>(context, points, bits);
    if (!one_sort)
      scratch_bytes =
          std::max(scratch_bytes, scratch_for<uint32_t>(context, points, sequence_bits(count)));
    Arena arena{workspace};
    reaches = arena.take<Ordered>(6 * count);
    keys = arena.take<Key>(points), sorted_keys = arena.take<Key>(points);
    rows = arena.take<uint32_t>(points), sorted_rows = arena.take<uint32_t>(points);
    scratch = arena.take<uint8_t>(scratch_bytes);
    bytes = arena.bytes;
  }

  template <class T>
  static size_t scratch_for(const Context& context, int points, int bits) {
    return radix_sort<T>(context, nullptr, 0, nullptr, nullptr, nullptr, nullptr, points, bits);
  }
};

// Calls body(plan), with 32-bit keys where they fit.
template <class Body>
void with_plan(const Context& context, uint8_t* workspace, int64_t rows, int64_t count, int depth,
               Body body) {
  if (3 * depth + sequence_bits(count) <= 32)
    return body(Plan<uint32_t>(context, workspace, rows, count, depth));
  body(Plan<uint64_t>(context, workspace, rows, count, depth));
}

void z_order_keys(const Context& context, Rows cells, int64_t rows, int64_t* keys) {
  launch(context, keys_kernel, a_thread_each(rows), cells, rows, keys);
}
MESHSEG_EXPORT(z_order_keys);

int64_t z_order_workspace(const Context& context, int64_t rows, int64_t count, int depth) {
  int64_t bytes = 0;
  with_plan(context, nullptr, rows, count, depth, [&](const auto& plan) { bytes = plan.bytes; });
  return bytes;
}
MESHSEG_EXPORT(z_order_workspace);

void z_order_sort(const Context& context, Rows points, int64_t rows, const int64_t* offsets,
                  int64_t count, int depth, double* cubes, bool cubes_given, int64_t* keys,
                  int64_t* order, int64_t* inverse, uint8_t* valid, uint8_t* workspace) {
  if (rows == 0 || count == 0) return;
  const Sequences sequences{offsets, count, rows};
  const Grid grid = a_thread_each(rows);
  with_plan(context, workspace, rows, count, depth, [&](const auto& plan) {
    using Key = std::remove_pointer_t<decltype(plan.keys)>;
    with_coordinate_type(points.dtype, [&](auto zero) {
      using T = decltype(zero);
      if (!cubes_given) {
        clear(context, plan.reaches, 6 * count * sizeof(Ordered));
        launch(context, reach_kernel<T>, a_thread_each(ceil_div(rows, kRowsPerWarp) * kWarp),
               points, sequences, plan.reaches);
      }
      launch(context, quantise_kernel<Key, T>, grid, points, sequences,
             cubes_given ? nullptr : plan.reaches, reinterpret_cast<Cube*>(cubes), depth,
             plan.one_sort, plan.keys, plan.rows, valid);
    });
    radix_sort<Key>(context, plan.scratch, plan.scratch_bytes, plan.keys, plan.sorted_keys,
                    plan.rows, plan.sorted_rows, rows, plan.bits);
    if (plan.one_sort)
      return launch(context, finish_kernel<Key>, grid, plan.sorted_keys, false, plan.sorted_rows,
                    rows, depth, keys, order, inverse);
    // The 64-bit sorted keys are not needed, and make room for two arrays of sequence numbers.
    uint32_t* indices = reinterpret_cast<uint32_t*>(plan.sorted_keys);
    launch(context, sequence_kernel, grid, sequences, plan.sorted_rows, indices);
    radix_sort<uint32_t>(context, plan.scratch, plan.scratch_bytes, indices, indices + rows,
                         plan.sorted_rows, plan.rows, rows, sequence_bits(count));
    launch(context, finish_kernel<Key>, grid, plan.keys, true, plan.rows, rows, depth, keys, order,
           inverse);
  });
}
MESHSEG_EXPORT(z_order_sort);

// A block for each chunk, and a thread for each row.
__global__ void __launch_bounds__(kOctreeChunk)
    count_kernel(const int64_t* keys, Sequences sequences, int depth, uint8_t* first_levels,
                 int64_t* counts, uint8_t* valid) {
  const int64_t row = global_thread();
  int first = depth + 1;
  if (row < sequences.rows) {
    const bool opens = sequences.count > 0 && row == sequences[sequences.holding(row)].begin;
    first_levels[row] = first = first_level(keys, row, opens, depth, valid);
  }
  for (int64_t level = 0; level <= depth; ++level) {
    const int cells = __syncthreads_count(first <= level);
    if (threadIdx.x == 0) counts[level * gridDim.x + blockIdx.x] = cells;
  }
}

// A warp for each chunk.
__global__ void cells_kernel(const int64_t* keys, const uint8_t* first_levels, int64_t rows,
                             int shift, int level, const int64_t* ends, int64_t* cell_offsets,
                             int64_t* cell_keys) {
  const int lane = threadIdx.x % kWarp;
  const int64_t chunk = global_thread() / kWarp;
  if (chunk * kOctreeChunk >= rows) return;
  int64_t next = chunk ? ends[chunk - 1] : 0;
  for (int step = lane; step < kOctreeChunk; step += kWarp) {
    const int64_t row = chunk * kOctreeChunk + step;
    const bool opens = row < rows && first_levels[row] <= level;
    const unsigned opening = __ballot_sync(kAllLanes, opens);
    const int64_t cell = next + __popc(opening & ((1u << lane) - 1));
    if (opens) cell_offsets[cell] = row, cell_keys[cell] = keys[row] >> shift;
    next += __popc(opening);
  }
}

void octree_count(const Context& context, const int64_t* keys, int64_t rows, const int64_t* offsets,
                  int64_t count, int depth, uint8_t* first_levels, int64_t* counts,
                  uint8_t* valid) {
  launch(context, count_kernel, {ceil_div(rows, kOctreeChunk), kOctreeChunk}, keys,
         Sequences{offsets, count, rows}, depth, first_levels, counts, valid);
}
MESHSEG_EXPORT(octree_count);

void octree_cells(const Context& context, const int64_t* keys, const uint8_t* first_levels,
                  int64_t rows, int depth, int level, const int64_t* ends, int64_t* cell_offsets,
                  int64_t* cell_keys) {
  launch(context, cells_kernel, a_thread_each(ceil_div(rows, kOctreeChunk) * kWarp), keys,
         first_levels, rows, 3 * (depth - level), level, ends, cell_offsets, cell_keys);
}
MESHSEG_EXPORT(octree_cells);

}  // namespace
}  // namespace meshseg::ordering
