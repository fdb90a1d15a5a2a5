"""`split_evenly`, `bounding_boxes` and `grow_windows`. Points are float32 [3, N], and finite."""

import itertools

import torch
from torch import Tensor

from meshseg_kernels import native, validation
from meshseg_kernels.dispatch import Backend, use_reference
from meshseg_kernels.operators import registered
from meshseg_kernels.ragged import offsets_from_lengths
from meshseg_kernels.windows import reference
from meshseg_kernels.windows.reference import BRANCHING

MAX_POINTS = 2**31 - 2**16


def _check_points(points: Tensor, **counts: int) -> None:
    validation.check_shape("points", points, 3, "N")
    validation.check_dtype("points", points, torch.float32)
    if points.shape[1] > MAX_POINTS:
        raise ValueError(f"at most {MAX_POINTS:,} points fit in one call, not {points.shape[1]:,}")
    for name, count in counts.items():
        if not 1 <= count <= points.shape[1]:
            raise ValueError(f"{name} must be from 1 to {points.shape[1]}, not {count}")


@registered("split_evenly")
def _split_evenly(points: Tensor, parts: int) -> tuple[Tensor, Tensor]:
    points, count, device = points.contiguous(), points.shape[1], points.device
    order = torch.arange(count, device=device)
    offsets = (order[:1] + count).repeat(parts + 1)
    offsets[:1].zero_()
    spare, keys = torch.empty_like(order), torch.empty_like(order, dtype=torch.int32)
    for level in range((parts - 1).bit_length()):
        native.call("halve_parts", device, points, count, parts, level, order, spare, offsets, keys)
        order, spare = spare, order
    return order, offsets


@_split_evenly.register_fake
def _(points: Tensor, parts: int) -> tuple[Tensor, Tensor]:
    order = points.new_empty(points.shape[1], dtype=torch.int64)
    return order, order.new_empty(parts + 1)


def split_evenly(points: Tensor, parts: int, *, backend: Backend = None) -> tuple[Tensor, Tensor]:
    """Cut `points` across their longest side, again and again, into `parts` of equal size.

    Returns the points [N] of each part in turn, ascending, and the parts' offsets [parts + 1].
    """
    _check_points(points, parts=parts)
    if not use_reference(backend, points.device):
        return _split_evenly(points.detach(), parts)
    rows = torch.arange(points.shape[1], device=points.device)
    found = reference.split_evenly(points, rows, parts)
    return torch.cat(found), offsets_from_lengths(rows.new_tensor([len(part) for part in found]))


def bounding_boxes(points: Tensor) -> tuple[Tensor, Tensor]:
    """Lows and highs [2, 3, n] around each run of 64 points, and around each group of 64 runs."""
    _check_points(points)

    def around(lows: Tensor, highs: Tensor) -> Tensor:
        padding = (0, -lows.shape[1] % BRANCHING)
        lows = torch.nn.functional.pad(lows, padding, value=torch.inf).view(3, -1, BRANCHING)
        highs = torch.nn.functional.pad(highs, padding, value=-torch.inf).view(3, -1, BRANCHING)
        return torch.stack([lows.amin(2), highs.amax(2)])

    runs = around(points.contiguous(), points.contiguous())
    return runs, around(*runs)


@registered("grow_windows")
def _grow_windows(
    points: Tensor, runs: Tensor, groups: Tensor, cores: Tensor, offsets: Tensor, size: int
) -> tuple[Tensor, Tensor]:
    offsets = validation.checked_offsets("offsets", offsets, len(cores))
    validation.check_range("cores", cores, points.shape[1])
    members, gaps = _empty_windows(points, runs, groups, cores, offsets, size)
    searched = reference.boxes_searched(size, runs.shape[2], groups.shape[2])
    most_runs = min(runs.shape[2], searched[1] + size)
    keys = max(groups.shape[2], BRANCHING * max(searched[0], most_runs))
    workspace = points.new_empty(len(members), 3 * most_runs + keys, dtype=torch.int32)
    boxes = (points.contiguous(), points.shape[1], runs.contiguous(), groups.contiguous())
    inputs = (*boxes, cores.long().contiguous(), len(cores), offsets, len(members), size)
    native.call(
        "grow_windows", points.device, *inputs, *searched, most_runs, workspace, members, gaps
    )
    return members, gaps


def _empty_windows(
    points: Tensor, runs: Tensor, groups: Tensor, cores: Tensor, offsets: Tensor, size: int
) -> tuple[Tensor, Tensor]:
    gaps = points.new_empty(offsets.shape[0] - 1, size)
    return torch.empty_like(gaps, dtype=torch.int64), gaps


_grow_windows.register_fake(_empty_windows)


def grow_windows(
    points: Tensor,
    boxes: tuple[Tensor, Tensor],
    cores: Tensor,
    offsets: Tensor,
    size: int,
    *,
    backend: Backend = None,
) -> tuple[Tensor, Tensor]:
    """Add to each core the points nearest to its bounding box, until it has `size`.

    Only the nearest of `boxes`, from `bounding_boxes`, are searched, so the points should be in an
    order that keeps neighbours together, such as `z_order`'s.

    Args:
        cores: [M], cut at `offsets` [W + 1]. Each has 1 to `size` points, ascending.

    Returns:
        Each window's points [W, size], ascending, and their squared distances from the core's box.
    """
    _check_points(points, size=size)
    for level, bounds in enumerate(boxes, 1):
        validation.check_shape("boxes", bounds, 2, 3, -(-points.shape[1] // BRANCHING**level))
    validation.check_shape("cores", cores, "M")
    validation.check_dtype("cores", cores, *validation.INDICES)
    validation.check_offsets_shape("offsets", offsets)
    if not use_reference(backend, points.device):
        return _grow_windows(points.detach(), *boxes, cores, offsets, size)
    members, gaps = _empty_windows(points, *boxes, cores, offsets, size)
    for row, (start, stop) in enumerate(itertools.pairwise(offsets.tolist())):
        members[row], gaps[row] = reference.grow_window(points, *boxes, cores[start:stop], size)
    return members, gaps
