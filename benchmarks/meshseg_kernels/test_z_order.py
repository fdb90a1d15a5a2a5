"""Z-order and the octree, against ocnn and torch's sort."""

import importlib.util

import pytest
import torch

from benchmarks.measuring import Work
from meshseg_kernels import build_octree, z_order

NO_OCNN = None if importlib.util.find_spec("ocnn") else "ocnn is not installed"


def random_points(count, device):
    return torch.rand(count, 3, generator=torch.Generator().manual_seed(0)).to(device)


def sort_and_invert(keys):
    keys, order = keys.sort(stable=True)
    places = torch.arange(len(keys), device=keys.device)
    return keys, order, torch.empty_like(order).scatter_(0, order, places)


def ocnn_z_order(points, depth):
    from ocnn.octree import xyz2key

    low, high = points.aminmax(dim=0)
    cells = ((points - low) * (2**depth / (high - low).max())).long().clamp_(max=2**depth - 1)
    return sort_and_invert(xyz2key(*cells.unbind(1), depth=depth))


def race_z_order(race, points, depth):
    result = z_order(points, depth)
    ready = result.keys[result.inverse]

    def check(ours, theirs):
        # The peer quantises in float32, which puts a few points in the next cell.
        assert (ours.keys[ours.inverse] == theirs[0][theirs[2]]).float().mean() > 0.97
        assert (ours.keys.diff() >= 0).all()

    peers = {
        "ocnn's keys, sort and inverse": NO_OCNN or (lambda: ocnn_z_order(points, depth)),
        "sort and inverse of ready keys": lambda: sort_and_invert(ready),
    }
    work = Work(bytes=points.nbytes + 3 * ready.nbytes)
    race(lambda: z_order(points, depth), peers, check=check, work=work)


def test_z_order(race, tile, device):
    race_z_order(race, random_points(tile.faces, device), 16)


@pytest.mark.parametrize("depth", [10, 16])
def test_z_order_of_a_million(race, tiny, depth, device):
    race_z_order(race, random_points(5_000 if tiny else 1_000_000, device), depth)


def test_build_octree(race, tile, device):
    keys, levels = z_order(random_points(tile.faces, device), 10).keys, (6, 5)

    def unique_consecutive():
        return [
            (keys >> 3 * (10 - level)).unique_consecutive(return_counts=True) for level in levels
        ]

    def check(ours, theirs):
        for level, (cell_keys, counts) in zip(ours, theirs, strict=True):
            assert torch.equal(level.keys, cell_keys)
            assert torch.equal(level.offsets.diff(), counts)

    peers = {"unique_consecutive": unique_consecutive}
    race(lambda: build_octree(keys, 10, levels=levels), peers, check=check, work=Work(keys.nbytes))
