"""A tile as another survey might have captured it: with other light, another camera, other relief.

Its surroundings are measured again, which no change to a single window can do.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from meshseg.mesh.texels import Texels
from meshseg.preparation.augmentation import rotation
from meshseg.preparation.chunks import chunks
from meshseg.preparation.context import Facets
from meshseg.preparation.tile import Tile, TileSettings, measure_surroundings

_MOST_STRETCH = 2.0
# Deviations of the logarithm of each factor.
_EXPOSURE, _CONTRAST, _SATURATION, _TINT = 0.1, 0.1, 0.2, 0.025
_MIDDLE_GREY = 115


def recaptured(tile: Tile, settings: TileSettings, random: np.random.Generator) -> Tile:
    """Faces keep their order, their labels and the windows that they fall in."""
    vertices = tile.vertices if settings.up == "none" else _turned(tile.vertices, random)
    texels = Texels(_recolored(tile.texels, settings.channels, random), tile.texel_offsets)
    facets = Facets.of(vertices, tile.faces)
    found = measure_surroundings(vertices, tile.faces, facets, texels, settings)
    return replace(tile, vertices=vertices, texels=texels.values, **found._asdict())


def _turned(vertices: Tensor, random: np.random.Generator) -> Tensor:
    """About the up axis, so that grid cells hold other faces, and stretched along it."""
    matrix = rotation(2, random.uniform(0, 2 * np.pi))
    matrix[2, 2] = _MOST_STRETCH ** random.uniform(-1, 1)
    vertices = vertices @ vertices.new_tensor(matrix)
    return vertices.sub_(vertices.amin(dim=0))


def _recolored(texels: Tensor, channels: int, random: np.random.Generator) -> Tensor:
    """Columns past `channels` hold local contrast, which only scales."""
    exposure, contrast, saturation = random.lognormal(0, [_EXPOSURE, _CONTRAST, _SATURATION])
    gains = np.full(texels.shape[1], exposure)
    gains[:channels] *= random.lognormal(0, _TINT, channels)
    mixing = np.eye(len(gains))
    mixing[:3, :3] = saturation * mixing[:3, :3] + (1 - saturation) / 3
    haze = _MIDDLE_GREY * (1 - contrast) * gains * (np.arange(len(gains)) < channels)
    matrix, offset = (torch.from_numpy(x).float() for x in (mixing * contrast * gains, haze))
    changed = torch.empty_like(texels)
    for rows in chunks(texels):
        changed[rows] = offset.addmm(texels[rows].float(), matrix).round_().clamp_(0, 255)
    return changed
