"""The scan's kernels as torch ops, with their shapes and their gradients."""

from typing import Any

from torch import Tensor

from meshseg_kernels import validation
from meshseg_kernels.operators import registered
from meshseg_kernels.scan import native

_INPUTS = (
    "Tensor u, Tensor delta, Tensor A, Tensor B, Tensor C, Tensor? D, Tensor? weights, "
    "Tensor? delta_bias, Tensor? gate, Tensor strides, Tensor? offsets, bool delta_softplus"
)


@registered(
    "hybrid_scan",
    schema=f"(bool training, {_INPUTS}) -> (Tensor, Tensor, Tensor)",
)
def scan(training: bool, *inputs: Any) -> tuple[Tensor, Tensor, Tensor]:
    x = native.Inputs(*inputs)
    validation.require(x.strides.all(), "strides must not be 0")
    if x.offsets is not None:
        x = x._replace(offsets=validation.checked_offsets("offsets", x.offsets, len(x.u)))
    return native.forward(x, training)


@scan.register_fake
def _(training: bool, *inputs: Any) -> tuple[Tensor, Tensor, Tensor]:
    return native.new_outputs(native.Plan(native.Inputs(*inputs)), training)


@registered(
    "hybrid_scan_backward",
    schema=f"(Tensor grad_y, Tensor carries, {_INPUTS}) -> ({', '.join(['Tensor'] * 5)})",
)
def scan_backward(grad_y: Tensor, carries: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    x = native.Inputs(*inputs)
    if x.offsets is not None:
        x = x._replace(offsets=x.offsets.long())
    return native.backward(x, grad_y, carries)


@scan_backward.register_fake
def _(grad_y: Tensor, carries: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    x = native.Inputs(*inputs)
    branches, channels, states = x.A.shape
    return *native.new_gradients(x), x.A.new_empty(branches, states + native.SUMS, channels)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.training, *tensors, ctx.delta_softplus = inputs
    ctx.save_for_backward(*output[1:], *tensors)
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad_y: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    if not ctx.training:
        raise RuntimeError("the scan ran with training=False, so it kept nothing for its gradient")
    gate_slope, carries, *tensors = ctx.saved_tensors
    x = native.Inputs._make([*tensors, ctx.delta_softplus])
    if grad_y is None:
        return (None,) * (1 + len(x))
    grad_u, grad_delta, grad_B, grad_C, sums = scan_backward(grad_y, carries, *x)
    bias_sum, skip_sum, weight_sum = sums[:, -native.SUMS :].unbind(1)
    return (
        None,
        grad_u,
        grad_delta,
        sums[:, : -native.SUMS].transpose(1, 2),
        grad_B,
        grad_C,
        None if x.D is None else skip_sum[0],
        None if x.weights is None else weight_sum.sum(1),
        None if x.delta_bias is None else bias_sum,
        None if x.gate is None else grad_y * gate_slope,
        *(None, None, None),
    )


scan.register_autograd(_backward, setup_context=_save)
