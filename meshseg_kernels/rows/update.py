"""Sends a few rows of a large tensor through a function, at one copy in the backward pass.

For the same steps, autograd would copy the gradient, fill a second one with zeros, copy that, and
add the two.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def update_rows_(x: Tensor, rows: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """`x[rows] = function(x[rows])` in place, for distinct `rows`."""
    if torch.compiler.is_compiling() or not x.requires_grad:
        return x.index_copy_(0, rows, function(x.index_select(0, rows)))
    x, taken = _Take.apply(x, rows)
    return _Put.apply(x, rows, function(taken))


class _Take(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        ctx.mark_dirty(x)  # or it would come back as a view, which `_Put` may not write to
        ctx.save_for_backward(rows)
        return x, x.index_select(0, rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor, grad_taken: Tensor) -> tuple[Tensor, None]:
        return grad.index_copy(0, ctx.saved_tensors[0], grad_taken), None


class _Put(torch.autograd.Function):
    """Leaves the gradient of the overwritten rows for `_Take` to replace."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: Tensor, values: Tensor) -> Tensor:
        ctx.mark_dirty(x)
        ctx.save_for_backward(rows)
        return x.index_copy_(0, rows, values)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor]:
        return grad, None, grad.index_select(0, ctx.saved_tensors[0])
