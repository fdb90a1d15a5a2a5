"""`feed_forward`: one C++ kernel where `linear` would use its own, and five ops elsewhere."""

from typing import Any

import torch
from torch import Tensor

from meshseg_kernels import dispatch, native
from meshseg_kernels.dispatch import Backend
from meshseg_kernels.feed_forward import reference
from meshseg_kernels.feed_forward.reference import FeedForwardWeights
from meshseg_kernels.linear.op import rows_per_sum, suits_kernel
from meshseg_kernels.operators import registered
from meshseg_kernels.validation import check_same_device, check_shape


def shapes(width: int, hidden: int) -> list[tuple[int, ...]]:
    """Of the weights, in their order."""
    vectors = [(width,)] * 3
    return [(width, width), *vectors, (hidden, width), (hidden,), (width, hidden), *vectors]


def feed_forward(
    x: Tensor,
    attended: Tensor,
    weights: FeedForwardWeights,
    *,
    dropout: float = 0.0,
    eps: float = 1e-5,
    backend: Backend = None,
) -> Tensor:
    """What a post-norm transformer block does with `x` and its attention's result, both [T, C].

    x = first_norm(x + dropout(output(attended)))
    return second_norm(x + dropout(contract(relu(expand(x)))))
    """
    check_shape("x", x, "T", "C")
    check_shape("attended", attended, *x.shape)
    check_shape("expand", weights.expand, "H", x.shape[1])
    hidden = weights.expand.shape[0]
    for name, tensor, shape in zip(
        weights._fields, weights, shapes(x.shape[1], hidden), strict=True
    ):
        check_shape(name, tensor, *shape)
    check_same_device(x=x, attended=attended, expand=weights.expand)
    if (
        dispatch.use_reference(backend, x.device)
        or dropout
        or not suits_kernel(x, weights.expand, attended, *weights)
    ):
        return reference.feed_forward(x, attended, weights, dropout, eps, backend)
    return _forward(torch.is_grad_enabled(), eps, x, attended, *weights)[0]


_INPUTS = ", ".join(f"Tensor {name}" for name in ("x", "attended", *FeedForwardWeights._fields))


def _launch(name: str, eps: float, inputs: tuple[Tensor, ...], *more: native.Argument) -> None:
    x, attended, *weights = inputs
    parameters = torch.cat([tensor.reshape(-1) for tensor in weights])
    sizes = *x.shape, FeedForwardWeights(*weights).expand.shape[0]
    native.call(
        name, x.device, x.contiguous(), attended.contiguous(), parameters, *sizes, eps, *more
    )


def _new_outputs(training: bool, eps: float, x: Tensor, *others: Tensor) -> tuple[Tensor, Tensor]:
    """The result, and for the backward pass what lies between the layers."""
    hidden = FeedForwardWeights(*others[1:]).expand.shape[0]
    saved = x.new_empty(x.shape[0] if training else 0, 3 * x.shape[1] + hidden)
    return x.new_empty(x.shape), saved


@registered("feed_forward", f"(bool training, float eps, {_INPUTS}) -> (Tensor, Tensor)")
def _forward(training: bool, eps: float, *inputs: Tensor) -> tuple[Tensor, Tensor]:
    out, saved = _new_outputs(training, eps, *inputs)
    _launch("feed_forward", eps, inputs, saved if training else None, out)
    return out, saved


_forward.register_fake(_new_outputs)


@registered(
    "feed_forward_backward",
    f"(Tensor grad, float eps, Tensor saved, {_INPUTS}) -> (Tensor, Tensor, Tensor)",
)
def _backward(grad: Tensor, eps: float, saved: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
    """The gradients of x and attended, and those of the weights end to end."""
    grad_x, grad_attended = grad.new_empty(grad.shape), grad.new_empty(grad.shape)
    run, count = rows_per_sum(grad.shape[0]), sum(tensor.numel() for tensor in inputs[2:])
    sums = grad.new_empty(-(-grad.shape[0] // run), count)
    gradients = grad.contiguous(), grad_x, grad_attended
    _launch("feed_forward_backward", eps, inputs, saved, *gradients, run, sums, count)
    return grad_x, grad_attended, sums.sum(0)


@_backward.register_fake
def _(grad: Tensor, eps: float, saved: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
    count = sum(tensor.numel() for tensor in inputs[2:])
    return grad.new_empty(grad.shape), grad.new_empty(grad.shape), grad.new_empty(count)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.training, ctx.eps, *tensors = inputs
    ctx.save_for_backward(output[1], *tensors)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if not ctx.training:
        raise RuntimeError("feed_forward ran with training=False, so it kept nothing for gradients")
    saved, x, attended, *weights = ctx.saved_tensors
    if grad is None:
        return (None,) * (4 + len(weights))
    grad_x, grad_attended, sums = _backward(grad, ctx.eps, saved, x, attended, *weights)
    parts = zip(sums.split_with_sizes([w.numel() for w in weights]), weights, strict=True)
    return None, None, grad_x, grad_attended, *(part.view(w.shape) for part, w in parts)


_forward.register_autograd(_gradients, setup_context=_save)
