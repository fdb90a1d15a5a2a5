"""The colours of a mesh's faces, from its atlases or else from its vertices."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from meshseg.errors import InputError
from meshseg.mesh.mesh import Mesh
from meshseg.mesh.tensors import tensor_of
from meshseg_kernels import copy_segments, face_texels, group_rows, segment_mean
from meshseg_kernels.ragged import offsets_from_lengths

_TEXELS_PER_PIECE = 1 << 22
_TEXELS_FOR_A_MEAN = 1024


class Texels(NamedTuple):
    values: Tensor  # uint8 [N,C]
    offsets: Tensor  # int64 [n+1]


Piece = tuple[Tensor, Texels]  # which of the faces asked for, and their texels


def has_appearance(mesh: Mesh) -> bool:
    textured = mesh.face_atlas is not None and mesh.face_atlas.max() >= 0
    return textured or mesh.vertex_colors is not None


def mesh_texels(
    mesh: Mesh,
    faces: Tensor,
    *,
    max_texels: int,
    channels: int = 3,
    gradient: bool = False,
    barycentric: Tensor | None = None,
) -> Texels:
    """The texels of `faces` [n], in that order and on their device; a face with no colour has none.

    With `barycentric` [n,3], each entry is that point of its face and gets one texel.
    """
    pieces = list(_pieces(mesh, faces, max_texels, channels, gradient, barycentric))
    lengths = faces.new_zeros(len(faces), dtype=torch.int64)
    for rows, piece in pieces:
        lengths.index_copy_(0, rows, piece.offsets.diff())
    offsets = offsets_from_lengths(lengths)
    count = sum(len(piece.values) for _, piece in pieces)
    values = faces.new_empty(count, channels + gradient, dtype=torch.uint8)
    while pieces:
        rows, piece = pieces.pop()
        copy_segments(values, offsets[rows], piece.values, piece.offsets[:-1], lengths[rows])
    return Texels(values, offsets)


def face_colors(mesh: Mesh) -> np.ndarray:
    """float32 [F,3] from 0 to 255; black where a face has no colour."""
    colors = torch.zeros(len(mesh.faces), 3, dtype=torch.float32)
    for rows, piece in _pieces(mesh, torch.arange(len(colors)), _TEXELS_FOR_A_MEAN, 3, False, None):
        colors[rows] = segment_mean(piece.values.float(), piece.offsets)
    return colors.numpy()


def _pieces(
    mesh: Mesh,
    faces: Tensor,
    max_texels: int,
    channels: int,
    gradient: bool,
    barycentric: Tensor | None,
) -> Iterator[Piece]:
    """Texels in pieces of bounded size, with one decoded atlas in memory at a time."""
    device, most_rows = faces.device, max(1, _TEXELS_PER_PIECE // max_texels)
    uv = None if mesh.uv is None else tensor_of(mesh.uv, device)
    for source, group in _by_atlas(mesh, faces):
        if source >= 0:
            colors = tensor_of(mesh.atlases[source].decode(channels), device)
        elif mesh.vertex_colors is None:
            continue
        elif channels == 3:
            colors = tensor_of(mesh.vertex_colors.take(mesh.faces, axis=0), device, np.uint8)
        else:
            raise InputError(f"{mesh.name}: vertex colours have no fourth channel")
        for rows in group.split(most_rows):
            weights = None if barycentric is None else barycentric[rows]
            chosen = faces.index_select(0, rows)
            if source < 0:
                yield rows, _vertex_texels(colors.index_select(0, chosen), weights, gradient)
            else:
                assert uv is not None
                corners = uv.index_select(0, chosen)
                yield rows, _atlas_texels(mesh, colors, corners, weights, max_texels, gradient)
        del colors


def _by_atlas(mesh: Mesh, faces: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Each atlas in use, or -1 for none, with the places in `faces` of those that use it."""
    if mesh.face_atlas is None:
        yield -1, torch.arange(len(faces), device=faces.device)
        return
    sources = tensor_of(mesh.face_atlas, faces.device, np.int32).index_select(0, faces)
    order, offsets = group_rows(sources.clamp_(min=-1).add_(1), len(mesh.atlases) + 1)
    for source, (start, stop) in enumerate(itertools.pairwise(offsets.tolist()), -1):
        if stop > start:
            yield source, order[start:stop]


def _atlas_texels(
    mesh: Mesh, atlas: Tensor, uv: Tensor, weights: Tensor | None, max_texels: int, gradient: bool
) -> Texels:
    if weights is not None:  # a triangle shrunk to a point gets the texel under it
        uv = _interpolated(uv, weights).repeat(1, 3, 1)
    try:
        return Texels(*face_texels(atlas, uv, max_texels, gradient=gradient))
    except ValueError as error:
        raise InputError(f"{mesh.name}: {error}") from error


def _vertex_texels(colors: Tensor, weights: Tensor | None, gradient: bool) -> Texels:
    """`colors` is [n, corner, channel]."""
    if weights is not None:
        colors = _interpolated(colors, weights).round().byte()
    values = torch.nn.functional.pad(colors.flatten(0, 1), (0, int(gradient)))
    return Texels(values, torch.arange(len(colors) + 1, device=colors.device) * colors.shape[1])


def _interpolated(corners: Tensor, weights: Tensor) -> Tensor:
    """[n,3,C] to [n,1,C]. A matrix product could be in half precision."""
    return (weights[:, :, None] * corners).sum(dim=1, keepdim=True)
