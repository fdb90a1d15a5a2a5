from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from meshseg_kernels import dispatch, linear
from meshseg_kernels.linear import op
from tests.support.accuracy import (
    assert_as_accurate_as_torch,
    assert_repeats_exactly,
    outputs_and_gradients,
)


@pytest.fixture(autouse=True)
def kernel_at_any_length(monkeypatch):
    monkeypatch.setattr(op, "MIN_ROWS", 0)
    monkeypatch.setattr(op, "_HAS_WIDE_VECTORS", True)


def problem(rows, inputs, outputs, device="cpu"):
    """x, weight, bias and residual."""
    shapes = (rows, inputs), (outputs, inputs), (outputs,), (rows, outputs)
    x, weight, *others = (torch.randn(shape, device=device) for shape in shapes)
    return [x, weight * inputs**-0.5, *others]


def with_residual(x, weight, bias, residual, **options):
    return linear(x, weight, bias, residual=residual, **options)


@pytest.mark.parametrize("shape", [(533, 64, 128), (49, 61, 27), (1, 1, 1), (0, 8, 8)])
@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (linear, 2),
        (with_residual, 4),
        (partial(linear, activation="relu"), 3),
        (partial(linear, activation="gelu"), 3),
    ],
)
def test_is_as_accurate_as_torch(device, shape, function, arguments):
    inputs = problem(*shape, device)[:arguments]
    assert_as_accurate_as_torch(function, partial(function, backend="reference"), inputs)


@pytest.mark.parametrize("autocast", [False, True])
def test_the_gpus_fused_relu_equals_two_steps(device, monkeypatch, autocast):
    monkeypatch.setattr(dispatch, "use_gpu_kernels", lambda _: True)
    inputs, fused = problem(49, 24, 16, device)[:3], partial(linear, activation="relu")
    with torch.autocast(device.type, torch.bfloat16, enabled=autocast):
        found = outputs_and_gradients(fused, inputs)
        expected = outputs_and_gradients(partial(fused, backend="reference"), inputs)
    torch.testing.assert_close(found, expected, rtol=0.02 if autocast else 1e-5, atol=1e-5)


def test_repeats_whatever_the_strides(device):
    inputs = problem(700, 20, 12, device)
    assert_repeats_exactly(with_residual, inputs)
    strided = [torch.stack([x, x], -1)[..., 0] for x in inputs]
    results = [
        outputs_and_gradients(lambda *x: with_residual(*x).sum(), x) for x in (strided, inputs)
    ]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_nan_stays_in_its_row(activation):
    x, weight, bias, _ = problem(20, 5, 11)
    x[7, 2] = torch.nan
    y = linear(x, weight, bias, activation=activation)
    assert torch.equal(y.isnan(), (torch.arange(20) == 7)[:, None].expand_as(y))


def test_autocast_is_torchs():
    inputs = problem(9, 8, 8)[:3]
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(linear(*inputs), torch.nn.functional.linear(*inputs))


def test_bad_arguments_are_refused():
    x, weight, bias, residual = problem(4, 8, 3)
    for message, arguments in {
        "weight must have shape": {"weight": weight.T},
        "bias must have shape": {"bias": bias[1:]},
        "residual must have shape": {"residual": x},
        "activation must be": {"activation": "tanh"},
        "not both": {"activation": "relu", "residual": residual},
    }.items():
        with pytest.raises(ValueError, match=message):
            linear(**{"x": x, "weight": weight, **arguments})


def test_passes_opcheck():
    x, weight, bias, _ = (x.requires_grad_() for x in problem(5, 8, 3))
    torch.library.opcheck(torch.ops.meshseg.linear, (x, weight, bias, None, 2, True))
    torch.library.opcheck(torch.ops.meshseg.linear_relu, (x, weight, bias))


def test_a_dispatch_mode_sees_the_ops_and_gets_the_same_bits():
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            names.add(op.name())
            return op(*args, **(kwargs or {}))

    names, inputs = set(), problem(5, 8, 3)
    with Recorder():
        watched = outputs_and_gradients(with_residual, inputs)
    assert {"meshseg::linear", "meshseg::linear_backward"} <= names
    direct = outputs_and_gradients(with_residual, inputs)
    torch.testing.assert_close(watched, direct, rtol=0, atol=0)
