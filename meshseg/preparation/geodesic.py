"""Where a face lies on a whole object, measured along the surface and so the same in any pose.

Distances run along edges, to landmarks spread evenly by area, in square roots of the object's area.
A piece that no edge leads to counts as far away. SciPy finds them, on the host.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from meshseg.preparation.surface import Surface, dot

_LANDMARKS, _LANDMARKS_FOR_PARTS = 128, 384
_ROWS_AT_ONCE = 1 << 13
_FAR = 1.8
_REACHES = (0.08, 0.16, 0.25, 0.35, 0.5, 0.7, 0.9)
_RANKS = (6, 18, 36, 75, 120, 192, 270, 345, 375)  # among the landmarks, from the nearest
_TIP_REACHES = (0.12, 0.25, 0.5)
_PATCH_REACHES = (0.06, 0.12, 0.25)


class _Landmarks(NamedTuple):
    points: Tensor  # [L,3]
    normals: Tensor  # [L,3]
    remoteness: Tensor  # [L]: the mean distance to the others, which peaks at the tips of limbs


def geodesic_profile(vertices: Tensor, faces: Tensor, *, parts: bool) -> Tensor:
    """float16 [F,8]: the mean distance to the surface, and the share of it within each reach.

    `parts` adds 32 columns that tell limbs, and places along them, apart.
    """
    surface = Surface.of(vertices, faces)
    areas = surface.areas.cumsum(0)
    size = areas[-1].sqrt().clamp(min=1e-30)
    count = _LANDMARKS_FOR_PARTS if parts else _LANDMARKS
    marks = (torch.arange(count) + 0.5) / count * areas[-1]
    marked = torch.searchsorted(areas, marks).clamp(max=len(faces) - 1)
    points, sources = vertices / size, faces[marked, 0]
    distances = _distances(points, faces, sources)
    columns = [torch.cat([_shares(rows) for rows in distances.split(_ROWS_AT_ONCE)])[faces].mean(1)]
    if parts:
        remoteness = distances[sources].mean(dim=1)
        landmarks = _Landmarks(points[sources].float(), surface.normals[marked].float(), remoteness)
        of_faces = faces, (surface.centroids / size).float(), surface.normals.float()
        pieces = zip(*(values.split(_ROWS_AT_ONCE) for values in of_faces), strict=True)
        columns.append(
            torch.cat([_parts(distances[f].mean(1), *rest, landmarks) for f, *rest in pieces])
        )
    return torch.cat(columns, dim=1).half()


def _distances(points: Tensor, faces: Tensor, sources: Tensor) -> Tensor:
    """float32 [V,L]."""
    from scipy.sparse import csgraph, csr_array

    starts, ends = faces.flatten().numpy(), faces.roll(1, dims=1).flatten().numpy()
    graph = csr_array((np.ones(len(starts)), (starts, ends)), (len(points),) * 2).tocoo()
    graph.data = np.linalg.norm(points.numpy()[graph.row] - points.numpy()[graph.col], axis=1)
    distances = torch.empty(len(points), len(sources))
    step = max(1, _ROWS_AT_ONCE * len(sources) // len(points))
    for part, indices in zip(distances.split(step, dim=1), sources.split(step), strict=True):
        part.copy_(torch.from_numpy(csgraph.dijkstra(graph, False, indices.numpy()).T))
    return distances.clamp_(max=_FAR)


def _shares(distances: Tensor) -> Tensor:
    within = [torch.sigmoid(6 * (1 - distances / reach)) for reach in _REACHES]
    return torch.stack([values.mean(dim=1) for values in (distances, *within)], dim=1)


@torch.autocast("cpu", enabled=False)
def _parts(distances: Tensor, centroids: Tensor, normals: Tensor, landmarks: _Landmarks) -> Tensor:
    """[F,32], from each face's `distances` [F,L]."""
    remoteness, others = distances.mean(dim=1), landmarks.remoteness
    least, most = others.aminmax()
    ordered = distances.sort(dim=1).values
    columns = [
        ordered[:, _RANKS] / (others.mean() + 1e-2),
        ordered[:, -1],
        distances.std(dim=1),
        remoteness - least,
        (remoteness - least) / (most - least + 1e-2),
        (remoteness[:, None] > others).float().mean(dim=1),
    ]
    for reach in _TIP_REACHES:  # the most remote landmark nearby, and how far off it is
        tip = others.where(distances < ordered[:, :1] + reach, -1).max(dim=1, keepdim=True)
        columns += [tip.values[:, 0] - remoteness, distances.gather(1, tip.indices)]
    for reach in _PATCH_REACHES:  # how the surface nearby wraps around its own centre
        weights = (-(distances / reach).square()).softmax(dim=1)
        outwards = (centroids - weights @ landmarks.points) / reach
        facing = weights @ landmarks.normals
        columns += [dot(outwards, normals), outwards.norm(dim=1)]
        columns += [dot(facing, normals), facing.norm(dim=1)]
    return torch.column_stack(columns)
