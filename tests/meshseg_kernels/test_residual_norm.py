from functools import partial

import pytest
import torch

from meshseg_kernels import residual_norm, rms_norm
from tests.support.accuracy import (
    assert_as_accurate_as_torch,
    assert_repeats_exactly,
    outputs_and_gradients,
)
from tests.support.triton_compile import compile_kernels

pytestmark = pytest.mark.triton


def problem(rows, columns, device, dtype=torch.float32):
    x, branch = torch.randn(2, rows, columns, device=device).to(dtype)
    return [x, branch, *(vector.clone() for vector in torch.randn(3, columns, device=device))]


def seeded(*inputs, **options):
    torch.manual_seed(1)
    return residual_norm(*inputs, **options)


def kept(rows, columns, device, dropout):
    """With a branch of ones and nothing else, the kept values are those above their row's mean."""
    ones, zeros = torch.ones(columns, device=device), torch.zeros(columns, device=device)
    x, branch = zeros.expand(rows, -1), ones.expand(rows, -1)
    return residual_norm(x, branch, zeros, ones, zeros, dropout=dropout) > 0


@pytest.mark.parametrize("dropout", [0.0, 0.25])
@pytest.mark.parametrize(
    ("rows", "columns", "dtype"),
    [
        (133, 27, torch.float32),
        (9, 256, torch.float16),
        (1, 2100, torch.float32),
        (0, 8, torch.float32),
    ],
)
def test_is_as_accurate_as_torch(device, rows, columns, dtype, dropout):
    kernel = partial(seeded, dropout=dropout)
    inputs = problem(rows, columns, device, dtype)
    assert_as_accurate_as_torch(kernel, partial(kernel, backend="reference"), inputs)


def test_repeats_for_a_seed_whatever_the_strides(device):
    inputs, op = problem(20, 16, device), partial(seeded, dropout=0.1)
    assert_repeats_exactly(op, inputs)
    strided = [torch.stack([x, x], -1)[..., 0] for x in inputs]
    found, expected = (outputs_and_gradients(lambda *x: op(*x).sum(), x) for x in (strided, inputs))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.too_large_to_simulate
def test_dropout_is_even_and_uncorrelated(device):
    first, second = (kept(2000, 256, device, 0.3).float() for _ in range(2))
    assert first.mean().item() == pytest.approx(0.7, abs=0.003)
    assert (first.mean(0) - 0.7).abs().max() < 0.05
    for a, b in [(first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])]:
        assert (a * b).mean().item() == pytest.approx(0.49, abs=0.004)


def test_bad_arguments_are_refused():
    x, branch, *vectors = problem(4, 8, "cpu")
    with pytest.raises(ValueError, match="branch must have shape"):
        residual_norm(x, branch[1:], *vectors)
    with pytest.raises(ValueError, match="branch_bias must have shape"):
        residual_norm(x, branch, x, *vectors[1:])
    with pytest.raises(ValueError, match="dropout"):
        residual_norm(x, branch, *vectors, dropout=1.0)
    with pytest.raises(TypeError, match='backend="reference"'):
        residual_norm(x.double(), branch, *vectors)


@pytest.mark.too_large_to_simulate
def test_registration_passes_opcheck(device):
    inputs = [x.clone().requires_grad_() for x in problem(5, 8, device)]
    seed = torch.tensor([7], device=device)
    torch.library.opcheck(torch.ops.meshseg.residual_norm, (*inputs, seed, 0.1, 1e-5))


def launch_at_the_papers_width():
    inputs = [x.clone().requires_grad_() for x in problem(2, 256, "cpu", torch.bfloat16)]
    rms_norm(residual_norm(*inputs, dropout=0.1), inputs[3]).sum().backward()


def test_both_norms_compile_without_spills_and_with_wide_loads():
    for kernel in compile_kernels(launch_at_the_papers_width):
        assert kernel.spilled_bytes == 0, kernel
        assert "ld.global.b16" not in kernel.ptx, kernel
        if kernel.name == "forward_kernel":
            assert kernel.shared_bytes == 0, kernel  # no tile changes its layout
