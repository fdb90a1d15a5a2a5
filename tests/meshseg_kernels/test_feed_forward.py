from functools import partial

import pytest
import torch

from meshseg_kernels import FeedForwardWeights, feed_forward
from meshseg_kernels.feed_forward.example import random_inputs
from meshseg_kernels.linear import op as linear_op
from tests.support.accuracy import (
    assert_as_accurate_as_torch,
    assert_repeats_exactly,
    outputs_and_gradients,
)

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def kernel_on_any_processor(monkeypatch):
    monkeypatch.setattr(linear_op, "_HAS_WIDE_VECTORS", True)


def positional(x, attended, *weights, **options):
    return feed_forward(x, attended, FeedForwardWeights(*weights), **options)


@pytest.mark.parametrize("shape", [(533, 64, 128), (49, 27, 13), (1, 5, 1), (0, 8, 16)])
def test_is_as_accurate_as_torch(device, shape):
    reference = partial(positional, backend="reference")
    assert_as_accurate_as_torch(positional, reference, random_inputs(*shape, device))


def test_inference_gives_the_bits_of_training(device):
    inputs = random_inputs(250, 20, 40, device)
    with torch.inference_mode():
        found = positional(*inputs)
    assert torch.equal(found, positional(*inputs))


def test_repeats_whatever_the_strides_and_the_threads():
    inputs, threads = random_inputs(700, 20, 12, CPU), torch.get_num_threads()
    assert_repeats_exactly(positional, inputs)
    strided, results = [torch.stack([x, x], -1)[..., 0] for x in inputs], []
    for count, tensors in ((1, inputs), (3, strided)):
        torch.set_num_threads(count)
        results.append(outputs_and_gradients(lambda *x: positional(*x).sum(1), tensors))
    torch.set_num_threads(threads)
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_a_weight_of_the_wrong_shape_is_named():
    x, attended, *weights = random_inputs(4, 8, 16, CPU)
    wrong = FeedForwardWeights(*weights)._replace(contract=torch.zeros(16, 8))
    with pytest.raises(ValueError, match=r"contract must have shape \[8, 16\]"):
        feed_forward(x, attended, wrong)


def test_passes_opcheck():
    inputs = random_inputs(5, 8, 4, CPU)
    torch.library.opcheck(torch.ops.meshseg.feed_forward, (True, 1e-5, *inputs))
