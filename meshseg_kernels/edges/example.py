"""Inputs for the self-test."""

from collections.abc import Iterator

import torch

from meshseg_kernels.edges.op import edge_neighbours
from meshseg_kernels.self_test import Example


def examples(device: torch.device) -> Iterator[Example]:
    generator = torch.Generator().manual_seed(0)
    faces = torch.randint(15, (90, 3), generator=generator).to(device)
    normals = torch.nn.functional.normalize(torch.randn(90, 3, generator=generator)).to(device)
    yield Example("edge_neighbours", edge_neighbours, (faces, normals, 15))
