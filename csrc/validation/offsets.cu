// The check of an op's offsets, in one launch. A failure ends the stream as torch's assertions do.
#include <cassert>

#include "runtime/launch.cuh"

namespace meshseg {
namespace {

constexpr int kThreads = 256;

__global__ void offsets_kernel(const int64_t* offsets, int64_t count, int64_t rows) {
  const int64_t i = global_thread();
  bool valid = true;
  if (i < count) {
    valid = i + 1 < count ? offsets[i] <= offsets[i + 1] : offsets[i] == rows;
    valid &= i > 0 || offsets[0] == 0;
  }
  // One message for a block, not one for each thread.
  if (!__syncthreads_and(valid) && threadIdx.x == 0)
    __assert_fail("offsets must start at 0, never fall, and end at the number of rows", __FILE__,
                  __LINE__, __func__);
}

void assert_offsets(const Context& context, const int64_t* offsets, int64_t count, int64_t rows) {
  launch(context, offsets_kernel, {ceil_div(count, kThreads), kThreads}, offsets, count, rows);
}

// Makes the device's primary context current on this thread, for callers of the driver's API.
void bind_context(const Context& context) { enter(context); }

}  // namespace

MESHSEG_EXPORT(assert_offsets);
MESHSEG_EXPORT(bind_context);

}  // namespace meshseg
