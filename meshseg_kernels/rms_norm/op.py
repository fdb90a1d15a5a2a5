"""`rms_norm`: C++ on the CPU, and Triton on a GPU."""

from typing import Any

import torch
from torch import Tensor

from meshseg_kernels import dispatch, native
from meshseg_kernels.dispatch import Backend
from meshseg_kernels.operators import registered
from meshseg_kernels.rms_norm import reference
from meshseg_kernels.validation import check_kernel_floats, check_same_device, check_shape

_ROWS_PER_SUM = 64


def _launch(name: str, x: Tensor, weight: Tensor, *more: Any) -> None:
    x, weight = x.contiguous(), weight.contiguous()
    if not dispatch.use_gpu_kernels(x.device):
        native.call(name, x.device, x, *x.shape, weight, *more)
    elif x.numel():
        from meshseg_kernels.rms_norm import triton_kernels

        launch: Any = triton_kernels.forward if name == "rms_norm" else triton_kernels.backward
        launch(x, weight, *more)


@registered("rms_norm")
def _forward(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    out = x.new_empty(x.shape)
    _launch("rms_norm", x, weight, eps, out)
    return out


@_forward.register_fake
def _(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return x.new_empty(x.shape)


@registered("rms_norm_backward")
def _backward(grad: Tensor, x: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    grad_x = x.new_empty(x.shape)
    sums = weight.new_empty(-(-len(x) // _ROWS_PER_SUM), len(weight))
    _launch("rms_norm_backward", x, weight, eps, grad.contiguous(), grad_x, _ROWS_PER_SUM, sums)
    return grad_x, sums.sum(0)


@_backward.register_fake
def _(grad: Tensor, x: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), weight.new_empty(weight.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, ctx.eps = inputs
    ctx.save_for_backward(x, weight)


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return *_backward(grad, *ctx.saved_tensors, ctx.eps), None


_forward.register_autograd(_gradients, setup_context=_save)


def rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-5, *, backend: Backend = None) -> Tensor:
    """`x / sqrt(mean(x²) + eps) * weight` for each row of `x` [T, C], in the type of `x`."""
    check_shape("x", x, "T", "C")
    check_shape("weight", weight, x.shape[1])
    check_same_device(x=x, weight=weight)
    if dispatch.use_reference(backend, x.device):
        return reference.rms_norm(x, weight, eps)
    check_kernel_floats(x=x, weight=weight)
    dtype = x.dtype if dispatch.use_gpu_kernels(x.device) else torch.float32
    return _forward(x.to(dtype), weight.float(), eps).to(x.dtype)
