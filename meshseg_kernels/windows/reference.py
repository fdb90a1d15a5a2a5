"""Splitting and growing in plain torch, one part at a time."""

import torch
from torch import Tensor

BRANCHING = 64  # points in a run, and runs in a group; as in csrc/windows/kernels.h
_CANDIDATES = 3  # points whose distance is measured, for each one kept
_SPARE_BOXES = 12  # where a curve jumps, a box is large and near to everything


def split_evenly(points: Tensor, rows: Tensor, parts: int) -> list[Tensor]:
    if parts == 1:
        return [rows]
    low, high = points[:, rows].aminmax(dim=1)
    # Later axes must be clearly longer, or rounding would choose the cut of every square tile.
    axis = ((high - low) * points.new_tensor([1, 0.97, 0.97**2])).argmax()
    ranked, cut = rows[points[axis, rows].argsort(stable=True)], len(rows) * (parts // 2) // parts
    lower = split_evenly(points, ranked[:cut].sort().values, parts // 2)
    return lower + split_evenly(points, ranked[cut:].sort().values, parts - parts // 2)


def boxes_searched(size: int, runs: int, groups: int) -> tuple[int, int]:
    """How many of the groups, and then of the runs, a window of `size` points is sought in."""
    wanted = _CANDIDATES * size // BRANCHING + _SPARE_BOXES
    return min(groups, wanted // BRANCHING + _SPARE_BOXES), min(runs, wanted)


def grow_window(
    points: Tensor, run_bounds: Tensor, group_bounds: Tensor, core: Tensor, size: int
) -> tuple[Tensor, Tensor]:
    low, high = points[:, core].aminmax(dim=1, keepdim=True)

    def squared_gaps(lows: Tensor, highs: Tensor) -> Tensor:
        x, y, z = (lows - high).maximum(low - highs).clamp(min=0).square()
        return x + y + z

    group_count, run_count = boxes_searched(size, run_bounds.shape[2], group_bounds.shape[2])
    runs = _members(_smallest(squared_gaps(*group_bounds), group_count), run_bounds.shape[2])
    runs = runs[_smallest(squared_gaps(*run_bounds[:, :, runs]), run_count)]
    candidates = _members(torch.cat([runs, core // BRANCHING]).unique(), points.shape[1])
    gaps = squared_gaps(points[:, candidates], points[:, candidates])
    kept = _smallest(gaps.where(~torch.isin(candidates, core), -1), size)
    return candidates[kept], gaps[kept]


def _members(boxes: Tensor, total: int) -> Tensor:
    members = (boxes[:, None] * BRANCHING + torch.arange(BRANCHING, device=boxes.device)).flatten()
    return members[members < total]


def _smallest(values: Tensor, count: int) -> Tensor:
    return values.argsort(stable=True)[:count].sort().values
