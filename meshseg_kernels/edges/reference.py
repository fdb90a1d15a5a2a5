"""`edge_neighbours` in plain torch."""

import torch
from torch import Tensor

MOST_OTHERS = 16  # as in csrc/edges/kernels.h


def edge_ends(faces: Tensor) -> tuple[Tensor, Tensor]:
    """The lower and the higher vertex [3F] of each face's edges."""
    start, end = faces.flatten(), faces.roll(-1, dims=1).flatten()
    return start.minimum(end), start.maximum(end)


def edge_neighbours(faces: Tensor, normals: Tensor) -> tuple[Tensor, Tensor]:
    low, high = edge_ends(faces)
    keys, order = (low << 32 | high).sort(stable=True)
    first = torch.searchsorted(keys, keys)[:, None]
    size = torch.searchsorted(keys, keys, right=True)[:, None] - first
    places = torch.arange(len(keys), device=keys.device)[:, None] - first
    steps = torch.arange(1, MOST_OTHERS + 1, device=keys.device)
    others = order[first + (places + steps) % size] // 3  # round the edge, from the next face on
    a, b = normals[order // 3, None], normals[others]
    angles = 2 * torch.atan2((a - b).norm(dim=2), (a + b).norm(dim=2))
    mean = (angles * (steps < size)).sum(dim=1) / (size[:, 0] - 1).clamp(1, MOST_OTHERS)
    unsorted = order.argsort()
    return others[unsorted, 0].view(-1, 3), mean[unsorted].view(-1, 3)
