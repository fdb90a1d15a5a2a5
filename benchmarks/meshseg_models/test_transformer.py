"""The transformer against the same network on public parts, and the paper's padded one."""

from dataclasses import replace

import pytest
import torch

from benchmarks.measuring import Work
from benchmarks.networks import CLASSES, TransformerCase
from benchmarks.passes import MODES, PASSES, agree, gradients_agree, timed_pass, training_step
from benchmarks.peers.transformer import PublicTransformer
from benchmarks.racing import Prepared
from benchmarks.workloads import random_rows
from tests.support.padded_transformer import PaddedTransformer, padded_name


def cross_entropy(logits):
    labels = torch.zeros(len(logits), dtype=torch.long, device=logits.device)
    return torch.nn.functional.cross_entropy(logits.float(), labels)


@pytest.mark.parametrize("training", MODES)
@pytest.mark.parametrize("preset", ["paper", "small"])
def test_transformer(race_network, public_parts, preset, training, tile, device):
    case, (name, way) = TransformerCase.build(preset, tile, device), public_parts(preset)
    race_network(
        case,
        training,
        cross_entropy,
        name,
        lambda: PublicTransformer(case.network, case.inputs, way),
    )


def test_transformer_against_padding(race, usual_tile, device, autocast):
    """A training step. The transcription needs about 0.7 GB for each 1,000 faces in float32."""
    faces = min(usual_tile.faces, 60_000 if device.type == "cuda" else 16_000)
    case = TransformerCase.build("paper", replace(usual_tile, faces=faces), device)
    network, sizes = case.network, {"features": 16, "channels": 3, "classes": CLASSES}
    padded = PaddedTransformer(network.settings, **sizes, texel_length=128).to(device)
    padded.copy_weights(network)

    def check(ours, theirs):
        """The two drop different values, so their gradients are only alike."""
        gradients_agree({padded_name(name): x for name, x in ours.items()}, theirs, share=0.5)

    peer = training_step(padded, autocast(lambda: padded(*case.batch)), cross_entropy)
    race(
        training_step(network, autocast(lambda: network(case.inputs)), cross_entropy),
        {"padded transcription": peer},
        check=check,
        work=case.work(backward=True),
        note=f"a `paper` step; both sides are cut to {faces:,} faces",
    )


@pytest.mark.parametrize("backward", PASSES)
def test_transformer_block(race, public_parts, backward, tile, device, dtype, autocast):
    case, (name, way) = TransformerCase.build("paper", tile, device), public_parts("paper")
    network, inputs = case.network.eval(), case.inputs
    block = network.blocks[0]
    x = random_rows(len(inputs.features), network.settings.width, device=device, dtype=dtype)
    leaves = [x.requires_grad_(backward), *block.parameters()]

    def peer():
        public = PublicTransformer(network, inputs, way)
        return timed_pass(autocast(lambda: public.two_stages(block, x)), leaves, backward)

    race(
        timed_pass(autocast(lambda: block(x, inputs)), leaves, backward),
        {name: Prepared(peer)},
        check=agree,
        work=Work(flops=(3 if backward else 1) * case.block_flops()),
    )
