"""Windows: the faces nearest to a place, which the network sees together.

They are found and cut many at a time, on their tile's device.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshseg.preparation.tile import Tile
from meshseg_kernels import grow_windows, split_evenly, take_segments
from meshseg_kernels.ragged import segment_ids

_EDGE_WEIGHT = 0.05


class Windows(NamedTuple):
    """W windows end to end, as one mesh. The first fields are those of `Tile`, for its faces."""

    vertices: Tensor  # float32 [V,3], around the mean of their window's
    faces: Tensor  # int64 [F,3]
    texels: Tensor
    texel_offsets: Tensor
    barycentric: Tensor | None
    shape_context: Tensor | None
    color_context: Tensor | None
    color_spread: Tensor | None
    vertex_offsets: Tensor  # [W+1]
    face_offsets: Tensor  # [W+1]
    sizes: tuple[int, ...]  # the faces in each window, known without asking the device

    def to(self, device: torch.device, non_blocking: bool = False) -> "Windows":
        return Windows._make(
            x.to(device, non_blocking=non_blocking) if isinstance(x, Tensor) else x for x in self
        )

    def per_vertex(self, values: Tensor) -> Tensor:
        """The windows' values [W,...] as [V,...]."""
        return values.index_select(0, segment_ids(self.vertex_offsets, len(self.vertices)))

    def per_face(self, values: Tensor) -> Tensor:
        """The windows' values [W,...] as [F,...]."""
        return values.index_select(0, segment_ids(self.face_offsets, len(self.faces)))

    def bounds(self) -> tuple[Tensor, Tensor]:
        """Each window's lowest and highest coordinates, [W,3] each."""
        low, high = (_reduced(self.vertices, self.vertex_offsets, end) for end in ("min", "max"))
        return low, high


class Cover(NamedTuple):
    """Some of the windows that cover a tile."""

    faces: Tensor  # [W, size], ascending
    weights: Tensor  # [W, size]: 1 in a window's core, falling towards its edge


def cut_windows(tile: Tile, faces: Tensor) -> Windows:
    """The windows that hold `faces` [W, size]."""
    (count, size), rows, total = faces.shape, faces.flatten(), len(tile.vertices)
    windows = torch.arange(count + 1, device=faces.device)
    keys = tile.faces.index_select(0, rows).view(count, -1) + total * windows[:-1, None]
    keys = keys.int() if count * total < 2**31 else keys  # half the passes of a radix sort
    used, corners = keys.flatten().unique(return_inverse=True)
    vertex_offsets = torch.searchsorted(used, total * windows)
    owners = segment_ids(vertex_offsets, len(used))
    vertices = tile.vertices.index_select(0, used - total * owners)
    vertices -= _reduced(vertices, vertex_offsets, "mean").index_select(0, owners)

    def of_faces(values: Tensor | None) -> Tensor | None:
        return None if values is None else values.index_select(0, rows)

    texels, texel_offsets = take_segments(tile.texels, tile.texel_offsets, rows)
    barycentric = None
    if tile.barycentric is not None:
        barycentric, _ = take_segments(tile.barycentric, tile.texel_offsets, rows, len(texels))
    return Windows(
        vertices.float(),
        corners.view(-1, 3),
        texels,
        texel_offsets,
        barycentric,
        of_faces(tile.shape_context),
        of_faces(tile.color_context),
        of_faces(tile.color_spread),
        vertex_offsets,
        size * windows,
        (size,) * count,
    )


def separate_windows(windows: Windows) -> list[Windows]:
    """Each of `windows`, which have one size, on its own."""
    count, size = len(windows.sizes), windows.sizes[0]
    starts = windows.vertex_offsets[:-1]
    vertex_counts = windows.vertex_offsets.diff().tolist()
    texel_counts = windows.texel_offsets[::size].diff().tolist()

    def split(values: Tensor | None, lengths: list[int] | int) -> Sequence[Tensor | None]:
        return [None] * count if values is None else values.split(lengths)

    def from_zero(offsets: Tensor, step: int) -> Sequence[Tensor]:
        spans = offsets.unfold(0, step + 1, step)
        return (spans - spans[:, :1]).unbind()

    fields = (
        split(windows.vertices, vertex_counts),
        split(windows.faces - windows.per_face(starts)[:, None], size),
        split(windows.texels, texel_counts),
        from_zero(windows.texel_offsets, size),
        split(windows.barycentric, texel_counts),
        split(windows.shape_context, size),
        split(windows.color_context, size),
        split(windows.color_spread, size),
        from_zero(windows.vertex_offsets, 1),
        from_zero(windows.face_offsets, 1),
        [(size,)] * count,
    )
    return [Windows._make(window) for window in zip(*fields, strict=True)]


def join_windows(singles: Sequence[Windows]) -> Windows:
    """Single windows, which may come from different tiles, end to end."""

    def joined(name: str) -> Any:
        parts = [getattr(window, name) for window in singles]
        return None if parts[0] is None else torch.cat(parts)

    def starts(name: str) -> list[int]:
        return [0, *itertools.accumulate(len(getattr(window, name)) for window in singles)]

    vertex_starts, texel_starts = starts("vertices"), starts("texels")
    faces = torch.cat([w.faces + start for w, start in zip(singles, vertex_starts, strict=False)])
    ends = [w.texel_offsets[1:] + start for w, start in zip(singles, texel_starts, strict=False)]
    return Windows(
        joined("vertices"),
        faces,
        joined("texels"),
        torch.cat([faces.new_zeros(1), *ends]),
        joined("barycentric"),
        joined("shape_context"),
        joined("color_context"),
        joined("color_spread"),
        faces.new_tensor(vertex_starts),
        faces.new_tensor(starts("faces")),
        tuple(len(window.faces) for window in singles),
    )


def windows_around(tile: Tile, cores: Tensor, offsets: Tensor, size: int) -> Cover:
    """Each core's faces and the others nearest to their bounding box, `size` in all."""
    if len(tile) <= size:
        faces = torch.arange(len(tile), device=cores.device).repeat(len(offsets) - 1, 1)
        return Cover(faces, torch.ones_like(faces, dtype=torch.float32))
    boxes = tile.run_bounds, tile.group_bounds
    faces, squared_gaps = grow_windows(tile.positions, boxes, cores, offsets, size)
    distances = squared_gaps.sqrt_()
    farthest = distances.amax(dim=1, keepdim=True).clamp_(min=torch.finfo(distances.dtype).tiny)
    return Cover(faces, 1 - (1 - _EDGE_WEIGHT) * (distances / farthest))


def covering_windows(tile: Tile, size: int, overlap: float, at_once: int) -> Iterator[Cover]:
    """Windows of `size` faces. A face is in the core of one, and in `overlap` on average."""
    parts = 1 if len(tile) <= size else math.ceil(len(tile) * overlap / size)
    cores, offsets = split_evenly(tile.positions, parts)
    bounds = offsets.tolist()
    for first in range(0, parts, at_once):
        last = min(parts, first + at_once)
        start, stop = bounds[first], bounds[last]
        yield windows_around(tile, cores[start:stop], offsets[first : last + 1] - start, size)


def _reduced(values: Tensor, offsets: Tensor, reduction: str) -> Tensor:
    return torch.segment_reduce(values, reduction, offsets=offsets, unsafe=True)
