"""What can be known without a GPU of the way from a decoded mesh to probabilities."""

from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import meshseg
from meshseg.preparation.tile import TileSettings, prepare_tile
from meshseg.town import generate_town
from meshseg_kernels import validation
from tests.support.gpu_trace import waits

SAVED = Path(__file__).parent / "saved"
MODELS = ["transformer", "mamba", "transformer-paper"]


# Under inference mode, composite ops arrive whole.
WAITING = {"face_texels", "octree_cells", "item", "is_nonzero", "unique_consecutive", "nonzero"}


class Census(TorchDispatchMode):
    """Counts torch's ops and ours, and those of either that make the host wait for a result."""

    def __init__(self):
        super().__init__()
        self.ops, self.waits = Counter(), Counter()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        name = op.overloadpacket.__name__
        self.ops[name] += 1
        sized = name == "repeat_interleave" and "output_size" in (kwargs or {})
        if name in WAITING or (waits(op, args) and not sized):
            self.waits[name] += 1
        return op(*args, **(kwargs or {}))


def census(model, mesh):
    found, tolist = Census(), torch.Tensor.tolist

    def counted(tensor):
        found.waits["tolist"] += 1
        return tolist(tensor)

    def network(inputs):
        rows = getattr(inputs, "face_rows", inputs.features)
        return rows.new_zeros(len(rows), len(model.classes), dtype=torch.float32)

    with (
        found,
        mock.patch.object(torch.Tensor, "tolist", counted),
        mock.patch.object(validation, "require"),  # on a GPU it asserts without waiting
        mock.patch.object(model.network, "forward", network),
    ):
        model.predict(mesh, memory=8)
    return found


@pytest.mark.parametrize("name", MODELS)
def test_launches_and_waits_do_not_grow_with_the_number_of_windows(name):
    model = meshseg.load(SAVED / f"v1/{name}.safetensors")
    small, large = (census(model, generate_town(0, blocks=blocks)) for blocks in (2, 3))
    assert small.ops == large.ops
    assert small.waits == large.waits and small.waits.total() <= 30


@pytest.mark.parametrize("name", MODELS)
def test_no_tensor_is_made_on_the_default_device(name):
    model = meshseg.load(SAVED / f"v1/{name}.safetensors")
    mesh = meshseg.read_mesh(SAVED / "data/validate/town.ply")
    expected = model.predict(mesh).probabilities
    with torch.device("meta"):
        assert np.array_equal(model.predict(mesh).probabilities, expected)


@pytest.mark.cuda_source
def test_every_device_prepares_the_same_tile(device):
    mesh = generate_town(0, blocks=1)
    settings = TileSettings.of(meshseg.load(SAVED / "v1/transformer.safetensors").settings, 1.0)
    tile = prepare_tile(mesh, settings, device=device)
    assert {x.device for x in vars(tile).values() if x is not None} == {device}
    with mock.patch("meshseg_kernels.dispatch.use_gpu_kernels", return_value=False):
        expected = prepare_tile(mesh, settings)
    torch.testing.assert_close(vars(tile.to("cpu")), vars(expected), rtol=2e-3, atol=2e-3)
