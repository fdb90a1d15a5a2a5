"""A mesh, prepared once into the arrays that windows are cut from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from meshseg.atomic import atomic_write
from meshseg.errors import InputError
from meshseg.mesh.mesh import Mesh
from meshseg.mesh.tensors import tensor_of
from meshseg.mesh.texels import Texels, mesh_texels
from meshseg.preparation import context
from meshseg.preparation.color_spread import spread_terms
from meshseg.preparation.geodesic import geodesic_profile
from meshseg.preparation.geometry import Geometry, canonical_geometry, scale_of
from meshseg.preparation.surface import Surface
from meshseg.settings import Settings
from meshseg_kernels import bounding_boxes, group_rows, poisson_disk_samples

_MAX_SAMPLES_A_FACE = 500  # on average; this bounds the tokens in a window
_UPRIGHT_METRIC = 1 / 3  # windows are tall, so that a roof's holds the ground below it


@dataclass(frozen=True)
class TileSettings:
    """Everything beside the mesh that a tile depends on."""

    face_length: float
    scale: float
    unit_area: bool
    up: str
    context: bool
    shape: bool
    geodesic: bool
    object_parts: bool
    color_spread: bool
    appearance: bool
    channels: int
    texel_gradient: bool
    max_texels: int
    sample_spacing: float | None

    @classmethod
    def of(cls, settings: Settings, face_length: float) -> "TileSettings":
        inputs = settings.inputs
        return cls(
            face_length,
            settings.scale,
            bool(settings.unit_area),
            settings.up,
            inputs.features == "local",
            inputs.shape,
            bool(inputs.whole_objects),
            inputs.object_parts,
            inputs.color_spread,
            inputs.appearance,
            inputs.channels,
            inputs.texel_gradient,
            inputs.max_texels,
            inputs.sample_spacing,
        )


@dataclass(frozen=True)
class Tile:
    """Faces are along a Z-order curve, so a window reads a few stretches of each array."""

    vertices: Tensor  # float64 [V,3], welded, z up
    faces: Tensor  # int32 [F,3]
    order: Tensor  # int32 [F]: each face's place in the mesh
    positions: Tensor  # float32 [3,F]: centroids in the metric that windows are round in
    run_bounds: Tensor  # float32 [2,3,runs]: with `group_bounds`, their `bounding_boxes`
    group_bounds: Tensor
    texels: Tensor  # uint8 [N,C]; with sampling, one for each sample
    texel_offsets: Tensor  # int64 [F+1]
    barycentric: Tensor | None = None  # float32 [N,3]: where each sample lies
    shape_context: Tensor | None = None  # float16 [F,G]
    color_context: Tensor | None = None  # float16 [F, 1 + scales, C+2]
    color_spread: Tensor | None = None  # float16 [F,S]
    labels: Tensor | None = None  # int64 [F], the user's ids
    areas: Tensor | None = None  # float32 [F], beside labels

    def __len__(self) -> int:
        return len(self.faces)

    def to(self, device: torch.device) -> "Tile":
        return Tile(**{name: tensor.to(device) for name, tensor in self._tensors().items()})

    def save(self, path: Path) -> None:
        with atomic_write(path) as file:
            torch.save(self._tensors(), file)

    @classmethod
    def load(cls, path: Path) -> "Tile":
        """The arrays stay on disk, memory-mapped."""
        return cls(**torch.load(path, mmap=True, weights_only=True))

    def _tensors(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in vars(self).items() if tensor is not None}


def prepare_tile(
    mesh: Mesh,
    settings: TileSettings,
    *,
    labelled: bool = False,
    device: torch.device | str = "cpu",
) -> Tile:
    """The work is done on `device`, and the tile stays there."""
    area = mesh.areas().sum() if settings.unit_area else 0
    scale, length = scale_of(area, settings.scale, settings.unit_area), settings.face_length
    geometry = canonical_geometry(mesh, scale=scale, up=settings.up, length=length, device=device)
    vertices, faces, order = geometry.vertices, geometry.faces, geometry.order
    upright = settings.up != "none"
    arrays: dict[str, Any] = {}
    if settings.sample_spacing is None:
        texels = _texels(mesh, order, settings)
    else:
        texels, arrays["barycentric"] = _samples(mesh, geometry, settings)

    facets = context.Facets.of(vertices, faces)
    if settings.context:
        arrays |= measure_surroundings(vertices, faces, facets, texels, settings)._asdict()
    if labelled:
        assert mesh.labels is not None
        arrays["labels"] = tensor_of(mesh.labels, device, np.int64)[order]
        arrays["areas"] = tensor_of(mesh.areas(), device, np.float32)[order]

    positions = torch.stack(facets.centroids.float().unbind(1))
    if upright:
        positions[2] *= _UPRIGHT_METRIC
    return Tile(vertices, faces, order, positions, *bounding_boxes(positions), *texels, **arrays)


def measure_surroundings(
    vertices: Tensor, faces: Tensor, facets: context.Facets, texels: Texels, settings: TileSettings
) -> context.Surroundings:
    length, upright = settings.face_length, settings.up != "none"
    colors = context.own_colors(*texels) if settings.appearance else None
    terms = None
    if colors is not None and settings.color_spread:
        terms = spread_terms(colors, settings.channels, (facets.centroids[:, 2] / length).float())
    found = context.surroundings(
        facets, colors, terms, length=length, upright=upright, relief=upright and settings.shape
    )
    if not settings.geodesic:
        return found
    profile = geodesic_profile(vertices.cpu(), faces.cpu(), parts=settings.object_parts)
    shapes = torch.cat([found.shape_context, profile.to(facets.areas.device)], dim=1)
    return found._replace(shape_context=shapes)


def _texels(
    mesh: Mesh, faces: Tensor, settings: TileSettings, barycentric: Tensor | None = None
) -> Texels:
    if not settings.appearance:
        values = faces.new_empty(0, settings.channels + settings.texel_gradient, dtype=torch.uint8)
        return Texels(values, faces.new_zeros(len(faces) + 1, dtype=torch.int64))
    return mesh_texels(
        mesh,
        faces,
        max_texels=settings.max_texels if barycentric is None else 1,
        channels=settings.channels,
        gradient=settings.texel_gradient,
        barycentric=barycentric,
    )


def _samples(mesh: Mesh, geometry: Geometry, settings: TileSettings) -> tuple[Texels, Tensor]:
    """Poisson-disk samples, grouped by face: their colours (black for none) and their places."""
    assert settings.sample_spacing is not None
    surface = Surface.of(geometry.vertices, geometry.faces)
    if surface.areas.sum() / settings.sample_spacing**2 > _MAX_SAMPLES_A_FACE * len(geometry.faces):
        raise InputError(
            f"{mesh.name}: would have over {_MAX_SAMPLES_A_FACE} samples a face; remove stray "
            "vertices, or train with a larger --inputs.sample_spacing"
        )
    try:
        _, sampled, weights = poisson_disk_samples(surface.corners, settings.sample_spacing)
    except ValueError as error:
        raise InputError(f"{mesh.name}: {error}; raise --inputs.sample_spacing") from error
    if not len(sampled):
        raise InputError(f"{mesh.name}: has no area to put samples on")
    by_face, offsets = group_rows(sampled, len(geometry.faces))
    barycentric = weights[by_face].float()
    found = _texels(mesh, geometry.order[sampled[by_face]], settings, barycentric)
    colors = found.values.new_zeros(len(sampled), found.values.shape[1])
    colors[found.offsets.diff() > 0] = found.values
    return Texels(colors, offsets), barycentric
