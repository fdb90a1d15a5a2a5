"""Inputs for the self-test."""

from collections.abc import Iterator

import torch

from meshseg_kernels.dispatch import has_kernels
from meshseg_kernels.grids.op import CellGrid, pool_blocks
from meshseg_kernels.self_test import Example


def examples(device: torch.device) -> Iterator[Example]:
    if not has_kernels(device):  # such a device may have no float64 either
        return
    generator = torch.Generator().manual_seed(0)
    cells = torch.randint(7, (200, 3), generator=generator).to(device)
    values = torch.randn(200, 9, generator=generator).to(device)
    yield Example("pool_blocks", pool_blocks, (values, CellGrid.build(cells)))
    yield Example("pool_blocks, minima", pool_blocks, (values, CellGrid.build(cells[:, :2]), "min"))
