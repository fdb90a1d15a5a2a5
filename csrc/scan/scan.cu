// The scan on the GPU. Passes follow each other on the stream, so no two add to one element at
// once.
#include "scan/exports.h"
#include "scan/gpu_backward.cuh"
#include "scan/gpu_carries.cuh"
#include "scan/gpu_forward.cuh"

namespace meshseg::scan {

void forward(const Context& context, const Inputs& in, const Outputs& out) {
  const Grid grid = warp_per_chunk(in);
  with_float_type(in.u.dtype, [&](auto type) {
    using T = decltype(type);
    find_carries<T, false>(context, in, {}, {in.carries, in.states});
    for (int index = 0; index < Pass::count(in); ++index)
      launch(context, scan_chunks<T>, grid, in, Pass(in, index), out);
  });
}

void backward(const Context& context, const Inputs& in, const Gradients& grad) {
  constexpr int kRowsPerBlock = 8;
  const Grid grid = warp_per_chunk(in);
  const Grid warp_per_row{ceil_div(in.rows, kRowsPerBlock), kRowsPerBlock * kWarp};
  with_float_type(in.u.dtype, [&](auto type) {
    using T = decltype(type);
    find_carries<T, true>(context, in, grad.y, {grad.sums, in.states + kSums});
    for (int index = 0; index < Pass::count(in); ++index) {
      const Pass pass(in, index);
      launch(context, reverse_chunks<T>, grid, in, pass, grad);
      launch(context, add_slabs<T>, warp_per_row, in, pass, grad.slab_sums, grad.B[pass.branch],
             grad.C[pass.branch]);
    }
  });
}

}  // namespace meshseg::scan
