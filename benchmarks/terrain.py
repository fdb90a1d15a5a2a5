"""Synthetic textured tiles of any size, with a SUM tile's face length and texels a face."""

import math
from pathlib import Path

import numpy as np
import simplejpeg

from meshseg import Atlas, Mesh, write_mesh

ORIGIN = np.array([385_000, 6_672_000, 0])
_SPACING = 0.8  # metres


def terrain(faces: int, atlas_side: int = 64, atlases: int = 1) -> Mesh:
    """A rough grid of about `faces` triangles at `ORIGIN`, in strips of one JPEG atlas each."""
    random = np.random.default_rng(0)
    side = round(math.sqrt(faces / 2)) + 1
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, side)] * 2), axis=-1).reshape(-1, 2)
    vertices = _on_hills((side - 1) * _SPACING * grid + random.normal(0, 0.1, grid.shape), random)
    corner = np.arange(side**2, dtype=np.int32).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    triangles = (corner + np.array([0, 1, side, 1, side + 1, side], np.int32)).reshape(-1, 3)

    uv = (grid * [atlases, 1]).astype(np.float32)[triangles]  # u runs on into the next repeat
    strips = uv[..., 0].mean(axis=1).astype(np.int32)
    images = [Atlas(f"atlas{n}.jpg", _jpeg(atlas_side, random)) for n in range(atlases)]
    labels = 1 + (vertices[triangles[:, 0], 2] > 2).astype(np.int32)
    return Mesh(vertices + ORIGIN, triangles, labels, uv, strips, images)


def write_terrain(path: Path, faces: int, atlas_side: int, atlases: int = 1) -> Path:
    """`terrain` as binary PLY."""
    write_mesh(terrain(faces, atlas_side, atlases), path)
    return path


def terrain_points(*shape: int) -> np.ndarray:
    """float32 [*shape, 3]: the last of `shape` counts points scattered over one tile."""
    random = np.random.default_rng(0)
    ground = random.uniform(0, _SPACING * math.sqrt(shape[-1]), (math.prod(shape), 2))
    return _on_hills(ground, random).astype(np.float32).reshape(*shape, 3)


def _on_hills(ground: np.ndarray, random: np.random.Generator) -> np.ndarray:
    height = 6 * np.sin(ground / 9).prod(axis=1).clip(0) + random.normal(0, 0.1, len(ground))
    return np.c_[ground, height]


def _jpeg(side: int, random: np.random.Generator) -> bytes:
    patch = random.integers(60, 200, (32, 32, 3)).repeat(16, axis=0).repeat(16, axis=1)
    patch = (patch + random.normal(0, 6, (512, 512, 1))).astype(np.uint8)
    pixels = np.tile(patch, (math.ceil(side / 512),) * 2 + (1,))[:side, :side]
    return simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), 85, colorsubsampling="420")
