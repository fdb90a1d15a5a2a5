"""`poisson_disk_samples` and `nearest_points`.

Both prepare data, once for a mesh. They run on the host whatever the tensors' device, so every
device gets the same samples.
"""

import math

import torch
from torch import Tensor

from meshseg_kernels.dispatch import Backend, use_reference
from meshseg_kernels.operators import registered
from meshseg_kernels.sampling import native, reference
from meshseg_kernels.validation import check_dtype, check_same_device, check_shape, require

MAX_SAMPLES = 50_000_000
_SAMPLES_PER_SQUARE_RADIUS = 0.7  # on a plane that has room for no more darts
_RADII_PER_SAMPLE = 30  # of edge, which takes as long to cover as a sample's share of area
_MAX_RADII_FROM_ORIGIN = 1e12
_HOST = torch.device("cpu")


def _check_coordinates(name: str, tensor: Tensor, *shape: int | str) -> None:
    check_shape(name, tensor, *shape)
    check_dtype(name, tensor, torch.float32, torch.float64)


def _finite_on_host(name: str, tensor: Tensor) -> Tensor:
    tensor = tensor.cpu()
    require(tensor.isfinite().all(), f"{name} must be finite")
    return tensor


def _expected_samples(triangles: Tensor, radius: float) -> int:
    scaled = triangles.double() / radius
    by_area = _SAMPLES_PER_SQUARE_RADIUS * reference.areas(scaled).sum()
    by_length = (scaled - scaled.roll(1, 1)).norm(dim=2).sum() / _RADII_PER_SAMPLE
    expected = torch.maximum(by_area, by_length).item()
    if not expected <= MAX_SAMPLES:
        raise ValueError(
            f"a radius of {radius:g} would take about {expected:,.0f} samples, and the limit is "
            f"{MAX_SAMPLES:,}; check the mesh's units, or use a larger radius"
        )
    too_far = f"a radius of {radius:g} is too small for coordinates this far from the origin"
    require((scaled.abs() < _MAX_RADII_FROM_ORIGIN).all(), too_far)
    return math.ceil(expected)


@registered("poisson_disk_samples")
def _poisson_disk_samples(
    triangles: Tensor, radius: float, seed: int
) -> tuple[Tensor, Tensor, Tensor]:
    host = _finite_on_host("triangles", triangles)
    capacity = _expected_samples(host, radius) * 5 // 4 + len(host)
    points, faces, barycentric = native.poisson_disk_samples(host, radius, seed, capacity)
    return points.to(triangles.device), faces.to(triangles.device), barycentric.to(triangles.device)


@_poisson_disk_samples.register_fake
def _(triangles: Tensor, radius: float, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    count = torch.library.get_ctx().new_dynamic_size()
    faces = triangles.new_empty(count, dtype=torch.int64)
    return triangles.new_empty(count, 3), faces, triangles.new_empty(count, 3)


def poisson_disk_samples(
    triangles: Tensor, radius: float, *, seed: int = 0, backend: Backend = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Cover float32 or float64 `triangles` [F, 3, 3] with samples at least `radius` apart.

    Returns the points [S, 3], their faces [S] in rising order, and their barycentric coordinates
    [S, 3]. Every point of a face that has an area is within two radii of a sample.
    """
    _check_coordinates("triangles", triangles, "F", 3, 3)
    if not 0 < radius < math.inf:
        raise ValueError(f"radius must be positive and finite, not {radius}")
    if not use_reference(backend, _HOST):
        return _poisson_disk_samples(triangles.detach(), radius, seed)
    host = _finite_on_host("triangles", triangles.detach())
    _expected_samples(host, radius)
    samples = reference.poisson_disk_samples(host, radius, seed)
    points, faces, barycentric = (x.to(triangles.device) for x in samples)
    return points, faces, barycentric


@registered("nearest_points")
def _nearest_points(queries: Tensor, points: Tensor) -> Tensor:
    inputs = _finite_on_host("queries", queries), _finite_on_host("points", points)
    return native.nearest_points(*inputs).to(queries.device)


@_nearest_points.register_fake
def _(queries: Tensor, points: Tensor) -> Tensor:
    return queries.new_empty(queries.shape[0], dtype=torch.int64)


def nearest_points(queries: Tensor, points: Tensor, *, backend: Backend = None) -> Tensor:
    """int64 [Q]: for each of `queries` [Q, 3], the first of the nearest of `points` [N, 3]."""
    _check_coordinates("queries", queries, "Q", 3)
    _check_coordinates("points", points, "N", 3)
    check_same_device(queries=queries, points=points)
    if queries.shape[0] == 0:
        return queries.new_empty(0, dtype=torch.int64)
    if points.shape[0] == 0:
        raise ValueError("there are no points to be nearest")
    if not use_reference(backend, _HOST):
        return _nearest_points(queries.detach(), points.detach())
    inputs = _finite_on_host("queries", queries), _finite_on_host("points", points)
    return reference.nearest_points(*inputs).to(queries.device)
