"""A linear layer and its ReLU on a GPU, where cuBLAS applies both as it writes the product."""

from typing import Any

import torch
from torch import Tensor

from meshseg_kernels.operators import registered


@registered("linear_relu")
def linear_relu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch._addmm_activation(bias, x, weight.T)  # which has no gradient of its own


@linear_relu.register_fake
def _(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return x.new_empty(x.shape[0], weight.shape[0])


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2], output)


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, output = ctx.saved_tensors
    for_x, for_weight, for_bias = ctx.needs_input_grad
    grad = torch.ops.aten.threshold_backward(grad, output, 0)
    return (
        grad @ weight if for_x else None,
        grad.T @ x if for_weight else None,
        grad.sum(0) if for_bias else None,
    )


linear_relu.register_autograd(_gradients, setup_context=_save)
