import pytest
import torch

from meshseg_kernels import texture_attention
from tests.support.triton_compile import ARCHITECTURES, compile_kernels

pytestmark = pytest.mark.triton


def launch(heads, channels, dtype, for_texels=False, faces=2):
    texels = torch.zeros(faces, channels, dtype=dtype, requires_grad=for_texels)
    directions, token = torch.zeros(heads, channels, requires_grad=True), torch.zeros(channels)
    texture_attention(texels, torch.arange(faces + 1), directions, token).sum().backward()


def launch_the_presets():
    for faces in (1, 16, 35):
        launch(2, 3, torch.uint8, faces=faces)
        launch(4, 4, torch.float32, faces=faces)


def launch_wide_texels():
    launch(8, 16, torch.bfloat16, for_texels=True)


def test_the_presets_compile_once_for_every_chip_and_do_not_spill():
    kernels = compile_kernels(launch_the_presets)
    assert len(kernels) == len(ARCHITECTURES) * 2 * 2  # presets and passes; lengths add none
    for kernel in kernels:
        assert kernel.spilled_bytes == 0, kernel
        # A tile laid out in another way than the kernels assume takes several times as many.
        assert kernel.ptx.count("shfl.sync") < 150, kernel


def test_wide_texels_do_not_spill():
    for kernel in compile_kernels(launch_wide_texels, [90]):
        assert kernel.spilled_bytes == 0, kernel
