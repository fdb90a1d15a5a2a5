"""Classical multi-scale features. Lengths are in face lengths, so any units will do."""

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.spatial import KDTree

from meshseg import Mesh
from meshseg.mesh.texels import mesh_texels
from meshseg_kernels import segment_mean

AVERAGING_RADII = (1.5, 3, 6)
GROUND_RADII = (3, 8, 20)
_CELLS_PER_RADIUS = 2.5


def face_features(mesh: Mesh, face_length: float, up: str, inputs: str) -> np.ndarray:
    """float32 [F, n]: each face's own values, then their mean and deviation within each radius."""
    centres = mesh.centroids()
    centres = (centres - centres.min(axis=0)) / face_length
    areas = mesh.areas() / face_length**2 + 1e-9
    columns = []
    if inputs != "texture":
        normals = mesh.area_vectors() / face_length**2 / areas[:, None]
        columns += [normals, np.log(areas), *_positions(centres, normals, areas, up)]
    if inputs != "geometry":
        columns += _colors(mesh)
    own = np.column_stack(columns)
    around = [_mean_and_deviation(own, centres, areas, radius) for radius in AVERAGING_RADII]
    return np.column_stack([own, *around]).astype(np.float32)


def _positions(
    centres: np.ndarray, normals: np.ndarray, areas: np.ndarray, up: str
) -> list[np.ndarray]:
    """Heights above the lowest face nearby or, with no up, the place relative to the middle."""
    if up == "none":
        outwards = centres - np.average(centres, axis=0, weights=areas)
        return [np.linalg.norm(outwards, axis=1), (outwards * normals).sum(axis=1)]
    axis = "xyz".index(up)
    heights, places = centres[:, axis], np.delete(centres, axis, axis=1)
    return [heights - _lowest(heights, places, radius) for radius in GROUND_RADII]


def _colors(mesh: Mesh) -> list[np.ndarray]:
    """The mean and deviation of each channel, and the channels' shares of the brightness."""
    texels, offsets = mesh_texels(mesh, torch.arange(len(mesh.faces)), max_texels=64)
    mean, square = (segment_mean(texels.float() ** power, offsets).numpy() for power in (1, 2))
    brightness = mean.mean(axis=1, keepdims=True)
    return [mean, _deviation(mean, square), brightness, mean / (brightness + 1)]


def _deviation(mean: np.ndarray, mean_square: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(mean_square - mean**2, 0))


def _cells_within(points: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each point's grid cell, and the pairs of a point and a cell whose middle is within `radius`.

    Pooling into cells first keeps the pairs for each point the same at any radius.
    """
    side = radius / _CELLS_PER_RADIUS
    grid = (points // side).astype(np.int64)
    keys = np.ravel_multi_index(tuple(grid.T), grid.max(axis=0) + 1)
    _, first, cell_of = np.unique(keys, return_index=True, return_inverse=True)
    middles = KDTree((grid[first] + 0.5) * side)
    pairs = KDTree(points).sparse_distance_matrix(middles, radius, output_type="ndarray")
    return cell_of, pairs["i"], pairs["j"]


def _lowest(heights: np.ndarray, places: np.ndarray, radius: float) -> np.ndarray:
    cell_of, faces, cells = _cells_within(places, radius)
    in_cell, nearby = np.full(cell_of.max() + 1, np.inf), heights.copy()
    np.minimum.at(in_cell, cell_of, heights)
    np.minimum.at(nearby, faces, in_cell[cells])
    return nearby


def _mean_and_deviation(
    values: np.ndarray, centres: np.ndarray, areas: np.ndarray, radius: float
) -> np.ndarray:
    cell_of, faces, cells = _cells_within(centres, radius)
    pooling = coo_array((areas, (cell_of, np.arange(len(areas)))))
    nearby = coo_array((np.ones(len(faces)), (faces, cells)))
    sums = nearby @ (pooling @ np.column_stack([np.ones(len(values)), values, values**2]))
    mean, square = np.hsplit(sums[:, 1:] / sums[:, :1], 2)
    return np.column_stack([mean, _deviation(mean, square)])
