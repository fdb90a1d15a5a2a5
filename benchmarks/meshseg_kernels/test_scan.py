"""The scan against torch loops and mambapy on any device, and against mamba-ssm on a GPU."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from mambapy.mamba import MambaBlock

from benchmarks.measuring import Work
from benchmarks.passes import PASSES, agree, timed_pass
from benchmarks.peers.scans import HybridScan, grouped_scan
from benchmarks.racing import Prepared
from benchmarks.workloads import random_rows
from meshseg_kernels import hybrid_scan, selective_scan

STATES = 16
WIDTHS = [64, 256, 512]
STRIDES = (1, -1, 5)
SHORT = 4096


def mamba_inputs(rows, channels, branches, device, dtype):
    """u, delta, A, B, C and delta_bias, with the decays that Mamba starts training from.

    Every slab of channels then has a slow one, which is the worst case for our GPU kernel.
    """
    shapes = (channels,), (branches, channels), (branches, STATES), (branches, STATES)
    u, delta, B, C = (random_rows(rows, *shape, device=device, dtype=dtype) for shape in shapes)
    A = -torch.arange(1.0, STATES + 1, device=device).repeat(branches, channels, 1)
    dt = torch.empty_like(A[..., 0]).uniform_(math.log(0.001), math.log(0.1)).exp()
    return u, delta, A, B, C, dt.expm1().log()


def one_branch(rows, channels, device):
    """`selective_scan`'s u, delta, A, B, C and D, in float32."""
    u, delta, A, B, C, bias = mamba_inputs(rows, channels, 1, device, torch.float32)
    return [u, F.softplus(delta + bias)[:, 0], A[0], B[:, 0], C[:, 0], torch.randn_like(bias[0])]


def floor(inputs, backward):
    """Each input read and each result written once, and one exponential for each state update."""
    moved = sum(x.nbytes for x in inputs) + inputs[0].nbytes
    return Work(bytes=moved * (3 if backward else 1), exponentials=inputs[1].numel() * STATES)


def torch_loop(u, delta, A, B, C, D):
    h, ys = torch.zeros_like(A), []
    for dt, drive, b, c in zip(delta[:, :, None], (delta * u)[:, :, None], B, C, strict=True):
        h = torch.exp(dt * A) * h + drive * b
        ys.append(h @ c)
    return torch.stack(ys) + D * u


def mambapy_scan(u, delta, A, B, C, D):
    return MambaBlock.selective_scan(None, u[None], delta[None], A, B[None], C[None], D)[0]


def race_selective_scan(race, rows, channels, backward, device, note=""):
    inputs = [x.requires_grad_() for x in one_branch(rows, channels, device)]
    peers = {"mambapy": mambapy_scan}
    if not backward and device.type == "cpu":
        peers["torch loop"] = torch_loop
    race(
        timed_pass(partial(selective_scan, *inputs), inputs, backward),
        {name: timed_pass(partial(f, *inputs), inputs, backward) for name, f in peers.items()},
        check=agree,
        work=floor(inputs, backward),
        note=note,
    )


def race_hybrid_scan(race, sequences, length, channels, backward, device, dtype):
    inputs = mamba_inputs(sequences * length, channels, len(STRIDES), device, dtype)
    _, delta, _, B, _, bias = inputs
    # mamba-ssm cannot restart its state at each chain of a stride, so these inputs do it for free.
    delta.view(sequences, length, -1, channels)[:, : STRIDES[-1], -1] = 1e3
    B.view(sequences, length, -1, STATES)[:, : STRIDES[-1], -1] = 0
    ours = partial(
        hybrid_scan,
        *(x.requires_grad_() for x in inputs[:5]),
        strides=torch.tensor(STRIDES, device=device),
        offsets=None if sequences == 1 else torch.arange(sequences + 1, device=device) * length,
        delta_bias=bias.requires_grad_(),
        delta_softplus=True,
    )
    name, scan = grouped_scan(device)

    def peer():
        hybrid = HybridScan(scan, sequences, STRIDES, *inputs)
        return timed_pass(hybrid, hybrid.leaves, backward)

    race(
        timed_pass(ours, inputs, backward),
        {f"{name}, grouped": scan if isinstance(scan, str) else Prepared(peer)},
        check=lambda y, theirs: agree(y.view(sequences, length, channels), theirs.mT),
        work=floor(inputs, backward),
        note=f"{sequences} x {length} rows, strides {STRIDES}",
    )


@pytest.mark.parametrize("backward", PASSES)
def test_hybrid_scan(race, tile, backward, device, dtype):
    race_hybrid_scan(race, 1, tile.faces, 64, backward, device, dtype)


@pytest.mark.parametrize("backward", PASSES)
@pytest.mark.parametrize("channels", WIDTHS)
@pytest.mark.parametrize(("sequences", "length"), [(2, SHORT), (1, 300_000), (1, 1_000_003)])
def test_hybrid_scan_shapes(race, sequences, length, channels, backward, device, dtype):
    if device.type == "cpu":
        pytest.skip("these shapes are for the race with mamba-ssm")
    race_hybrid_scan(race, sequences, length, channels, backward, device, dtype)


@pytest.mark.parametrize("backward", PASSES)
def test_selective_scan(race, tile, backward, device):
    race_selective_scan(race, tile.faces, 64, backward, device)


@pytest.mark.parametrize("backward", PASSES)
@pytest.mark.parametrize("channels", WIDTHS)
def test_short_scan(race, tiny, channels, backward, device):
    rows = 64 if tiny else SHORT
    race_selective_scan(race, rows, channels, backward, device, f"{rows:,} rows")


@pytest.mark.parametrize("backward", PASSES)
def test_scan_ten_times_as_long(race, device, tiny, backward):
    """Ten times the length costs at most twelve times the time if the ratio is 0.83 or more."""
    tenth = 200 if tiny else 100_000 if device.type == "cuda" else 30_000
    whole = [x.requires_grad_() for x in one_branch(10 * tenth, 64, device)]
    start = [(x[:tenth] if len(x) == 10 * tenth else x).detach().requires_grad_() for x in whole]
    short = timed_pass(partial(selective_scan, *start), start, backward)

    def ten_times():
        for _ in range(9):
            short()
        return short()

    race(
        timed_pass(partial(selective_scan, *whole), whole, backward),
        {"a tenth of the rows, ten times": ten_times},
        check=lambda y, first_tenth: agree(y[:tenth], first_tenth),
        work=floor(whole, backward),
        note=f"{10 * tenth:,} rows",
    )
