"""The numbers that describe a token to the network.

Each is worked out with faces innermost in memory, which is several times faster on a CPU.
"""

import torch
from torch import Tensor

from meshseg.preparation.context import brightness
from meshseg.preparation.surface import Edges, Surface, dot, sorted_triples, triples_of
from meshseg.preparation.windows import Windows
from meshseg.settings import InputSettings

_FEATURE_LIMIT = 8  # standard deviations


def paper_face_features(surface: Surface, edges: Edges) -> Tensor:
    """[F,16]: 9 corner coordinates, the normal, the area and the angle across each edge."""
    return _side_by_side([surface.corners, surface.normals, surface.areas, edges.angles])


def local_face_features(
    windows: Windows, surface: Surface, edges: Edges, settings: InputSettings, *more: Tensor
) -> Tensor:
    """A face's own shape and colour and its surroundings'. Lengths are in face lengths.

    Nothing depends on where the face is, or on which of its corners comes first. The columns `more`
    are put last.
    """
    blocks = [_side_by_side(_shape_features(surface, edges))] if settings.shape else []
    blocks += surroundings_features(
        windows.shape_context, windows.color_context, windows.color_spread, settings
    )
    return torch.cat([*blocks, *(columns.contiguous() for columns in more)], dim=1)


def surroundings_features(
    shape: Tensor | None, color: Tensor | None, spread: Tensor | None, settings: InputSettings
) -> list[Tensor]:
    """Blocks of float32 columns, from the arrays of `Surroundings`."""
    blocks = []
    if settings.shape:
        assert shape is not None
        blocks.append(shape.float())
    if color is not None:
        blocks.append(_side_by_side(_color_features(_faces_innermost(color), settings.channels)))
    if spread is not None:
        blocks.append(spread.float())
    return blocks


def standardised(features: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
    return torch.addcmul(-mean * scale, features, scale).clamp_(-_FEATURE_LIMIT, _FEATURE_LIMIT)


def _faces_innermost(values: Tensor) -> Tensor:
    """`values` [F,...] as float32."""
    planes = values.new_empty(*values.shape[1:], len(values), dtype=torch.float32)
    return planes.movedim(-1, 0).copy_(values)


def _side_by_side(columns: list[Tensor]) -> Tensor:
    """Tensors [F,...] as contiguous float32 [F,G]."""
    return torch.cat([part.reshape(len(part), -1).T for part in columns]).T.contiguous()


def _shape_features(surface: Surface, edges: Edges) -> list[Tensor]:
    a, b, c = surface.corners.unbind(1)
    lengths = torch.stack([dot(side, side) for side in (b - a, c - b, a - c)]).T
    across = triples_of(surface.centroids, edges.neighbours)
    rise = dot(across - surface.centroids[:, None], surface.normals[:, None])
    return [
        surface.normals,
        (surface.areas + 0.01).log(),
        *sorted_triples((lengths + 0.01).log()),
        *sorted_triples(rise.sign() * edges.angles),  # ridges below zero, valleys above
    ]


def _color_features(context: Tensor, channels: int) -> list[Tensor]:
    """Brightness, then hue and contrast as shares of it, which change little in shadow."""
    light = brightness(context)[..., None]
    shares = context[..., 1:-1].clone()
    shares[..., : channels - 1] -= light
    return [light, shares.div_(light + 0.1), context[:, 0, -1]]
