"""Poisson-disk samples against trimesh, and nearest points against SciPy. All run on the host."""

import torch
import trimesh
from scipy.spatial import KDTree

from benchmarks.measuring import Work
from benchmarks.terrain import ORIGIN, terrain, terrain_points
from meshseg_kernels import nearest_points, poisson_disk_samples

RADIUS = 0.4


def surface(tile):
    """The terrain for trimesh, and its triangles [F, 3, 3]."""
    mesh = terrain(tile.faces)
    model = trimesh.Trimesh(mesh.vertices - ORIGIN, mesh.faces, process=False)
    return model, torch.tensor(model.triangles)


def test_poisson_disk_samples(race, tile):
    model, triangles = surface(tile)
    samples = poisson_disk_samples(triangles, RADIUS)

    def peer():
        return trimesh.sample.sample_surface_even(model, len(samples[0]), RADIUS, seed=0)

    def check(ours, theirs):
        assert not KDTree(ours[0]).query_pairs(RADIUS)
        assert len(ours[0]) >= len(theirs[0])

    race(
        lambda: poisson_disk_samples(triangles, RADIUS),
        {"trimesh": peer},
        check=check,
        work=Work(bytes=triangles.nbytes + sum(x.nbytes for x in samples)),
        note="trimesh is asked for as many samples, and finds fewer",
    )


def test_nearest_points(race, tile):
    queries, points = torch.from_numpy(terrain_points(2, tile.faces)).double()

    def scipy():
        tree = KDTree(points.numpy(), balanced_tree=False)
        return torch.from_numpy(tree.query(queries.numpy(), workers=torch.get_num_threads())[1])

    race(
        lambda: nearest_points(queries, points),
        {"SciPy": scipy},
        check=torch.testing.assert_close,
        work=Work(bytes=queries.nbytes + points.nbytes + 8 * len(queries)),
    )
