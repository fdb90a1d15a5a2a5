#include "runtime/workers.cuh"
// The kernels are written once, over the workers of either device.
#include "grids/kernels.h"
