"""What torch's dispatcher would do for an op, a direct call must do too."""

import pytest
import torch

from meshseg_kernels import copy_segments, rms_norm


def test_a_vectorised_jacobian_is_the_references():
    x, weight = torch.randn(3, 4), torch.randn(4)
    found, expected = (
        torch.autograd.functional.jacobian(
            lambda x, backend=backend: rms_norm(x, weight, backend=backend), x, vectorize=True
        )
        for backend in (None, "reference")
    )
    torch.testing.assert_close(found, expected)


def test_autograd_notices_a_write_to_a_tensor_that_it_saved():
    target, start = torch.zeros(3, 2), torch.tensor([0])
    loss = (torch.ones(3, 2, requires_grad=True) * target).sum()
    copy_segments(target, start, torch.ones(3, 2), start, start + 2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
