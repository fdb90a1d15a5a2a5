"""Inputs for the self-test."""

from collections.abc import Iterator

import torch

from meshseg_kernels.self_test import Example
from meshseg_kernels.windows.op import bounding_boxes, grow_windows, split_evenly


def examples(device: torch.device) -> Iterator[Example]:
    points = torch.rand(3, 1500, generator=torch.Generator().manual_seed(0)).to(device)
    cores = torch.arange(0, 1500, 30, device=device), torch.tensor([0, 1, 50], device=device)
    yield Example("split_evenly", split_evenly, (points, 3))
    yield Example("grow_windows", grow_windows, (points, bounding_boxes(points), *cores, 60))
