"""Checks and registration of `depthwise_conv`."""

from typing import Any

import torch
from torch import Tensor

from meshseg_kernels import native
from meshseg_kernels.depthwise_conv import reference
from meshseg_kernels.dispatch import Backend, use_reference
from meshseg_kernels.operators import registered
from meshseg_kernels.validation import (
    check_kernel_floats,
    check_offsets_shape,
    check_same_device,
    check_shape,
    checked_offsets,
)

_ROWS_PER_SUM = 64


def _launch(
    name: str, x: Tensor, offsets: Tensor, taps: int, left: int, *more: native.Argument
) -> None:
    if x.numel():
        sequences = (offsets.long().contiguous(), len(offsets) - 1)
        native.call(name, x.device, native.dense_rows(x), *x.shape, *sequences, taps, left, *more)


def _convolve(x: Tensor, weight: Tensor, bias: Tensor | None, offsets: Tensor, left: int) -> Tensor:
    out = x.new_empty(x.shape)
    # Always a copy, so that it is aligned for wide loads.
    by_tap = weight.T.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    bias = None if bias is None else bias.float().contiguous()
    _launch("depthwise_conv", x, offsets, len(by_tap), left, by_tap, bias, out)
    return out


@registered("depthwise_conv")
def _forward(x: Tensor, weight: Tensor, bias: Tensor | None, offsets: Tensor) -> Tensor:
    offsets = checked_offsets("offsets", offsets, len(x))
    return _convolve(x, weight, bias, offsets, (weight.shape[1] - 1) // 2)


@_forward.register_fake
def _(x: Tensor, weight: Tensor, bias: Tensor | None, offsets: Tensor) -> Tensor:
    return x.new_empty(x.shape)


@registered("depthwise_conv_backward")
def _backward(grad: Tensor, x: Tensor, weight: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient of x, and in float32 [K + 1, C] those of each tap and of the bias."""
    channels, taps = weight.shape
    grad = native.dense_rows(grad)
    sums = x.new_empty(-(-len(x) // _ROWS_PER_SUM), taps + 1, channels, dtype=torch.float32)
    _launch("depthwise_conv_sums", x, offsets, taps, (taps - 1) // 2, grad, _ROWS_PER_SUM, sums)
    return _convolve(grad, weight.flip(1), None, offsets, taps // 2), sums.sum(0)


@_backward.register_fake
def _(grad: Tensor, x: Tensor, weight: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), x.new_empty(weight.shape[1] + 1, x.shape[1], dtype=torch.float32)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, bias, offsets = inputs
    ctx.has_bias = bias is not None
    ctx.save_for_backward(x, weight, offsets)


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    grad_x, sums = _backward(grad, *ctx.saved_tensors)
    return grad_x, sums[:-1].T, sums[-1] if ctx.has_bias else None, None


_forward.register_autograd(_gradients, setup_context=_save)


def depthwise_conv(
    x: Tensor, weight: Tensor, bias: Tensor | None, offsets: Tensor, *, backend: Backend = None
) -> Tensor:
    """Convolve each channel of each sequence alone, as `conv1d(groups=C, padding="same")` does.

    Args:
        x: [T, C], sequences packed end to end.
        weight: [C, K]. Tap k of row t reads row `t + k - (K - 1) // 2`, or 0 outside its sequence.
        bias: [C].
        offsets: [sequences + 1].

    Returns:
        [T, C] in the type of `x`.
    """
    check_shape("x", x, "T", "C")
    check_shape("weight", weight, x.shape[1], "K")
    if weight.shape[1] == 0:
        raise ValueError("weight must have at least one tap")
    if bias is not None:
        check_shape("bias", bias, x.shape[1])
    check_offsets_shape("offsets", offsets)
    check_same_device(x=x, weight=weight, bias=bias, offsets=offsets)
    if use_reference(backend, x.device):
        return reference.depthwise_conv(x, weight, bias, offsets)
    check_kernel_floats(x=x, weight=weight, bias=bias)
    return _forward(x, weight, bias, offsets)
