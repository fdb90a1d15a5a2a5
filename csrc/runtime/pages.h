// Touching fresh memory 4 kB at a time can cost more than a kernel's own work.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "runtime/export.h"

namespace meshseg {

// Asks for the whole 2 MB pages inside a buffer that is about to be filled. It is only a hint.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef __linux__
  constexpr uintptr_t kPage = 1 << 21;
  const uintptr_t address = reinterpret_cast<uintptr_t>(data);
  const uintptr_t begin = (address + kPage - 1) / kPage * kPage;
  const uintptr_t end = (address + bytes) / kPage * kPage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

// For the result of an op that runs at every step. A smaller one reuses pages that malloc has kept.
inline void prepare_result(void* data, size_t bytes) {
  constexpr size_t kAlwaysFresh = 32 << 20;  // glibc maps a block of this size anew each time
  if (data && bytes >= kAlwaysFresh) prefer_huge_pages(data, bytes);
}

inline void prepare_result(float* data, int64_t rows, int64_t columns) {
  prepare_result(data, rows * columns * sizeof(float));
}

// `result` holds floating-point numbers.
inline void prepare_result(const Rows& result, int64_t rows) {
  prepare_result(result.data, rows * result.stride * (result.dtype == Dtype::kFloat32 ? 4 : 2));
}

}  // namespace meshseg
