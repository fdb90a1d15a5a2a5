"""The whole-network peers compute what our networks do, so that a race between them is fair."""

import pytest
import torch

from benchmarks.networks import MambaCase, TransformerCase
from benchmarks.peers.compiling import eager
from benchmarks.peers.mamba import PublicMamba
from benchmarks.peers.scans import loop_scan
from benchmarks.peers.transformer import PublicTransformer
from benchmarks.workloads import Tile

TILE, CPU = Tile("test", 60, 20, 5, 0.5), torch.device("cpu")


def transformer(preset):
    case = TransformerCase.build(preset, TILE, CPU)
    return case, PublicTransformer(case.network, case.inputs, eager)


def mamba(preset):
    case = MambaCase.build(preset, TILE, CPU)
    return case, PublicMamba(case.network, case.inputs, case.cells, loop_scan, eager)


@pytest.mark.parametrize("preset", ["paper", "small"])
@pytest.mark.parametrize("build", [transformer, mamba])
def test_the_peer_gives_our_logits_and_every_gradient(build, preset):
    torch.manual_seed(0)
    case, peer = build(preset)
    names, weights = zip(*case.network.eval().named_parameters(), strict=True)
    with torch.no_grad():
        for weight in weights:  # so that no bias is zero
            weight += 0.02 * torch.randn_like(weight)
    ours, theirs = case.network(case.inputs), peer()
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
    cotangent = torch.randn_like(ours)
    gradients = (torch.autograd.grad(logits, weights, cotangent) for logits in (ours, theirs))
    for name, a, b in zip(names, *gradients, strict=True):
        assert (a - b).norm() <= 1e-3 * a.norm() + 1e-6, name
