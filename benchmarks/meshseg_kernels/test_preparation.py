"""The ops that prepare tiles and windows. Most have no public peer but their plain-torch forms."""

import pytest
import torch
import trimesh
from torch.utils._pytree import tree_leaves

import meshseg_kernels as ops
from benchmarks.measuring import Work
from benchmarks.terrain import ORIGIN, terrain, terrain_points

WINDOW = 1024


def moved(*tensors):
    return Work(bytes=sum(x.nbytes for x in tree_leaves(tensors) if torch.is_tensor(x)))


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.fixture
def race_reference(race):
    def run(op, *inputs):
        peers = {"its reference": lambda: op(*inputs, backend="reference")}
        race(lambda: op(*inputs), peers, check=assert_same, work=moved(inputs, op(*inputs)))

    return run


@pytest.fixture
def points(tile, device):
    """[3, faces], in Z-order."""
    scattered = torch.from_numpy(terrain_points(tile.faces)).to(device)
    return scattered[ops.z_order(scattered, 16).order].T.contiguous()


def test_edge_neighbours(race, tile, device):
    mesh = terrain(tile.faces)
    vertices = mesh.vertices - ORIGIN
    normals = trimesh.Trimesh(vertices, mesh.faces, process=False).face_normals
    inputs = (
        torch.tensor(mesh.faces, device=device).long(),
        torch.tensor(normals).float().to(device),
    )

    def peer():
        pairs = trimesh.graph.face_adjacency(mesh.faces)
        return trimesh.geometry.vector_angle(normals[pairs])

    def check(ours, theirs):
        """Each inner edge has two sides."""
        assert ours[1].double().sum().item() == pytest.approx(2 * theirs.sum(), rel=1e-4)

    def ours():
        return ops.edge_neighbours(*inputs, len(vertices))

    peers = {"trimesh": peer if device.type == "cpu" else "runs on the CPU only"}
    race(ours, peers, check=check, work=moved(inputs, ours()))


def test_pool_blocks(race_reference, points):
    grid = ops.CellGrid.build(((points - points.min()) / 2).long().T)
    race_reference(ops.pool_blocks, points.T.repeat(1, 3), grid)


def test_split_evenly(race_reference, points):
    race_reference(ops.split_evenly, points, 1 + 2 * points.shape[1] // WINDOW)


def test_grow_windows(race_reference, points):
    size = min(WINDOW, points.shape[1])
    cores = ops.split_evenly(points, 1 + 2 * points.shape[1] // size)
    race_reference(ops.grow_windows, points, ops.bounding_boxes(points), *cores, size)


def test_group_rows(race_reference, tile, device):
    ids = torch.randint(tile.clusters, (tile.faces,), device=device)
    race_reference(ops.group_rows, ids, tile.clusters)


def test_take_segments(race_reference, tile, device):
    index = torch.randperm(tile.faces, device=device)
    race_reference(ops.take_segments, *tile.texels(4, 32, device), index)


def test_texel_moments(race_reference, tile, device):
    race_reference(ops.texel_moments, *tile.texels(4, 32, device))
