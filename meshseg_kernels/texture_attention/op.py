"""`texture_attention`: checks, registration and the public function."""

import importlib
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from meshseg_kernels import dispatch
from meshseg_kernels.dispatch import Backend, use_reference
from meshseg_kernels.operators import registered
from meshseg_kernels.texture_attention import native, reference
from meshseg_kernels.validation import (
    FLOATS,
    check_dtype,
    check_kernel_floats,
    check_offsets_shape,
    check_same_device,
    check_shape,
    checked_offsets,
)

MAX_CHANNELS = 64


def _launcher(device: torch.device) -> ModuleType:
    if dispatch.use_gpu_kernels(device):
        return importlib.import_module("meshseg_kernels.texture_attention.triton_kernels")
    return native


def _empty_outputs(
    texels: Tensor, offsets: Tensor, directions: Tensor, token: Tensor
) -> tuple[Tensor, Tensor]:
    """The pooled texels [F, H, C], and each softmax's largest logit and reciprocal sum."""
    faces, (heads, channels) = offsets.shape[0] - 1, directions.shape
    return token.new_empty(faces, heads, channels), token.new_empty(faces, heads, 2)


@registered("texture_attention")
def _forward(
    texels: Tensor, offsets: Tensor, directions: Tensor, token: Tensor
) -> tuple[Tensor, Tensor]:
    offsets = checked_offsets("offsets", offsets, texels.shape[0])
    inputs = tuple(x.contiguous() for x in (texels, offsets, directions, token))
    pooled, stats = _empty_outputs(*inputs)
    _launcher(texels.device).forward(inputs, pooled, stats)
    return pooled, stats


@registered("texture_attention_backward")
def _backward(
    texels: Tensor,
    offsets: Tensor,
    directions: Tensor,
    token: Tensor,
    pooled: Tensor,
    stats: Tensor,
    grad: Tensor,
    for_texels: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    inputs = tuple(x.contiguous() for x in (texels, offsets.long(), directions, token))
    return _launcher(texels.device).backward(inputs, pooled, stats, grad.contiguous(), for_texels)


_forward.register_fake(_empty_outputs)


@_backward.register_fake
def _(
    texels: Tensor, offsets: Tensor, directions: Tensor, token: Tensor, *rest: Any
) -> tuple[Tensor, ...]:
    rows = texels.shape[0] if rest[-1] else 0
    shapes = ((rows, texels.shape[1]), directions.shape, token.shape)
    return tuple(token.new_empty(shape) for shape in shapes)


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs, *output)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, grad: Tensor | None, _: Tensor | None) -> tuple[Tensor | None, ...]:
    if grad is None:
        return None, None, None, None
    for_texels = ctx.needs_input_grad[0]
    grad_texels, grad_directions, grad_token = _backward(*ctx.saved_tensors, grad, for_texels)
    return grad_texels if for_texels else None, None, grad_directions, grad_token


_forward.register_autograd(_gradients, setup_context=_save)


def texture_attention(
    texels: Tensor, offsets: Tensor, directions: Tensor, token: Tensor, *, backend: Backend = None
) -> Tensor:
    """Pool each face's texels and the token, with weights softmax(directions[h] · x).

    Args:
        texels: [N, C] floats, or uint8 read as value / 255.
        offsets: [F + 1] int32 or int64; face f has rows offsets[f] to offsets[f + 1].
        directions: [H, C], one for each head.
        token: [C], which joins every face. A face with no texels returns it.

    Returns:
        [F, H, C], in the widest of the floating inputs' types. Sums are at least float32.
    """
    check_shape("texels", texels, "N", "C")
    check_offsets_shape("offsets", offsets)
    check_shape("directions", directions, "H", texels.shape[1])
    check_shape("token", token, texels.shape[1])
    check_dtype("texels", texels, torch.uint8, torch.float64, *FLOATS)
    check_dtype("directions", directions, torch.float64, *FLOATS)
    check_dtype("token", token, torch.float64, *FLOATS)
    check_same_device(texels=texels, offsets=offsets, directions=directions, token=token)
    if directions.shape[0] == 0:
        raise ValueError("directions must have at least one head")
    dtype = torch.promote_types(texels.dtype, torch.promote_types(directions.dtype, token.dtype))
    wide = torch.promote_types(dtype, torch.float32)
    inputs = (texels, offsets, directions.to(wide), token.to(wide))
    if use_reference(backend, texels.device):
        return reference.texture_attention(*inputs).to(dtype)
    check_kernel_floats(
        texels=texels if texels.is_floating_point() else None, directions=directions, token=token
    )
    if not 1 <= texels.shape[1] <= MAX_CHANNELS:
        raise ValueError(f"texels must have 1 to {MAX_CHANNELS} channels, not {texels.shape[1]}")
    return _forward(*inputs)[0].to(dtype)
