"""A forward pass, both passes or a training step as a call to time, and checks of the results."""

import functools

import pytest
import torch

PASSES = [pytest.param(False, id="forward"), pytest.param(True, id="forward-backward")]
MODES = [pytest.param(False, id="forward"), pytest.param(True, id="step")]


def timed_pass(function, leaves, backward):
    """A call that returns `function()`, having taken the gradients of `leaves` if `backward`."""
    cotangent = functools.cache(lambda shape, dtype: leaves[0].new_ones(shape, dtype=dtype))

    def run():
        with torch.set_grad_enabled(backward):
            output = function()
        if backward:
            grad = cotangent(output.shape, output.dtype)
            torch.autograd.grad(output, leaves, grad, allow_unused=True)
        return output.detach()

    return run


def agree(ours, theirs):
    """Outputs agree to a share of the largest value that fits their type."""
    assert ours.shape == theirs.shape
    every = 1 + ours.numel() // 4_000_000  # comparing every row would take longer than the race
    ours, theirs = ours[::every], theirs[::every]
    tolerance = max(1e-3, 8 * torch.finfo(ours.dtype).eps) * theirs.abs().max().item()
    torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance, check_dtype=False)


def training_step(network, forward, loss):
    """A step of AdamW on `loss(forward())` that returns the gradients by name.

    The rate is zero, so that the weights stay comparable.
    """
    optimizer = torch.optim.AdamW(network.parameters(), lr=0.0, fused=True)

    def step():
        optimizer.zero_grad()
        loss(forward()).backward()
        optimizer.step()
        return {name: x.grad for name, x in network.named_parameters() if x.grad is not None}

    return step


def gradients_agree(ours, theirs, share):
    """All gradients together are within a `share` of their norm."""
    error = sum((x - theirs[name]).square().sum() for name, x in ours.items())
    assert error**0.5 <= share * sum(x.square().sum() for x in ours.values()) ** 0.5
