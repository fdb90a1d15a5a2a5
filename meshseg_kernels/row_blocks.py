"""Runs row-wise layers on pieces that stay in a CPU's cache."""

from collections.abc import Callable

import torch
from torch import Tensor

VALUES_PER_BLOCK = 2**18
_FEWEST_BLOCKS = 8  # a smaller input stays in the last cache as it is


def map_rows(function: Callable[[Tensor, Tensor], Tensor], x: Tensor, scratch: Tensor) -> Tensor:
    """`function(x, scratch)`, for a function of each row alone whose result is like `scratch`.

    Inference on a CPU runs it block by block and overwrites `scratch` with the result: whole-tile
    temporaries would each be fresh pages from the system, which costs as much as a matrix product.
    """
    if x.device.type != "cpu" or torch.is_grad_enabled() or torch.compiler.is_compiling():
        return function(x, scratch)
    if x.numel() < _FEWEST_BLOCKS * VALUES_PER_BLOCK:
        return function(x, scratch)
    rows = max(1, VALUES_PER_BLOCK // x.shape[1])
    for x_block, block in zip(x.split(rows), scratch.split(rows), strict=True):
        block.copy_(function(x_block, block))
    return scratch
