"""Block pooling in plain torch."""

import itertools

import torch
from torch import Tensor

BITS = 21  # of a key, for each axis


def pool_blocks(values: Tensor, keys: Tensor, cell_of: Tensor, axes: int, minimum: bool) -> Tensor:
    neutral = torch.inf if minimum else 0
    cells = values.new_full((len(keys), values.shape[1]), neutral, dtype=torch.float64)
    index = cell_of[:, None].expand_as(values)
    cells.scatter_reduce_(0, index, values.double(), "amin" if minimum else "sum")
    blocks = torch.full_like(cells, neutral)
    for steps in itertools.product((-1, 0, 1), repeat=axes):
        wanted = keys + sum(step << BITS * axis for axis, step in enumerate(steps))
        found = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
        neighbours = cells[found].where((keys[found] == wanted)[:, None], neutral)
        blocks = blocks.minimum(neighbours) if minimum else blocks + neighbours
    return blocks
