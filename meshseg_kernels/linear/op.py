"""`linear`: C++ for narrow float32 layers on an x86 CPU, and torch's matrix product elsewhere."""

from typing import Any

import torch
from torch import Tensor

from meshseg_kernels import dispatch, native
from meshseg_kernels.dispatch import Backend
from meshseg_kernels.linear import epilogue, reference
from meshseg_kernels.linear.reference import ACTIVATIONS, Activation
from meshseg_kernels.operators import registered
from meshseg_kernels.validation import check_same_device, check_shape

MAX_WEIGHTS = 2**15  # these stay in a core's own cache
MIN_ROWS = 256  # below this, the call costs more than it saves
_ROWS_PER_SUM, _MOST_SUMS = 240, 128
_RELU, _GELU = ACTIVATIONS.index("relu"), ACTIVATIONS.index("gelu")
_HAS_WIDE_VECTORS = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    activation: Activation = None,
    residual: Tensor | None = None,
    backend: Backend = None,
) -> Tensor:
    """`x @ weight.T + bias`, then either an activation or the addition of `residual`.

    Args:
        x: [T, inputs].
        weight: [outputs, inputs].
        bias: [outputs].
        activation: "relu" or "gelu".
        residual: [T, outputs].
    """
    check_shape("x", x, "T", "inputs")
    check_shape("weight", weight, "outputs", x.shape[1])
    if bias is not None:
        check_shape("bias", bias, weight.shape[0])
    if residual is not None:
        check_shape("residual", residual, x.shape[0], weight.shape[0])
    check_same_device(x=x, weight=weight, bias=bias, residual=residual)
    if activation not in ACTIVATIONS:
        raise ValueError(f"activation must be one of {ACTIVATIONS}, not {activation!r}")
    if activation is not None and residual is not None:
        raise ValueError("give an activation or a residual, not both")
    plain = dispatch.use_reference(backend, x.device)
    if (
        not plain
        and activation == "relu"
        and bias is not None
        and dispatch.use_gpu_kernels(x.device)
    ):
        return epilogue.linear_relu(*map(dispatch.autocast, (x, weight, bias)))
    if plain or not suits_kernel(x, weight, bias, residual) or _is_short(x):
        return reference.linear(x, weight, bias, activation, residual)
    code = ACTIVATIONS.index(activation)
    return _forward(x, weight, bias, residual, code, code == _GELU and torch.is_grad_enabled())[0]


def suits_kernel(x: Tensor, weight: Tensor, *others: Tensor | None) -> bool:
    return (
        _HAS_WIDE_VECTORS
        and not dispatch.use_gpu_kernels(x.device)
        and not torch.is_autocast_enabled("cpu")
        and 0 < weight.numel() <= MAX_WEIGHTS
        and {t.dtype for t in (x, weight, *others) if t is not None} == {torch.float32}
    )


def _is_short(x: Tensor) -> bool:
    return not torch.compiler.is_compiling() and x.shape[0] < MIN_ROWS


def rows_per_sum(rows: int) -> int:
    """The runs over which the weights' gradients are summed first."""
    return _ROWS_PER_SUM * (1 + rows // (_ROWS_PER_SUM * _MOST_SUMS))


def _launch(name: str, x: Tensor, weight: Tensor, *more: native.Argument) -> None:
    sizes = *x.shape, weight.shape[0]
    native.call(name, x.device, x.contiguous(), weight.contiguous(), *sizes, *more)


def _dense(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()


def _new_outputs(x: Tensor, weight: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    """The result, and GELU's slope if it is to be kept."""
    shape = x.shape[0], weight.shape[0]
    return x.new_empty(shape), x.new_empty(shape if rest[-1] else 0)


@registered("linear")
def _forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: int,
    keep_slope: bool,
) -> tuple[Tensor, Tensor]:
    out, slope = _new_outputs(x, weight, keep_slope)
    kept = slope if keep_slope else None
    _launch("linear_forward", x, weight, activation, _dense(bias), _dense(residual), out, kept)
    return out, slope


_forward.register_fake(_new_outputs)


@registered("linear_backward")
def _backward(
    grad: Tensor, x: Tensor, weight: Tensor, saved: Tensor | None, activation: int, for_x: bool
) -> tuple[Tensor, Tensor]:
    """The gradient of x, and those of the weight and the bias end to end."""
    grad_x = x.new_empty(x.shape if for_x else 0)
    run = rows_per_sum(x.shape[0])
    sums = x.new_empty(-(-x.shape[0] // run), weight.numel() + weight.shape[0])
    wanted = grad_x if for_x else None
    _launch(
        "linear_backward", x, weight, activation, _dense(saved), _dense(grad), wanted, run, sums
    )
    return grad_x, sums.sum(0)


@_backward.register_fake
def _(grad: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape if rest[-1] else 0), x.new_empty(weight.numel() + weight.shape[0])


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, weight, _, _, ctx.activation, _ = inputs
    ctx.save_for_backward(x, weight, {_RELU: output[0], _GELU: output[1]}.get(ctx.activation))
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if grad is None:
        return (None,) * 6
    x, weight, saved = ctx.saved_tensors
    wanted = ctx.needs_input_grad
    grad_x, sums = _backward(grad, x, weight, saved, ctx.activation, wanted[0])
    grad_weight, grad_bias = sums.split_with_sizes([weight.numel(), weight.shape[0]])
    gradients = grad_x, grad_weight.view(weight.shape), grad_bias, grad
    return *(g if want else None for g, want in zip(gradients, wanted, strict=False)), None, None


_forward.register_autograd(_gradients, setup_context=_save)
