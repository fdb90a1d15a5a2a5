"""Inputs for the self-test."""

from collections.abc import Iterator

import torch

from meshseg_kernels.segments.op import group_rows, take_segments, texel_moments
from meshseg_kernels.self_test import Example


def examples(device: torch.device) -> Iterator[Example]:
    generator = torch.Generator().manual_seed(0)
    texels = torch.randint(256, (200, 4), generator=generator, dtype=torch.uint8).to(device)
    offsets = torch.tensor([0, 1, 1, 70, 200], device=device)
    ids = torch.randint(4, (30,), generator=generator).to(device)
    yield Example("group_rows", group_rows, (ids, 5))
    yield Example("take_segments", take_segments, (texels, offsets, ids))
    yield Example("texel_moments", texel_moments, (texels, offsets))
