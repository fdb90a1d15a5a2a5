#include "runtime/workers.h"
// The kernels are written once, over the workers of either device.
#include "windows/kernels.h"
