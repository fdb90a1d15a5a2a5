"""What can be known of the presets' GPU path without a GPU: waits, launches and compiles."""

import dataclasses

import pytest
import torch

from meshseg.presets import preset_settings
from meshseg_kernels import segment_mean, tuning, z_order
from meshseg_kernels.ragged import offsets_from_lengths
from meshseg_models import TextureTransformer, TransformerInputs
from meshseg_models.mamba.inputs import MambaInputs
from meshseg_models.mamba.network import MambaMeshSegNet
from tests.support.gpu_trace import HostWait, absent_gpu, gpu_trace

PRESETS = [(model, preset) for model in ("transformer", "mamba") for preset in ("small", "paper")]
ROWS = 23  # no other size equals this, so it marks the launches whose time grows with the tile


def make_network(model, preset, **changes):
    settings = dataclasses.replace(getattr(preset_settings(model, preset), model), **changes)
    kind = TextureTransformer if model == "transformer" else MambaMeshSegNet
    return kind(settings, features=9, channels=3, classes=5)


def make_inputs(model, lengths=(8, 4, 11)):
    """Clusters or sequences of so many rows. A cluster's first row is its token."""
    torch.manual_seed(0)
    offsets = offsets_from_lengths(torch.tensor(lengths) - int(model == "transformer"))
    count = int(offsets[-1])
    features, neighbours = torch.randn(count, 9), torch.arange(count).repeat(3, 1).T
    texels = torch.zeros(3 * count, 3, dtype=torch.uint8), 3 * torch.arange(count + 1)
    if model == "transformer":
        windows = torch.tensor([0, len(lengths)])
        return TransformerInputs.pack(features, *texels, offsets, windows, neighbours)
    keys = z_order(torch.rand(count, 3) ** 4, 10, offsets).keys
    return MambaInputs.pack(features, keys, 10, offsets, 2, *texels, neighbours)


def launches(module, *arguments, training):
    """Those of the forward and of the backward pass, in mixed precision."""
    module.train(training)
    with gpu_trace() as found, torch.set_grad_enabled(training):
        with torch.autocast("cpu", torch.bfloat16):
            output = module(*arguments)
        forward = len(found)
        if training:
            output.backward(torch.empty_like(output))
    return found[:forward], found[forward:]


def block_launches(model, preset, training):
    network, inputs = make_network(model, preset), make_inputs(model)
    if model == "transformer":
        block, width, layout = network.blocks[0], network.settings.width, inputs
    else:
        block, width, layout = network.token_block, network.settings.widths[0], inputs.offsets
    x = torch.zeros(ROWS, width, dtype=torch.bfloat16, requires_grad=training)
    return launches(block, x, layout, training=training)


def large(found):
    return [name for name, shapes in found if any(ROWS in shape for shape in shapes)]


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(("model", "preset"), PRESETS)
def test_networks_never_wait_on_the_host(model, preset, training):
    network = make_network(model, preset, depth=2)
    forward, backward = launches(network, make_inputs(model), training=training)
    kernel = "cluster_attention" if model == "transformer" else "scan"
    for found in (forward, backward) if training else (forward,):
        assert any(name.startswith(kernel) for name, _ in found), "the launchers were not reached"


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x[0].item(),
        lambda x: x.tolist(),
        lambda x: x[x > 0],
        lambda x: x.repeat_interleave(x),
        lambda x: torch.tensor([1.0]),
    ],
)
def test_a_wait_inside_a_launcher_is_noticed(monkeypatch, wait):
    x, offsets = torch.ones(2, 4), torch.tensor([0, 2])
    monkeypatch.setattr("meshseg_kernels.rows.op.checked_offsets", lambda *_: wait(offsets))
    with pytest.raises(HostWait), gpu_trace():
        segment_mean(x, offsets)


def test_the_papers_transformer_block_passes_over_the_tile_seven_times():
    forward, _ = block_launches("transformer", "paper", training=False)
    assert large(forward) == [
        *("addmm", "cluster_attention.forward_kernel", "mm", "residual_norm.forward_kernel"),
        *("_addmm_activation", "mm", "residual_norm.forward_kernel"),
        *("index_select", "index_copy_"),  # these touch only the tokens' rows
    ]


def test_the_papers_mamba_block_neither_casts_nor_copies_the_tile():
    forward, backward = block_launches("mamba", "paper", training=True)
    assert not {"_to_copy", "clone", "copy_", "flip", "index"} & set(large(forward + backward))


# All launches of one block, and those that take the whole tile.
@pytest.mark.parametrize(
    ("model", "preset", "inference", "training"),
    [
        ("transformer", "small", (33, 12), (92, 36)),
        ("transformer", "paper", (28, 9), (84, 28)),
        ("mamba", "small", (35, 15), (128, 45)),
        ("mamba", "paper", (35, 15), (128, 45)),
    ],
)
def test_a_block_stays_within_its_launches(model, preset, inference, training):
    for is_training, (most, most_large) in enumerate([inference, training]):
        forward, backward = block_launches(model, preset, bool(is_training))
        assert len(large(forward + backward)) <= most_large
        assert len(forward + backward) <= most


# Between them, these two have every layer of all four.
@pytest.mark.parametrize(("model", "preset"), [("transformer", "paper"), ("mamba", "small")])
def test_one_graph_serves_every_tile(model, preset):
    """The networks' own tests compile their CPU path, with its backward graph and its results."""
    torch.compiler.reset()
    network = make_network(model, preset, depth=2)
    compiled = torch.compile(network, backend="eager", fullgraph=True, dynamic=True)
    tiles = {"default": (29, 18, 24), "fail_on_recompile": (40, 3, 61, 2)}
    batches = {stance: make_inputs(model, lengths) for stance, lengths in tiles.items()}
    # With so few warps, the two tiles are scanned in chunks of different lengths.
    with absent_gpu(), tuning.trying("scan/float32", {"warps": 1, "longest_chunk": 1024}):
        for stance, inputs in batches.items():
            with torch.compiler.set_stance(stance):
                compiled(inputs).sum().backward()
