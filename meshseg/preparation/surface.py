"""Normals, areas and edge neighbours of triangles that need not form a manifold."""

from typing import NamedTuple

import torch
from torch import Tensor

from meshseg_kernels import edge_neighbours


class Surface(NamedTuple):
    """Faces are innermost in memory, so that arithmetic on these fills vector registers."""

    corners: Tensor  # [F,3,3]
    centroids: Tensor  # [F,3]
    normals: Tensor  # [F,3], zero for a face without area
    areas: Tensor  # [F]

    @classmethod
    def of(cls, vertices: Tensor, faces: Tensor) -> "Surface":
        corners = triples_of(vertices, faces)
        a, b, c = corners.unbind(1)
        (ux, uy, uz), (vx, vy, vz) = (b - a).T, (c - a).T
        crossed = torch.stack([uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx]).T
        doubled = dot(crossed, crossed).sqrt()
        normals = crossed / doubled.clamp(min=torch.finfo(doubled.dtype).tiny)[:, None]
        return cls(corners, (a + b + c) / 3, normals, doubled / 2)


class Edges(NamedTuple):
    """Edge e of a face runs from its corner e to the next."""

    neighbours: Tensor  # [F,3]: a face across each edge; the face itself at a border
    angles: Tensor  # [F,3]: between the normals, in radians; the mean if several faces; 0 if none

    @classmethod
    def of(cls, faces: Tensor, normals: Tensor, vertices: int) -> "Edges":
        """`faces` [F,3] index this many welded `vertices`, so neighbours are found by position."""
        return cls(*edge_neighbours(faces, normals, vertices))


def triples_of(points: Tensor, index: Tensor) -> Tensor:
    """`points[index]`, for `points` [n,3] and `index` [F,3], with F innermost in memory."""
    rows = index.T.flatten()
    gathered = points.new_empty(3, len(rows))
    for axis, values in zip(points.unbind(1), gathered, strict=True):
        torch.index_select(axis, 0, rows, out=values)
    return gathered.view(3, 3, -1).permute(2, 1, 0)


def dot(a: Tensor, b: Tensor) -> Tensor:
    """Over a last dimension of 3, where it is several times faster than a reduction."""
    x, y, z = (a * b).unbind(-1)
    return x + y + z


def sorted_triples(triples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The lowest, middle and highest [n] of each row of `triples` [n,3]."""
    a, b, c = triples.T.contiguous()
    low, high = a.minimum(b), a.maximum(b)
    return low.minimum(c), high.minimum(c).maximum(low), high.maximum(c)
