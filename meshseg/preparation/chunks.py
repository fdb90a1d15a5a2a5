"""Work on a whole tile goes in chunks of faces, which bound the memory that it takes."""

from collections.abc import Iterator

from torch import Tensor

_CPU_ROWS = 1 << 15  # these stay in the caches
_GPU_ROWS = 1 << 21  # these are worth a launch


def chunks(rows: Tensor) -> Iterator[slice]:
    """Slices that cover the first dimension of `rows`."""
    size = _CPU_ROWS if rows.is_cpu else _GPU_ROWS
    return (slice(start, start + size) for start in range(0, len(rows), size))
