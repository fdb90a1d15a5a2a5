"""`group_rows`, `copy_segments`, `take_segments` and `texel_moments`. None has a gradient."""

import torch
from torch import Tensor

from meshseg_kernels import dispatch, native, validation
from meshseg_kernels.dispatch import Backend, use_reference
from meshseg_kernels.operators import registered
from meshseg_kernels.ragged import offsets_from_lengths
from meshseg_kernels.segments import reference

MOST_CHANNELS = 5  # as in csrc/segments/kernels.h


def _check_indices(**tensors: Tensor) -> None:
    """Raise unless they are integer vectors of one length."""
    for name, tensor in tensors.items():
        validation.check_dtype(name, tensor, *validation.INDICES)
        validation.check_shape(name, tensor, next(iter(tensors.values())).numel())


@registered("group_rows")
def _group_rows(ids: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    validation.check_range("ids", ids, groups)
    if dispatch.use_gpu_kernels(ids.device):
        return reference.group_rows(ids.int() if groups < 2**31 else ids, groups)
    order, offsets = ids.new_empty(len(ids)), ids.new_empty(groups + 1)
    native.call_on_host("group_rows", ids.contiguous(), len(ids), groups, order, offsets)
    return order, offsets


@_group_rows.register_fake
def _(ids: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    return ids.new_empty(ids.shape[0]), ids.new_empty(groups + 1)


def group_rows(ids: Tensor, groups: int, *, backend: Backend = None) -> tuple[Tensor, Tensor]:
    """The stable order [N] that sorts `ids` [N], and each group's offsets [groups + 1] in it."""
    _check_indices(ids=ids)
    if use_reference(backend, ids.device):
        validation.check_range("ids", ids, groups)
        return reference.group_rows(ids.long(), groups)
    return _group_rows(ids.long(), groups)


@registered("copy_segments", mutates=("target",))
def _copy_segments(
    target: Tensor, target_starts: Tensor, source: Tensor, source_starts: Tensor, lengths: Tensor
) -> None:
    if not source.numel() or not target.numel():
        return
    sides = (
        *(source.contiguous().view(-1).view(torch.uint8), len(source), source_starts),
        *(target.view(-1).view(torch.uint8), len(target), target_starts),
    )
    row_bytes = source.shape[1] * source.element_size()
    native.call("copy_segments", target.device, *sides, lengths, len(lengths), row_bytes)
    torch.autograd.graph.increment_version(target)  # a direct call skips the dispatcher's own


def copy_segments(
    target: Tensor,
    target_starts: Tensor,
    source: Tensor,
    source_starts: Tensor,
    lengths: Tensor,
    *,
    backend: Backend = None,
) -> None:
    """Copy `lengths` [S] rows from each start in `source` [N, C] to its start in `target` [M, C].

    `target` is contiguous, and its segments do not overlap. Kernels stop at either tensor's end.
    """
    _check_indices(lengths=lengths, target_starts=target_starts, source_starts=source_starts)
    validation.check_shape("source", source, "N", "C")
    validation.check_shape("target", target, "M", source.shape[1])
    validation.check_dtype("target", target, source.dtype)
    if not target.is_contiguous():
        raise ValueError("target must be contiguous")
    copy = reference.copy_segments if use_reference(backend, source.device) else _copy_segments
    to, start, count = (x.long().contiguous() for x in (target_starts, source_starts, lengths))
    copy(target, to, source.detach(), start, count)


def take_segments(
    values: Tensor,
    offsets: Tensor,
    index: Tensor,
    rows: int | None = None,
    *,
    backend: Backend = None,
) -> tuple[Tensor, Tensor]:
    """The segments `index` [n] of `values` [N, C], end to end, and their offsets [n + 1].

    Passing their number of `rows` spares a wait on the host.
    """
    validation.check_offsets_shape("offsets", offsets)
    starts = offsets[:-1].index_select(0, index)
    lengths = offsets[1:].index_select(0, index) - starts
    packed = offsets_from_lengths(lengths)
    taken = values.new_empty(int(packed[-1]) if rows is None else rows, *values.shape[1:])
    copy_segments(taken, packed[:-1], values, starts, lengths, backend=backend)
    return taken, packed


@registered("texel_moments")
def _texel_moments(texels: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    offsets = validation.checked_offsets("offsets", offsets, len(texels))
    moments = _empty_moments(texels, offsets)
    inputs = (texels.contiguous(), *texels.shape, offsets, len(offsets) - 1)
    native.call("texel_moments", texels.device, *inputs, *moments)
    return moments


def _empty_moments(texels: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    count, channels = offsets.shape[0] - 1, texels.shape[1]
    means = texels.new_empty(count, channels, dtype=torch.float32)
    return means, means.new_empty(count, channels, channels)


_texel_moments.register_fake(_empty_moments)


def texel_moments(
    texels: Tensor, offsets: Tensor, *, backend: Backend = None
) -> tuple[Tensor, Tensor]:
    """Each segment's float32 means [S, C] and covariances [S, C, C]; zeros if it is empty.

    `texels` [N, C] is uint8, read as value / 255, with at most 5 channels.
    """
    validation.check_shape("texels", texels, "N", "C")
    validation.check_dtype("texels", texels, torch.uint8)
    validation.check_offsets_shape("offsets", offsets)
    if not 1 <= texels.shape[1] <= MOST_CHANNELS:
        raise ValueError(f"texels must have 1 to {MOST_CHANNELS} channels, not {texels.shape[1]}")
    if use_reference(backend, texels.device):
        return reference.texel_moments(texels, offsets)
    return _texel_moments(texels, offsets)
