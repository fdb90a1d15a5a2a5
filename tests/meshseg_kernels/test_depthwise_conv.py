from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from meshseg_kernels import depthwise_conv
from meshseg_kernels.ragged import offsets_from_lengths
from tests.support.accuracy import assert_as_accurate_as_torch, assert_repeats_exactly

pytestmark = pytest.mark.cuda_source

reference = partial(depthwise_conv, backend="reference")


def make_inputs(lengths, channels, taps, device="cpu", dtype=torch.float32):
    shapes = [(sum(lengths), channels), (channels, taps), (channels,)]
    offsets = offsets_from_lengths(torch.tensor(lengths, dtype=torch.long, device=device))
    return [*(torch.randn(shape, device=device).to(dtype) for shape in shapes), offsets]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@given(st.lists(st.integers(1, 40), min_size=1, max_size=5), st.integers(1, 20), st.integers(1, 9))
def test_equals_conv1d_on_each_sequence(lengths, channels, taps):
    torch.manual_seed(0)
    x, weight, bias, offsets = make_inputs(lengths, channels, taps)
    alone = [
        F.conv1d(part.T, weight[:, None], bias, padding="same", groups=channels).T
        for part in x.split(lengths)
    ]
    torch.testing.assert_close(depthwise_conv(x, weight, bias, offsets), torch.cat(alone))
    torch.testing.assert_close(reference(x, weight, bias, offsets), torch.cat(alone))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_is_as_accurate_as_torch(device, dtype):
    for case in [
        ([0, 1, 5, 0, 0, 2, 9, 0], 88, 7),
        ([1, 300, 2], 5, 4),
        ([64, 3], 8, 1),
        ([45], 4, 11),
    ]:
        inputs = make_inputs(*case, device, dtype)
        assert_as_accurate_as_torch(depthwise_conv, reference, inputs)
        assert_repeats_exactly(depthwise_conv, inputs)


def test_takes_empty_input(device):
    for case in [([], 4, 3), ([0, 0], 4, 3), ([2], 0, 3)]:
        assert_as_accurate_as_torch(depthwise_conv, reference, make_inputs(*case, device))


@pytest.mark.too_large_to_simulate
def test_takes_more_than_65535_sequences(device):
    inputs = make_inputs([1, 4, 0] * 23_000, 4, 3, device)
    assert_as_accurate_as_torch(depthwise_conv, reference, inputs)


def test_nan_stays_in_its_sequence(device):
    x, *rest = make_inputs([5, 3, 6], 8, 7, device)
    x[5:8] = torch.nan
    assert depthwise_conv(x, *rest).isnan().any(1).nonzero().flatten().tolist() == [5, 6, 7]


def test_takes_strided_half_input_with_float32_weights_and_no_bias(device):
    wide, weight, _, offsets = make_inputs([3, 0, 9], 16, 3, device)
    wide, weight = wide.half().requires_grad_(), weight[::2].requires_grad_()
    for x in (wide[:, 1:9], wide[:, 8:], wide[:, ::2]):
        results = [op(x, weight, None, offsets.int()) for op in (depthwise_conv, reference)]
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), (x, weight)) for y in results))


def test_reads_past_element_2_to_the_31(device):
    near, *rest = make_inputs([3], 8, 3, device, torch.float16)
    storage = torch.UntypedStorage(2 * (2**31 + 64), device=device)  # never touched
    far = near.new_empty(0).set_(storage, 0, (3, 8), (2**30 + 8, 1)).copy_(near)
    assert_as_accurate_as_torch(depthwise_conv, reference, [far, *rest])


def test_passes_opcheck():
    *floats, offsets = make_inputs([3, 5], 4, 3)
    arguments = (*(x.requires_grad_() for x in floats), offsets)
    torch.library.opcheck(torch.ops.meshseg.depthwise_conv, arguments)


def test_refuses_bad_arguments():
    x, weight, bias, offsets = make_inputs([3, 5], 4, 3)
    with pytest.raises(ValueError, match="weight must have shape"):
        depthwise_conv(x, weight.T, bias, offsets)
    with pytest.raises(ValueError, match="bias must have shape"):
        depthwise_conv(x, weight, bias[1:], offsets)
    with pytest.raises(ValueError, match="offsets must start at 0"):
        depthwise_conv(x, weight, bias, offsets + 1)
