"""Checks, registration and the public function of `residual_norm`."""

from typing import Any

import torch
from torch import Tensor

from meshseg_kernels import dispatch, native, validation
from meshseg_kernels.dispatch import Backend
from meshseg_kernels.operators import registered
from meshseg_kernels.residual_norm import reference

ROWS_PER_SUM = 128


def residual_norm(
    x: Tensor,
    branch: Tensor,
    branch_bias: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    dropout: float = 0.0,
    eps: float = 1e-5,
    backend: Backend = None,
) -> Tensor:
    """`layer_norm(x + dropout(branch + branch_bias)) * weight + bias`.

    Args:
        x, branch: [T, C].
        branch_bias, weight, bias: [C].
        dropout: the share of the branch to drop. The mask follows torch's seed for this device.

    Returns:
        [T, C] in the type of `branch`, so that autocast keeps the residual stream narrow.
    """
    vectors = {"branch_bias": branch_bias, "weight": weight, "bias": bias}
    validation.check_shape("x", x, "T", "C")
    validation.check_shape("branch", branch, *x.shape)
    for name, vector in vectors.items():
        validation.check_shape(name, vector, x.shape[1])
    validation.check_same_device(x=x, branch=branch, **vectors)
    if not 0 <= dropout < 1:
        raise ValueError(f"dropout must be at least 0 and below 1, not {dropout}")
    seed = torch.randint(2**32, (1,), device=x.device) if dropout > 0 else None
    if dispatch.use_reference(backend, x.device):
        x = x.to(branch.dtype)
        return reference.residual_norm(x, branch, branch_bias, weight, bias, seed, dropout, eps)
    validation.check_kernel_floats(x=x, branch=branch, **vectors)
    dtype = branch.dtype if dispatch.use_gpu_kernels(x.device) else torch.float32
    floats = (vector.float() for vector in vectors.values())
    return _forward(x.to(dtype), branch.to(dtype), *floats, seed, dropout, eps).to(branch.dtype)


def _run(name: str, tensors: list[Tensor], seed: Tensor | None, dropout: float, eps: float) -> None:
    """Both implementations of each kernel take the same arguments."""
    x = tensors[0]
    numbers = (*x.shape, reference.threshold(dropout), 1 / (1 - dropout), eps, ROWS_PER_SUM)
    arguments = (*(tensor.contiguous() for tensor in tensors), seed, *numbers)
    if not x.numel():
        return
    if dispatch.use_gpu_kernels(x.device):
        from meshseg_kernels.residual_norm import triton_kernels

        triton_kernels.launch(name, *arguments)
    else:
        native.call(name, x.device, *arguments)


@registered("residual_norm")
def _forward(
    x: Tensor,
    branch: Tensor,
    branch_bias: Tensor,
    weight: Tensor,
    bias: Tensor,
    seed: Tensor | None,
    dropout: float,
    eps: float,
) -> Tensor:
    out = x.new_empty(x.shape)
    _run("residual_norm_forward", [x, branch, branch_bias, weight, bias, out], seed, dropout, eps)
    return out


@_forward.register_fake
def _(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


@registered("residual_norm_backward")
def _backward(
    grad: Tensor,
    x: Tensor,
    branch: Tensor,
    branch_bias: Tensor,
    weight: Tensor,
    seed: Tensor | None,
    dropout: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of x and branch, and those of the three vectors as [3, C]."""
    dx, d_branch = x.new_empty(x.shape), x.new_empty(x.shape)
    sums = weight.new_empty(-(-x.shape[0] // ROWS_PER_SUM), 3, x.shape[1])
    tensors = [x, branch, branch_bias, weight, grad, dx, d_branch, sums]
    _run("residual_norm_backward", tensors, seed, dropout, eps)
    return dx, d_branch, sums.sum(0)


@_backward.register_fake
def _(grad: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    vectors = grad.new_empty(3, grad.shape[1], dtype=torch.float32)
    return grad.new_empty(grad.shape), grad.new_empty(grad.shape), vectors


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, _, seed, ctx.dropout, ctx.eps = inputs
    ctx.save_for_backward(*tensors, seed)


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    dx, d_branch, vectors = _backward(grad, *ctx.saved_tensors, ctx.dropout, ctx.eps)
    return dx, d_branch, *vectors.unbind(), None, None, None


_forward.register_autograd(_differentiate, setup_context=_save)
