"""Checks and registration. Each op is linear, and its backward pass is its own transpose."""

from typing import Any

from torch import Tensor

from meshseg_kernels import native
from meshseg_kernels.dispatch import Backend, use_reference
from meshseg_kernels.operators import registered
from meshseg_kernels.rows import reference
from meshseg_kernels.rows.index import RowIndex
from meshseg_kernels.validation import (
    check_kernel_floats,
    check_offsets_shape,
    check_same_device,
    check_shape,
    checked_offsets,
)

_OWN_LENGTH = 0  # as a divisor


def _sum_rows(
    x: Tensor, offsets: Tensor | None, sources: Tensor | None, divisor: int, count: int
) -> Tensor:
    if x.numel() == 0:
        return x.new_zeros(count, x.shape[1])
    out = x.new_empty(count, x.shape[1])
    entries = x.shape[0] if sources is None else sources.numel()
    lists = (offsets, sources, entries, divisor)
    native.call("sum_rows", x.device, native.dense_rows(x), *x.shape, *lists, out, count)
    return out


def _spread_rows(x: Tensor, offsets: Tensor, divisor: int, rows: int) -> Tensor:
    if x.numel() == 0:
        return x.new_zeros(rows, x.shape[1])
    out = x.new_empty(rows, x.shape[1])
    x = native.dense_rows(x)
    native.call("spread_rows", x.device, x, *x.shape, offsets, divisor, out, rows)
    return out


@registered("segment_rows")
def _segment_rows(x: Tensor, offsets: Tensor, rows: int, mean: bool, spread: bool) -> Tensor:
    """The sum or mean of each segment of `rows` rows or, with `spread`, the transpose of that."""
    offsets = checked_offsets("offsets", offsets, rows)
    divisor = _OWN_LENGTH if mean else 1
    if spread:
        return _spread_rows(x, offsets, divisor, rows)
    return _sum_rows(x, offsets, None, divisor, offsets.shape[0] - 1)


@_segment_rows.register_fake
def _(x: Tensor, offsets: Tensor, rows: int, mean: bool, spread: bool) -> Tensor:
    return x.new_empty(rows if spread else offsets.shape[0] - 1, x.shape[1])


def _save_segments(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, offsets, ctx.rows, ctx.mean, ctx.spread = inputs
    ctx.save_for_backward(offsets)


def _segment_rows_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (offsets,) = ctx.saved_tensors
    return _segment_rows(grad, offsets, ctx.rows, ctx.mean, not ctx.spread), None, None, None, None


_segment_rows.register_autograd(_segment_rows_backward, setup_context=_save_segments)


@registered("gather_rows")
def _gather_rows(
    x: Tensor, sources: Tensor, readers: Tensor, reader_offsets: Tensor, transposed: bool
) -> Tensor:
    count, length = sources.shape
    if transposed:
        return _sum_rows(x, reader_offsets, readers, length, reader_offsets.shape[0] - 1)
    return _sum_rows(x, None, sources, length, count)


@_gather_rows.register_fake
def _(
    x: Tensor, sources: Tensor, readers: Tensor, reader_offsets: Tensor, transposed: bool
) -> Tensor:
    return x.new_empty(reader_offsets.shape[0] - 1 if transposed else sources.shape[0], x.shape[1])


def _save_index(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, *index, ctx.transposed = inputs
    ctx.save_for_backward(*index)


def _gather_rows_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _gather_rows(grad, *ctx.saved_tensors, not ctx.transposed), None, None, None, None


_gather_rows.register_autograd(_gather_rows_backward, setup_context=_save_index)


def segment_mean(x: Tensor, offsets: Tensor, *, backend: Backend = None) -> Tensor:
    """The mean row of each segment: `x` [T, C] and `offsets` [S + 1] give [S, C].

    An empty segment gives zeros.
    """
    check_shape("x", x, "T", "C")
    check_offsets_shape("offsets", offsets)
    check_same_device(x=x, offsets=offsets)
    if use_reference(backend, x.device):
        return reference.segment_mean(x, offsets)
    check_kernel_floats(x=x)
    mean, spread = True, False
    return _segment_rows(x, offsets, x.shape[0], mean, spread)


def segment_broadcast(x: Tensor, offsets: Tensor, rows: int, *, backend: Backend = None) -> Tensor:
    """Copy row s of `x` [S, C] to every row of segment s, giving [rows, C].

    `rows` is the last of `offsets` [S + 1]; passing it spares a wait on the host.
    """
    check_offsets_shape("offsets", offsets)
    check_shape("x", x, offsets.shape[0] - 1, "C")
    check_same_device(x=x, offsets=offsets)
    if use_reference(backend, x.device):
        return reference.segment_broadcast(x, offsets, rows)
    check_kernel_floats(x=x)
    mean, spread = False, True
    return _segment_rows(x, offsets, rows, mean, spread)


def gather_rows(x: Tensor, index: RowIndex, *, backend: Backend = None) -> Tensor:
    """For `RowIndex.build(i, rows)` and `x` [rows, C]: `x[i]`, averaged over K if i is [R, K]."""
    check_shape("x", x, index.reader_offsets.shape[0] - 1, "C")
    check_same_device(x=x, index=index.sources)
    if use_reference(backend, x.device):
        return reference.gather_rows(x, index.sources)
    check_kernel_floats(x=x)
    return _gather_rows(x, index.sources, index.readers, index.reader_offsets, False)
