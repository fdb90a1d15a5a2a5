from functools import partial

import pytest
import torch
import torch.nn.functional as F

from meshseg_kernels import dispatch, rms_norm
from tests.support.accuracy import assert_as_accurate_as_torch, assert_repeats_exactly

pytestmark = pytest.mark.triton


@pytest.mark.parametrize("backend", [None, "reference"])
def test_equals_torch_on_strided_rows_and_stride_0_gradients(device, backend):
    x = torch.randn(9, 24, device=device)[:, ::2].requires_grad_()
    weight = torch.randn(12, device=device, requires_grad=True)
    results = rms_norm(x, weight, 0.1, backend=backend), F.rms_norm(x, (12,), weight, 0.1)
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), (x, weight)) for y in results))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("shape", [(700, 64), (70, 37), (1, 3), (0, 8)])
def test_is_as_accurate_as_torch(device, dtype, shape):
    if device.type == "cpu" and dispatch.use_gpu_kernels(device):
        if dtype == torch.bfloat16:
            pytest.skip("Triton's interpreter truncates to bfloat16, where a GPU rounds")
        shape = min(shape[0], 133), shape[1]
    inputs = [torch.randn(size, device=device).to(dtype) for size in (shape, shape[1:])]
    assert_as_accurate_as_torch(rms_norm, partial(rms_norm, backend="reference"), inputs)
    assert_repeats_exactly(rms_norm, inputs)


def test_keeps_the_type_of_x_under_autocast(device):
    x = torch.zeros(2, 8, device=device, dtype=torch.bfloat16)
    with torch.autocast(device.type, torch.bfloat16):
        torch.testing.assert_close(rms_norm(x, torch.ones(8, device=device)), x)


def test_passes_opcheck():
    x, weight = torch.randn(5, 4, requires_grad=True), torch.randn(4, requires_grad=True)
    torch.library.opcheck(torch.ops.meshseg.rms_norm, (x, weight, 1e-5))


def test_refuses_a_weight_of_another_width():
    with pytest.raises(ValueError, match="weight must have shape"):
        rms_norm(torch.ones(2, 4), torch.ones(3))
