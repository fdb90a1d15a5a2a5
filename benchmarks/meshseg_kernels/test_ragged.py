"""The networks' steps on rows, against torch's own ways to do them."""

import pytest
import torch
import torch.nn.functional as F

from benchmarks.measuring import Work
from benchmarks.passes import PASSES, agree, timed_pass
from benchmarks.workloads import random_rows
from meshseg_kernels import (
    RowIndex,
    depthwise_conv,
    gather_rows,
    linear,
    residual_norm,
    rms_norm,
    segment_broadcast,
    segment_mean,
)
from meshseg_kernels.ragged import segment_ids

WIDTH = 256

pytestmark = pytest.mark.parametrize("backward", PASSES)


@pytest.fixture
def random(device, dtype):
    return lambda *shape: random_rows(*shape, device=device, dtype=dtype).requires_grad_()


@pytest.fixture
def race_on(race, backward):
    """Races functions of `leaves`. `rows` are read or written once in each direction."""

    def run(leaves, rows, ours, peers):
        moved = rows * WIDTH * leaves[0].element_size() * (2 if backward else 1)
        peers = {name: timed_pass(peer, leaves, backward) for name, peer in peers.items()}
        race(timed_pass(ours, leaves, backward), peers, check=agree, work=Work(bytes=moved))

    return run


def test_segment_mean(race_on, random, tile, device):
    x, offsets = random(tile.faces, WIDTH), tile.cluster_offsets().to(device)
    ids, counts = segment_ids(offsets, tile.faces), offsets.diff().clamp(min=1)[:, None]

    def index_add():
        sums = torch.zeros(tile.clusters, WIDTH, device=device).index_add(0, ids, x.float())
        return (sums / counts).to(x.dtype)

    def segment_reduce():
        return torch.segment_reduce(x.float(), "mean", offsets=offsets, unsafe=True).to(x.dtype)

    peers = {"index_add": index_add, "segment_reduce": segment_reduce}
    race_on([x], tile.faces, lambda: segment_mean(x, offsets), peers)


def test_segment_broadcast(race_on, random, tile, device):
    x, offsets = random(tile.clusters, WIDTH), tile.cluster_offsets().to(device)
    ids = segment_ids(offsets, tile.faces)
    peers = {"embedding": lambda: F.embedding(ids, x)}
    race_on([x], tile.faces, lambda: segment_broadcast(x, offsets, tile.faces), peers)


def test_gather_rows(race_on, random, tile, device):
    x = random(tile.faces, WIDTH)
    index = RowIndex.build(tile.neighbours(device), tile.faces)
    peers = {
        "indexing": lambda: x[index.sources].mean(1),
        "embedding_bag": lambda: F.embedding_bag(index.sources, x),
    }
    race_on([x], 2 * tile.faces, lambda: gather_rows(x, index), peers)


def test_depthwise_conv(race_on, random, tile, device):
    x, weight, bias = leaves = random(tile.faces, WIDTH), random(WIDTH, 7), random(WIDTH)
    offsets = torch.tensor([0, tile.faces], device=device)

    def channels_last():
        image = x[None, None].permute(0, 3, 1, 2)
        y = F.conv2d(image, weight[:, None, None], bias, padding=(0, 3), groups=WIDTH)
        return y.permute(0, 2, 3, 1).view_as(x)

    peers = {
        "conv1d": lambda: F.conv1d(x.T, weight[:, None], bias, padding=3, groups=WIDTH).T,
        "conv2d, channels last": channels_last,
    }
    race_on(leaves, 2 * tile.faces, lambda: depthwise_conv(x, weight, bias, offsets), peers)


def test_rms_norm(race_on, random, tile):
    x, weight = leaves = random(tile.faces, WIDTH), random(WIDTH)
    peers = {"torch": lambda: F.rms_norm(x, (WIDTH,), weight, 1e-5)}
    race_on(leaves, 2 * tile.faces, lambda: rms_norm(x, weight), peers)


def test_residual_norm(race_on, random, tile):
    leaves = *(random(tile.faces, WIDTH) for _ in range(2)), *(random(WIDTH) for _ in range(3))
    x, branch, branch_bias, weight, bias = leaves
    peers = {"torch": lambda: F.layer_norm((x + branch).add_(branch_bias), (WIDTH,), weight, bias)}
    race_on(leaves, 3 * tile.faces, lambda: residual_norm(*leaves), peers)


def test_linear(race, tile, backward, device, dtype):
    """A narrow layer and its ReLU, as in the `small` networks."""
    inputs, outputs = 64, 128
    layer = torch.nn.Linear(inputs, outputs, device=device, dtype=dtype)
    x = random_rows(tile.faces, inputs, device=device, dtype=dtype).requires_grad_()
    leaves, passes = [x, layer.weight, layer.bias], 3 if backward else 1
    race(
        timed_pass(lambda: linear(*leaves, activation="relu"), leaves, backward),
        {"torch": timed_pass(lambda: F.linear(*leaves).relu_(), leaves, backward)},
        check=agree,
        work=Work(
            bytes=passes * tile.faces * (inputs + outputs) * dtype.itemsize,
            flops=passes * 2 * tile.faces * inputs * outputs,
        ),
    )
