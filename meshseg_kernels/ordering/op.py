"""`z_order_keys`, `z_order` and `build_octree`."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from meshseg_kernels import validation
from meshseg_kernels.dispatch import Backend, use_reference
from meshseg_kernels.operators import registered
from meshseg_kernels.ordering import native, reference
from meshseg_kernels.ragged import offsets_or_whole, segment_ids

MAX_DEPTH = 21
MAX_POINTS = 2**31 - 1

Cube = tuple[Tensor | Sequence[float], Tensor | float]


class ZOrder(NamedTuple):
    keys: Tensor  # [N], sorted within each sequence
    order: Tensor  # [N]: points[order] is sorted
    inverse: Tensor  # [N]: points[order][inverse] is points


class OctreeLevel(NamedTuple):
    """The C occupied cells of one level, in Z-order within each sequence."""

    offsets: Tensor  # [C + 1] into the sorted points
    keys: Tensor  # [C], at this level's own depth
    sequence_offsets: Tensor  # [S + 1] into the cells
    child_offsets: Tensor  # [C + 1] into the next finer level returned, or else into the points


def _check_depth(depth: int) -> None:
    if not 0 <= depth <= MAX_DEPTH:
        raise ValueError(f"depth must be from 0 to {MAX_DEPTH}, not {depth}")


def _check_sequences(name: str, rows: Tensor, offsets: Tensor | None) -> None:
    validation.check_same_device(**{name: rows}, offsets=offsets)
    if offsets is not None:
        validation.check_offsets_shape("offsets", offsets)


def check_points(points: Tensor, offsets: Tensor | None) -> None:
    validation.check_shape("points", points, "N", 3)
    validation.check_dtype("points", points, torch.float32, torch.float64)
    _check_sequences("points", points, offsets)
    if points.shape[0] > MAX_POINTS:
        raise ValueError(f"at most {MAX_POINTS:,} points fit in one call, not {len(points):,}")


def _checked(offsets: Tensor | None, rows: Tensor, backend: Backend = None) -> Tensor | None:
    if offsets is None:
        return None
    return validation.checked_offsets("offsets", offsets, len(rows), backend)


@registered("z_order_keys")
def _z_order_keys(cells: Tensor, depth: int) -> Tensor:
    validation.check_range("cells", cells, 2**depth)
    return native.z_order_keys(cells)


@_z_order_keys.register_fake
def _(cells: Tensor, depth: int) -> Tensor:
    return cells.new_empty(cells.shape[0], dtype=torch.int64)


def z_order_keys(cells: Tensor, depth: int, *, backend: Backend = None) -> Tensor:
    """Interleave the bits of integer `cells` [N, 3] as x₁y₁z₁x₂…, x highest, into int64 [N].

    Every coordinate must be from 0 to 2^depth - 1, and `depth` at most 21.
    """
    validation.check_shape("cells", cells, "N", 3)
    validation.check_dtype("cells", cells, *validation.INDICES, torch.int16, torch.uint8)
    _check_depth(depth)
    cells = cells if cells.dtype in validation.INDICES else cells.int()
    if use_reference(backend, cells.device):
        validation.check_range("cells", cells, 2**depth)
        return reference.z_order_keys(cells, depth)
    return _z_order_keys(cells, depth)


@registered("z_order")
def _z_order(
    points: Tensor, depth: int, offsets: Tensor | None, cubes: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    return native.z_order(points, depth, _checked(offsets, points), cubes)[:3]


@_z_order.register_fake
def _(
    points: Tensor, depth: int, offsets: Tensor | None, cubes: Tensor | None
) -> tuple[Tensor, ...]:
    return tuple(points.new_empty(points.shape[0], dtype=torch.int64) for _ in range(3))


def _cube_rows(cube: Cube, count: int, device: torch.device) -> Tensor:
    """[count, 4] float64: each sequence's origin and side."""
    origin, side = (torch.as_tensor(x, dtype=torch.float64, device=device).detach() for x in cube)
    validation.check_shape("the cube's origin", origin, *((count, 3) if origin.dim() > 1 else (3,)))
    validation.check_shape("the cube's side", side, *((count,) if side.dim() else ()))
    return torch.cat([origin.expand(count, 3), side.expand(count)[:, None]], 1)


def z_order(
    points: Tensor,
    depth: int,
    offsets: Tensor | None = None,
    *,
    cube: Cube | None = None,
    backend: Backend = None,
) -> ZOrder:
    """Sort each sequence of float32 or float64 `points` [N, 3] along the Z-order curve.

    Points are quantised to 2^depth cells a side in their sequence's bounding cube, or in `cube`:
    an origin ([3] or [S, 3]) and a side (a number or [S]), to which points outside are clamped.
    Ties keep their input order, and `offsets` [S + 1] describes the sorted rows too.
    """
    check_points(points, offsets)
    _check_depth(depth)
    count = 1 if offsets is None else offsets.shape[0] - 1
    cubes = None if cube is None else _cube_rows(cube, count, points.device)
    if not use_reference(backend, points.device):
        return ZOrder(*_z_order(points.detach(), depth, offsets, cubes))
    validation.require(points.isfinite().all(), native.NOT_FINITE)
    if cubes is not None:
        validation.require(cubes.isfinite().all() & (cubes[:, 3] >= 0).all(), native.NOT_FINITE)
    offsets = offsets_or_whole(_checked(offsets, points, "reference"), points)
    return ZOrder(*reference.z_order(points.detach(), depth, offsets, cubes))


@registered("octree_cells")
def _octree_cells(
    keys: Tensor, depth: int, offsets: Tensor | None, levels: list[int]
) -> tuple[list[Tensor], list[Tensor]]:
    return native.octree_cells(keys, depth, _checked(offsets, keys), levels)


@_octree_cells.register_fake
def _(
    keys: Tensor, depth: int, offsets: Tensor | None, levels: list[int]
) -> tuple[list[Tensor], list[Tensor]]:
    sizes = [torch.library.get_ctx().new_dynamic_size() for _ in levels]
    return [keys.new_empty(size + 1) for size in sizes], [keys.new_empty(size) for size in sizes]


def _reference_cells(
    keys: Tensor, depth: int, offsets: Tensor | None, levels: list[int]
) -> tuple[list[Tensor], list[Tensor]]:
    offsets = offsets_or_whole(_checked(offsets, keys, "reference"), keys)
    in_order = (keys.diff() >= 0) | (segment_ids(offsets, len(keys)).diff() > 0)
    validation.require(in_order.all() & (keys >> 3 * depth == 0).all(), native.NOT_SORTED)
    return reference.octree_cells(keys, depth, offsets, levels)


def build_octree(
    keys: Tensor,
    depth: int,
    offsets: Tensor | None = None,
    *,
    levels: Iterable[int] | None = None,
    backend: Backend = None,
) -> list[OctreeLevel]:
    """The occupied cells of each of `levels`, in the order given, from `z_order`'s `keys` [N].

    Level 0 is a whole sequence, and level `depth` its distinct keys. By default every level is
    returned, so that item i is level i. Waits on the host once, for the numbers of cells.
    """
    validation.check_shape("keys", keys, "N")
    validation.check_dtype("keys", keys, torch.int64)
    _check_sequences("keys", keys, offsets)
    _check_depth(depth)
    wanted = list(range(depth + 1) if levels is None else levels)
    if not all(0 <= level <= depth for level in wanted):
        raise ValueError(f"levels must be from 0 to {depth}, not {wanted}")
    rising = sorted(set(wanted))
    find_cells = _reference_cells if use_reference(backend, keys.device) else _octree_cells
    starts, cell_keys = find_cells(keys, depth, offsets, rising)
    sequences = offsets_or_whole(offsets, keys).long().contiguous()
    tree = {}
    for i, level in enumerate(rising):
        children = (
            starts[i] if level == rising[-1] else torch.searchsorted(starts[i + 1], starts[i])
        )
        cells = torch.searchsorted(starts[i], sequences)
        tree[level] = OctreeLevel(starts[i], cell_keys[i], cells, children)
    return [tree[level] for level in wanted]
