"""MambaMeshSeg-Net against the same network on public parts, and on mambapy's parallel scan."""

from dataclasses import replace

import pytest
import torch

from benchmarks.networks import STRIDE, MambaCase
from benchmarks.passes import MODES, PASSES, agree, timed_pass
from benchmarks.peers.mamba import PublicBlock, PublicMamba
from benchmarks.peers.scans import grouped_scan
from benchmarks.racing import Prepared
from benchmarks.workloads import random_rows
from meshseg_kernels import z_order_keys
from meshseg_models import focal_loss
from tests.support.plain_mamba import PlainMamba, mambapy_scan


def loss(logits):
    return focal_loss(logits, logits.new_zeros(len(logits), dtype=torch.long)).mean()


@pytest.mark.parametrize("training", MODES)
@pytest.mark.parametrize("preset", ["paper", "small"])
def test_mamba(race_network, public_parts, preset, training, tile, device):
    case, (name, way) = MambaCase.build(preset, tile, device), public_parts(preset)
    _, scan = grouped_scan(device)

    def peer():
        return PublicMamba(case.network, case.inputs, case.cells, scan, way)

    race_network(case, training, loss, name, scan if isinstance(scan, str) else peer)


@pytest.mark.parametrize("backward", PASSES)
def test_mamba_block(race, public_parts, backward, tile, device, dtype, autocast):
    case, (name, way) = MambaCase.build("paper", tile, device), public_parts("paper")
    block, (_, scan) = case.network.token_block.train(backward), grouped_scan(device)
    x = random_rows(tile.faces, case.network.settings.widths[0], device=device, dtype=dtype)
    leaves = [x.requires_grad_(backward), *block.parameters()]

    def peer():
        public = PublicBlock(block, tile.faces, STRIDE, scan, way)
        return timed_pass(autocast(lambda: public(x)), leaves, backward)

    race(
        timed_pass(autocast(lambda: block(x, case.inputs.offsets)), leaves, backward),
        {name: scan if isinstance(scan, str) else Prepared(peer)},
        check=agree,
        work=case.work(backward, block),
    )


@pytest.mark.parametrize("backward", PASSES)
def test_mamba_against_mambapy(race, backward, usual_tile, tiny, device, autocast):
    """At a length whose states mambapy can hold, and a power of two, which it does not pad."""
    tokens = 256 if tiny else 32_768 if device.type == "cuda" else 2_048
    case = MambaCase.build("paper", replace(usual_tile, faces=tokens), device)
    network, inputs, keys = case.network.eval(), case.inputs, z_order_keys(case.cells, 16)
    plain, leaves = PlainMamba(network.settings, mambapy_scan), list(network.parameters())
    peer = autocast(lambda: plain(network, inputs.features, keys, inputs.offsets))
    race(
        timed_pass(autocast(lambda: network(inputs)), leaves, backward),
        {"mambapy": timed_pass(peer, leaves, backward)},
        check=agree,
        work=case.work(backward),
        note=f"`paper`; both sides are cut to {tokens:,} tokens",
    )
