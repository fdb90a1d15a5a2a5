"""A mesh's triangles in a form that does not depend on its origin, units or file format."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from meshseg.errors import InputError
from meshseg.mesh.mesh import Mesh
from meshseg.mesh.tensors import tensor_of
from meshseg.preparation.orientation import upright
from meshseg_kernels import z_order

SCALE_TOLERANCE = 30
_FACES_MEASURED = 1 << 16
_QUANTA_PER_FACE = 1 << 12
# Coordinates are often round numbers; thresholds placed here are never hit exactly.
OFF_GRID = 0.41421356
_MIXERS = (0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9)


@dataclass(frozen=True)
class Geometry:
    vertices: Tensor  # float64 [V,3]: welded, z up, measured from the mesh's lowest corner
    faces: Tensor  # int32 [F,3], along a Z-order curve
    order: Tensor  # int32 [F]: each face's place in the mesh


def face_length(mesh: Mesh) -> float:
    """The leg of the right triangle with the area of the median face; 0 if none has an area."""
    count = len(mesh.faces)
    rows = np.linspace(0, count - 1, min(count, _FACES_MEASURED)).astype(np.int64)
    areas = np.linalg.norm(mesh.area_vectors(rows), axis=1)
    return float(np.sqrt(2 * np.median(areas[areas > 0]))) if areas.any() else 0.0


def scale_of(area: float, scale: float, unit_area: bool | None) -> float:
    """The factor on the coordinates of a mesh of this area."""
    return area**-0.5 if unit_area and area else scale


def units_differ(length: float, expected: float) -> bool:
    return length > 0 and not 1 / SCALE_TOLERANCE < length / expected < SCALE_TOLERANCE


def check_scale(name: str, length: float, expected: float, scale: float) -> None:
    """Refuse a mesh whose faces, `length` long in its file, are in other units than `expected`."""
    if units_differ(length * scale, expected):
        ratio = length * scale / expected
        suggestion = scale * 10.0 ** -round(np.log10(ratio))
        raise InputError(
            f"{name}: its faces are {ratio:.3g} times as long as the training data's, so its units "
            f"probably differ; convert them with --scale (such as --scale {suggestion:g})"
        )


def canonical_geometry(
    mesh: Mesh, *, scale: float, up: str, length: float, device: torch.device | str = "cpu"
) -> Geometry:
    """Weld and sort `mesh`. `length` is the usual face length, after scaling.

    Vertices snap to a grid some thousand times finer than a face, which wipes out the rounding that
    another origin brings. Those that then coincide become one.
    """
    corners = tensor_of(mesh.faces, device, np.int32).flatten()
    is_used = corners.new_zeros(len(mesh.vertices), dtype=torch.bool)
    used = is_used.index_fill_(0, corners.long(), True).nonzero()[:, 0]
    points = tensor_of(upright(mesh.vertices, up), device).index_select(0, used)
    quantum = length / _QUANTA_PER_FACE
    points -= torch.stack([axis.min() for axis in points.unbind(1)])
    points.mul_(scale / quantum).add_(OFF_GRID).floor_()

    distinct, welded = _hashes(points).unique(return_inverse=True)
    points = points.new_empty(len(distinct), 3).index_copy_(0, welded, points)  # any of equal rows
    renumbered = corners.new_zeros(len(is_used)).index_copy_(0, used, welded.int())
    faces = renumbered.index_select(0, corners).view(-1, 3)

    centres = points.index_select(0, faces[:, 0])
    for corner in (1, 2):
        centres += points.index_select(0, faces[:, corner])
    order = z_order(centres, 21).order
    return Geometry(points.mul_(quantum), faces.index_select(0, order), order.int())


def _hashes(points: Tensor) -> Tensor:
    """int64 [n], equal for equal rows, and for different ones with a chance of 2^-64."""
    hashes = points.new_zeros(len(points), dtype=torch.int64)
    for axis, mixer in zip(points.view(torch.int64).unbind(1), _MIXERS, strict=True):
        hashes ^= axis
        hashes ^= (hashes >> 32) & (2**32 - 1)
        hashes *= (mixer + 2**63) % 2**64 - 2**63
        hashes ^= (hashes >> 29) & (2**35 - 1)
    # In the order of unsigned numbers, which saved models rely on for ties.
    return hashes ^ -(2**63)
