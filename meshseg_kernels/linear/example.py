"""Inputs for the self-test."""

from collections.abc import Iterator

import torch

from meshseg_kernels.linear.op import linear
from meshseg_kernels.self_test import Example


def examples(device: torch.device) -> Iterator[Example]:
    generator = torch.Generator().manual_seed(0)
    x, weight, bias = (
        torch.randn(shape, generator=generator).to(device).requires_grad_()
        for shape in [(500, 36), (70, 36), (70,)]
    )
    yield Example("linear", linear, (x, weight, bias), {"activation": "gelu"})
