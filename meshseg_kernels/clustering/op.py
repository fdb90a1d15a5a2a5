"""`kmeans`."""

import itertools

import torch
from torch import Tensor

from meshseg_kernels.clustering import native, reference
from meshseg_kernels.dispatch import Backend, use_reference
from meshseg_kernels.operators import registered
from meshseg_kernels.ordering.op import check_points
from meshseg_kernels.ragged import offsets_or_whole
from meshseg_kernels.validation import checked_offsets, require

MAX_CLUSTERS = 2**16


@registered("kmeans")
def _kmeans(points: Tensor, k: int, offsets: Tensor | None, seed: int) -> tuple[Tensor, Tensor]:
    if offsets is not None:
        offsets = checked_offsets("offsets", offsets, len(points))
    noise = reference.tie_breakers(k, seed).to(points.device, non_blocking=True)
    return native.kmeans(points, k, offsets, noise)


@_kmeans.register_fake
def _(points: Tensor, k: int, offsets: Tensor | None, seed: int) -> tuple[Tensor, Tensor]:
    windows = 1 if offsets is None else offsets.shape[0] - 1
    return points.new_empty(points.shape[0], dtype=torch.int64), points.new_empty(windows, k, 3)


def _reference(points: Tensor, k: int, offsets: Tensor | None, seed: int) -> tuple[Tensor, Tensor]:
    require(points.isfinite().all(), "points must be finite")
    offsets = offsets_or_whole(offsets, points)
    bounds = checked_offsets("offsets", offsets, len(points), "reference").tolist()
    labels = points.new_empty(len(points), dtype=torch.int64)
    centres = points.new_empty(len(bounds) - 1, k, 3)
    noise = reference.tie_breakers(k, seed)
    with torch.autocast(points.device.type, enabled=False):
        for window, (begin, end) in enumerate(itertools.pairwise(bounds)):
            labels[begin:end], centres[window] = reference.kmeans(points[begin:end], k, noise)
    return labels, centres


def kmeans(
    points: Tensor, k: int, *, offsets: Tensor | None = None, seed: int = 0, backend: Backend = None
) -> tuple[Tensor, Tensor]:
    """Split float32 or float64 `points` [N, 3], or each window of `offsets` [W + 1], k ways.

    Returns int64 labels [N], each the nearest centre in the point's window, and the centres:
    [k, 3], or [W, k, 3] with offsets. No cluster is empty while its window has k distinct points.
    A window's result depends only on its own points, `k` and `seed`.
    """
    check_points(points, offsets)
    if not 1 <= k <= MAX_CLUSTERS:
        raise ValueError(f"k must be from 1 to {MAX_CLUSTERS:,}, not {k}")
    cluster = _reference if use_reference(backend, points.device) else _kmeans
    labels, centres = cluster(points.detach(), k, offsets, seed)
    return labels, centres[0] if offsets is None else centres
