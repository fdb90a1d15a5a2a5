"""Inputs for the self-test."""

from collections.abc import Iterator

import torch
from torch import Tensor

from meshseg_kernels.feed_forward.op import feed_forward, shapes
from meshseg_kernels.feed_forward.reference import FeedForwardWeights
from meshseg_kernels.self_test import Example


def random_inputs(rows: int, width: int, hidden: int, device: torch.device) -> list[Tensor]:
    """x, attended, and then the weights."""
    generator = torch.Generator().manual_seed(0)
    x, attended = torch.randn(2, rows, width, generator=generator)
    weights = (torch.randn(shape, generator=generator) for shape in shapes(width, hidden))
    scaled = (w * w.shape[1] ** -0.5 if w.dim() == 2 else w for w in weights)
    return [tensor.to(device, copy=True).requires_grad_() for tensor in (x, attended, *scaled)]


def examples(device: torch.device) -> Iterator[Example]:
    x, attended, *weights = random_inputs(300, 24, 40, device)
    yield Example("feed_forward", feed_forward, (x, attended, FeedForwardWeights(*weights)))
