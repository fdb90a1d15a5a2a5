#include "runtime/workers.cuh"
// The kernels are written once, over the workers of either device.
#include "edges/kernels.h"
