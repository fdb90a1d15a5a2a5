import dataclasses
import subprocess
import sys

import pytest
import torch
import torch._inductor.config

from meshseg_kernels import row_blocks
from meshseg_kernels.ragged import offsets_from_lengths
from meshseg_models import TextureTransformer, TransformerInputs, TransformerSettings
from tests.support.padded_transformer import PaddedTransformer, padded_name

TINY = TransformerSettings(width=32, depth=2, branch_width=16, dropout=0.0)
SIZES = {"features": 16, "channels": 3, "classes": 5}
ABLATIONS = {
    "paper": {},
    "geometry-only": {"texture": "none"},
    "texture-only": {"geometry": False},
    "one-block": {"depth": 1},
    "wider": {"width": 72, "heads": 3, "depth": 3, "texture_heads": 4},
    "statistics": {"texture": "statistics"},
    "cross-attention": {"cluster_mixing": "cross"},
    "nomeformer": {"texture": "statistics", "cluster_mixing": "cross"},
    "neighbours": {"neighbour_mixing": True},
}


def batch(device="cpu", clusters=(9, 1, 0, 30, 4, 7), windows=(4, 2)):
    """The arguments of `TransformerInputs.pack`."""
    faces = sum(clusters)
    texel_offsets = offsets_from_lengths(torch.randint(1, 12, (faces,)))
    tensors = (
        torch.randn(faces, 16),
        torch.randint(256, (int(texel_offsets[-1]), 3), dtype=torch.uint8),
        texel_offsets,
        offsets_from_lengths(torch.tensor(clusters, dtype=torch.long)),
        offsets_from_lengths(torch.tensor(windows, dtype=torch.long)),
        torch.randint(max(faces, 1), (faces, 3)),
    )
    return [x.to(device) for x in tensors]


def build(device="cpu", **changes):
    """A network whose biases and norms are not at their neutral starting values."""
    network = TextureTransformer(dataclasses.replace(TINY, **changes), **SIZES)
    for parameter in network.parameters():
        parameter.detach().add_(0.05 * torch.randn_like(parameter))
    return network.to(device)


def logits_and_gradients(network, *inputs, seed=0):
    torch.manual_seed(seed)
    network.zero_grad()
    logits = network(*inputs)
    labels = torch.arange(len(logits), device=logits.device) % logits.shape[1]
    torch.nn.functional.cross_entropy(logits, labels).backward()
    return logits.detach(), {name: value.grad for name, value in network.named_parameters()}


@pytest.mark.parametrize("ablation", ABLATIONS)
def test_matches_the_padded_transcription(device, ablation):
    network, (features, *rest) = build(device, **ABLATIONS[ablation]), batch(device)
    padded = PaddedTransformer(network.settings, **SIZES).to(device).double().copy_weights(network)
    logits, gradients = logits_and_gradients(network, TransformerInputs.pack(features, *rest))
    expected, expected_gradients = logits_and_gradients(padded, features.double(), *rest)
    torch.testing.assert_close(logits.double(), expected, rtol=0, atol=2e-5)
    for name, gradient in gradients.items():
        wanted = expected_gradients.pop(padded_name(name))
        assert gradient is not None, name
        torch.testing.assert_close(gradient.double(), wanted, rtol=1e-4, atol=2e-6, msg=name)
    assert not any(left is not None and left.any() for left in expected_gradients.values())


def test_defaults_are_the_papers_size():
    network = TextureTransformer(TransformerSettings(), **SIZES)
    block = sum(x.numel() for x in torch.nn.TransformerEncoderLayer(256, 2, 512).parameters())
    assert sum(x.numel() for x in network.blocks.parameters()) == 11 * block
    for weight in (*network.blocks[0].local.qkv.weight.chunk(3), network.embedding.output.weight):
        assert weight.std().item() == pytest.approx((2 / (256 + 256)) ** 0.5, rel=0.02)


@pytest.mark.parametrize("mixing", ["self", "cross"])
def test_clusters_see_their_own_window_only(mixing):
    network, (features, *rest) = build(cluster_mixing=mixing), batch()
    before = network(TransformerInputs.pack(features, *rest))
    features[0] += 5
    changed = (network(TransformerInputs.pack(features, *rest)) != before).any(1)
    assert changed.tolist() == [True] * 40 + [False] * 11


def test_dropout_follows_the_seed_and_is_off_in_evaluation(device):
    network, inputs = build(device, dropout=0.1), TransformerInputs.pack(*batch()).to(device)

    def run(seed):
        return logits_and_gradients(network, inputs, seed=seed)

    torch.testing.assert_close(run(1), run(1), rtol=0, atol=0)
    assert not torch.equal(run(1)[0], run(2)[0])
    network.eval()
    assert torch.equal(run(1)[0], run(2)[0])


@pytest.mark.parametrize("ablation", ["neighbours", "nomeformer"])
def test_autocast_stays_close_to_float32(device, ablation):
    network, inputs = build(device, **ABLATIONS[ablation]), TransformerInputs.pack(*batch(device))
    expected, _ = logits_and_gradients(network, inputs)
    with torch.autocast(device.type, torch.bfloat16):
        logits, gradients = logits_and_gradients(network, inputs)
    assert logits.dtype == torch.bfloat16
    torch.testing.assert_close(logits.float(), expected, rtol=0, atol=0.15)
    assert all(gradient.isfinite().all() for gradient in gradients.values())


@pytest.mark.parametrize("mixing", ["self", "cross"])
def test_inference_in_blocks_of_rows_gives_the_same_logits(mixing, monkeypatch):
    monkeypatch.setattr(row_blocks, "VALUES_PER_BLOCK", 5 * TINY.width)
    network, inputs = build(cluster_mixing=mixing), TransformerInputs.pack(*batch())
    with torch.inference_mode():
        found = network(inputs)
    torch.testing.assert_close(found, network(inputs))


def test_no_faces(device):
    inputs = TransformerInputs.pack(*batch(device, clusters=(), windows=()))
    assert build(device, neighbour_mixing=True)(inputs).shape == (0, 5)


@pytest.mark.parametrize(("mixing", "backend"), [("self", "aot_eager"), ("cross", "eager")])
def test_compiles_to_one_graph_for_all_tiles(device, mixing, backend):
    torch._dynamo.reset()
    network = build(device, neighbour_mixing=True, cluster_mixing=mixing, dropout=0.1)
    backend = "inductor" if device.type == "cuda" else backend
    compiled = torch.compile(network, backend=backend, fullgraph=True, dynamic=True)
    with (
        torch._dynamo.config.patch(error_on_recompile=True),
        torch._inductor.config.patch(fallback_random=True),
    ):
        for tile in [((9, 1, 6), (1, 2)), ((150, 3, 0, 41), (4,)), ((20, 21), (2,))]:
            inputs = TransformerInputs.pack(*batch(device, *tile))
            results = [logits_and_gradients(model, inputs) for model in (compiled, network)]
            found, expected = ([logits, *gradients.values()] for logits, gradients in results)
            torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"depth": 0}, "depth must be at least 1"),
        ({"heads": 3}, "must divide width"),
        ({"width": 1024}, "use more heads"),
        ({"texture_heads": 5}, "must divide branch_width"),
        ({"dropout": 1.0}, "dropout"),
        ({"texture": "mean"}, "attention, statistics, none"),
        ({"cluster_mixing": "none"}, "self, cross"),
        ({"geometry": False, "texture": "none"}, "geometry, texture or both"),
    ],
)
def test_bad_settings_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        TransformerSettings(**changes)


def test_bad_inputs_are_refused():
    features, texels, texel_offsets, clusters, windows, neighbours = batch()
    for message, arguments in {
        "cluster_offsets": (features[1:], None, None, clusters, windows),
        "window_offsets": (features, None, None, clusters, clusters),
        "together": (features, texels, None, clusters, windows),
        "texel_offsets": (features, texels[1:], texel_offsets, clusters, windows),
        "neighbours": (features, None, None, clusters, windows, neighbours - 100),
    }.items():
        with pytest.raises(ValueError, match=message):
            TransformerInputs.pack(*arguments)
    bare = TransformerInputs.pack(features, None, None, clusters, windows)
    with pytest.raises(ValueError, match="no texels"):
        build()(bare)
    with pytest.raises(ValueError, match="packed with neighbours"):
        build(texture="none", neighbour_mixing=True)(bare)


def test_settings_load_without_torch():
    code = "from meshseg_models import TransformerSettings; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", f"import sys; {code}"], check=True)
