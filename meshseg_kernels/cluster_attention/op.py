"""Checks, registration and the public functions of cluster attention."""

from typing import Any

import torch
from torch import Tensor

from meshseg_kernels import dispatch, validation
from meshseg_kernels.cluster_attention import native, reference
from meshseg_kernels.cluster_attention.work_list import WorkList
from meshseg_kernels.dispatch import Backend
from meshseg_kernels.operators import registered

MAX_HEAD_SIZE = 256
MAX_HEADS = 2**13
MAX_ROW_STRIDE = 2**23  # offsets inside a tile are int32; rows further apart are copied


def cluster_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    offsets: Tensor,
    *,
    kv_offsets: Tensor | None = None,
    work_list: WorkList | None = None,
    backend: Backend = None,
) -> Tensor:
    """Full softmax attention within each cluster of packed rows, scaled by D^-½.

    Args:
        q: [T, H, D], with D up to 256.
        k, v: [T, H, D], or any number of rows with `kv_offsets`.
        offsets: [K + 1]; cluster i is rows offsets[i] to offsets[i + 1].
        kv_offsets: [K + 1], the clusters of k and v where they differ from q's.
        work_list: `WorkList.build` of these offsets, to save building it on each call.

    Returns:
        [T, H, D]. Queries whose cluster has no keys get zeros.
    """
    validation.check_shape("q", q, "T", "H", "D")
    validation.check_shape("k", k, "T", *q.shape[1:])
    validation.check_shape("v", v, *k.shape)
    validation.check_same_device(q=q, k=k, v=v, offsets=offsets)
    work = _work_list(work_list, offsets, q.shape[0], kv_offsets, k.shape[0])
    q, k, v = map(dispatch.autocast, (q, k, v))
    if dispatch.use_reference(backend, q.device):
        kv_offsets = offsets if kv_offsets is None else kv_offsets
        return reference.cluster_attention(q, k, v, offsets, kv_offsets)
    return _attend([q, k, v], work)


def cluster_self_attention(
    qkv: Tensor, offsets: Tensor, *, work_list: WorkList | None = None, backend: Backend = None
) -> Tensor:
    """`cluster_attention` of one projection `qkv` [T, 3, H, D], to [T, H, D].

    The backward pass writes the projection's gradient in one piece, where autograd would stack
    three.
    """
    validation.check_shape("qkv", qkv, "T", 3, "H", "D")
    validation.check_same_device(qkv=qkv, offsets=offsets)
    work = _work_list(work_list, offsets, qkv.shape[0], None, qkv.shape[0])
    qkv = dispatch.autocast(qkv)
    if dispatch.use_reference(backend, qkv.device):
        q, k, v = qkv.unbind(1)
        return reference.cluster_attention(q, k, v, offsets, offsets)
    return _attend([qkv], work)


def padded_cluster_attention(
    q: Tensor, k: Tensor, v: Tensor, lengths: Tensor, *, backend: Backend = None
) -> Tensor:
    """`cluster_attention` of K clusters padded to S rows.

    Args:
        q, k, v: [K, S, H, D]. Padded rows may hold anything, NaN included.
        lengths: [K], each from 0 to S.

    Returns:
        [K, S, H, D]. Padded rows are zero, and so are their gradients.
    """
    validation.check_shape("q", q, "K", "S", "H", "D")
    validation.check_shape("k", k, *q.shape)
    validation.check_shape("v", v, *q.shape)
    validation.check_shape("lengths", lengths, q.shape[0])
    validation.check_dtype("lengths", lengths, *validation.INDICES)
    validation.check_same_device(q=q, k=k, v=v, lengths=lengths)
    work = WorkList.padded(lengths, q.shape[1])
    q, k, v = map(dispatch.autocast, (q, k, v))
    if dispatch.use_reference(backend, q.device):
        return reference.padded_cluster_attention(q, k, v, lengths)
    return _attend([x.flatten(0, 1) for x in (q, k, v)], work).view(q.shape)


def _work_list(
    given: WorkList | None, offsets: Tensor, rows: int, kv_offsets: Tensor | None, kv_rows: int
) -> WorkList:
    if given is None:
        return WorkList.build(offsets, rows, kv_offsets, kv_rows)
    validation.check_same_device(offsets=offsets, work_list=given.segments)
    if (given.rows, given.kv_rows, given.segments.shape[0]) != (rows, kv_rows, offsets.shape[0]):
        raise ValueError("work_list was built for other clusters than these")
    return given


def _attend(inputs: list[Tensor], work: WorkList) -> Tensor:
    dtype, head_size = inputs[0].dtype, inputs[0].shape[-1]
    validation.check_kernel_floats(q=inputs[0])
    for x in inputs:
        validation.check_dtype("k and v, like q,", x, dtype)
    if not 1 <= head_size <= MAX_HEAD_SIZE:
        raise ValueError(f"the head size must be from 1 to {MAX_HEAD_SIZE}, not {head_size}")
    if inputs[0].shape[-2] > MAX_HEADS:
        raise ValueError(f"there can be at most {MAX_HEADS} heads, not {inputs[0].shape[-2]}")
    q, k, v = inputs if len(inputs) == 3 else (inputs[0], None, None)
    return _forward(q, k, v, work.segments, work.query_tiles, work.key_tiles)[0]


def _unpack(tensors: list[Tensor]) -> tuple[Tensor, ...]:
    """The backward op takes either [q, k, v] or [qkv]."""
    return tuple(tensors) if len(tensors) == 3 else tensors[0].unbind(1)


def _dense_heads(x: Tensor) -> Tensor:
    usable = x.stride(2) == 1 and x.stride(0) <= MAX_ROW_STRIDE
    return x if usable else x.clone(memory_format=torch.contiguous_format)


@registered("cluster_attention")
def _forward(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    segments: Tensor,
    query_tiles: Tensor,
    key_tiles: Tensor,
) -> tuple[Tensor, Tensor]:
    """Without k and v, q is [T, 3, H, D] and holds all three."""
    q, k, v = map(_dense_heads, q.unbind(1) if k is None or v is None else (q, k, v))
    out, stats = _empty_outputs(q)
    if not (q.numel() and k.numel()):
        return out.zero_(), stats.zero_()
    if dispatch.use_gpu_kernels(q.device):
        from meshseg_kernels.cluster_attention import triton_launch

        triton_launch.forward(q, k, v, out, stats, query_tiles)
    else:
        native.forward(q, k, v, out, stats, query_tiles)
    return out, stats


@_forward.register_fake
def _empty_outputs(q: Tensor, *_: Tensor | None) -> tuple[Tensor, Tensor]:
    """The output [T, H, D], and two numbers from each query's softmax as [2, H, T]."""
    rows, heads, head_size = q.shape[0], *q.shape[-2:]
    return q.new_empty(rows, heads, head_size), q.new_empty(2, heads, rows, dtype=torch.float32)


@registered("cluster_attention_backward")
def _backward(
    inputs: list[Tensor],
    grad: Tensor,
    out: Tensor,
    stats: Tensor,
    segments: Tensor,
    query_tiles: Tensor,
    key_tiles: Tensor,
) -> list[Tensor]:
    gradients = _empty_gradients(inputs)
    if not all(x.numel() for x in inputs):
        return [x.zero_() for x in gradients]
    qkv = tuple(map(_dense_heads, _unpack(inputs)))
    tensors = (qkv, _unpack(gradients), out, stats, _dense_heads(grad))
    if dispatch.use_gpu_kernels(out.device):
        from meshseg_kernels.cluster_attention import triton_launch

        triton_launch.backward(*tensors, query_tiles, key_tiles)
    else:
        native.backward(*tensors, segments)
    return gradients


@_backward.register_fake
def _empty_gradients(inputs: list[Tensor], *_: Tensor) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in inputs]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:3], *output, *inputs[3:])


def _differentiate(ctx: Any, grad: Tensor, _: None) -> tuple[Tensor | None, ...]:
    *inputs, out, stats, segments, query_tiles, key_tiles = ctx.saved_tensors
    inputs = [x for x in inputs if x is not None]
    gradients = _backward(inputs, grad, out, stats, segments, query_tiles, key_tiles)
    return *gradients, *[None] * (6 - len(gradients))


_forward.register_autograd(_differentiate, setup_context=_save)
