"""`CellGrid` and `pool_blocks`."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from meshseg_kernels import native, validation
from meshseg_kernels.dispatch import Backend, use_reference
from meshseg_kernels.grids import reference
from meshseg_kernels.grids.reference import BITS
from meshseg_kernels.operators import registered
from meshseg_kernels.segments.op import group_rows

LAST_CELL = 2**BITS - 3  # each side keeps a spare cell, so that no block wraps around


class CellGrid(NamedTuple):
    """N points in the K occupied cells of a grid of two or three axes. Make one with `build`."""

    keys: Tensor  # [K], ascending
    cell_of: Tensor  # [N]
    members: Tensor  # [N]: the points of cell 0, then of cell 1, ...
    member_spans: Tensor  # int32 [K, 1, 2]: each cell's start and stop in `members`
    block_spans: Tensor  # int32 [K, 3 or 9, 2]: the same for lines of the block, in the cells

    @staticmethod
    def build(cells: Tensor) -> "CellGrid":
        """From each point's integer cell [N, 2 or 3], 0 to `LAST_CELL`. This waits on the host."""
        validation.check_dtype("cells", cells, *validation.INDICES)
        validation.check_shape("cells", cells, "N", 2 if cells.shape[-1] == 2 else 3)
        validation.check_range("cells", cells, LAST_CELL + 1)
        keys = cells[:, 0].long() + 1
        for axis in cells.unbind(1)[1:]:
            keys.mul_(1 << BITS).add_(axis).add_(1)
        # Where points arrive along a curve, runs of one cell shrink the sort.
        runs, run_of = keys.unique_consecutive(return_inverse=True)
        keys, cell_of_run = runs.unique(return_inverse=True)
        cell_of = cell_of_run.index_select(0, run_of)
        members, offsets = group_rows(cell_of, len(keys))
        own = torch.stack([offsets[:-1], offsets[1:]], dim=1).int()[:, None]
        return CellGrid(keys, cell_of, members, own, _block_spans(keys, 3 ** (cells.shape[1] - 1)))


@registered("block_spans")
def _block_spans(keys: Tensor, lines: int) -> Tensor:
    spans = _empty_spans(keys, lines)
    native.call("find_spans", keys.device, keys, len(keys), lines, spans)
    return spans


def _empty_spans(keys: Tensor, lines: int) -> Tensor:
    return keys.new_empty(keys.shape[0], lines, 2, dtype=torch.int32)


@registered("pool_spans")
def _pool_spans(values: Tensor, order: Tensor | None, spans: Tensor, minimum: bool) -> Tensor:
    pooled = _empty_pool(values, order, spans, minimum)
    inputs = (native.dense_rows(values), *values.shape, order, spans, *spans.shape[:2])
    native.call("pool_spans", values.device, *inputs, minimum, pooled)
    return pooled


def _empty_pool(values: Tensor, order: Tensor | None, spans: Tensor, minimum: bool) -> Tensor:
    return values.new_empty(spans.shape[0], values.shape[1], dtype=torch.float64)


_block_spans.register_fake(_empty_spans)
_pool_spans.register_fake(_empty_pool)


def pool_blocks(
    values: Tensor,
    grid: CellGrid,
    reduce: Literal["sum", "min"] = "sum",
    *,
    backend: Backend = None,
) -> Tensor:
    """Pool float32 or float64 `values` [N, C] over the block of 3 x 3 (x 3) cells around each cell.

    Returns float64 [K, C], without a gradient; `grid.cell_of` gives each point's row.
    """
    validation.check_shape("values", values, grid.cell_of.shape[0], "C")
    validation.check_dtype("values", values, torch.float32, torch.float64)
    if reduce not in ("sum", "min"):
        raise ValueError(f"reduce must be 'sum' or 'min', not {reduce!r}")
    values, minimum = values.detach(), reduce == "min"
    if use_reference(backend, values.device):
        axes = 2 if grid.block_spans.shape[1] == 3 else 3
        return reference.pool_blocks(values, grid.keys, grid.cell_of, axes, minimum)
    cells = _pool_spans(values, grid.members, grid.member_spans, minimum)
    return _pool_spans(cells, None, grid.block_spans, minimum)
