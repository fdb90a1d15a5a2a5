"""`rms_norm` on a GPU. The backward pass leaves each run's share of dweight in `sums` [runs, C]."""

import triton
import triton.language as tl
from torch import Tensor

from meshseg_kernels import triton_rows
from meshseg_kernels.triton_rows import load_vector


def forward(x: Tensor, weight: Tensor, eps: float, out: Tensor) -> None:
    rows, columns = x.shape
    triton_rows.launch(forward_kernel, "rms_norm/forward", rows, columns, None, x, weight, out, eps)


def backward(
    x: Tensor, weight: Tensor, eps: float, grad: Tensor, dx: Tensor, run: int, sums: Tensor
) -> None:
    (rows, columns), arguments = x.shape, (x, weight, grad, dx, sums, eps)
    triton_rows.launch(backward_kernel, "rms_norm/backward", rows, columns, run, *arguments)


@triton.jit
def _normalise(pointers, mask, eps, C: tl.constexpr):
    """The normalised rows (zero outside `mask`), and 1 / their root mean square."""
    x = tl.load(pointers, mask, other=0.0).to(tl.float32)
    inverse = tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / C + eps)
    return tl.where(mask, x * inverse, 0.0), inverse


@triton.jit(do_not_specialize=["rows"])
def forward_kernel(
    x_ptr, weight_ptr, out_ptr, eps, rows, C: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr
):
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, WIDTH)[None, :]
    element, mask = row * C + column, (row < rows) & (column < C)
    normalised, _ = _normalise(x_ptr + element, mask, eps, C)
    tl.store(out_ptr + element, normalised * load_vector(weight_ptr, C, ROWS, WIDTH), mask)


@triton.jit(do_not_specialize=["rows"])
def backward_kernel(
    x_ptr, weight_ptr, grad_ptr, dx_ptr, sums_ptr, eps, rows,
    C: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, RUN: tl.constexpr,
    STAGES: tl.constexpr,
):  # fmt: skip
    program = tl.program_id(0).to(tl.int64)
    column = tl.arange(0, WIDTH)[None, :]
    weight = load_vector(weight_ptr, C, ROWS, WIDTH)
    d_weight = tl.zeros((ROWS, WIDTH), tl.float32)
    size = tl.minimum(rows - program * RUN, RUN).to(tl.int32)
    for done in tl.range(0, size, ROWS, num_stages=STAGES):
        row = program * RUN + done + tl.arange(0, ROWS)[:, None]
        element, mask = row * C + column, (row < rows) & (column < C)
        grad = tl.load(grad_ptr + element, mask, other=0.0).to(tl.float32)
        normalised, inverse = _normalise(x_ptr + element, mask, eps, C)
        scaled = grad * weight
        along = tl.sum(scaled * normalised, 1, keep_dims=True) / C
        tl.store(dx_ptr + element, (scaled - normalised * along) * inverse, mask)
        d_weight += grad * normalised
    tl.store(sums_ptr + program * C + column, tl.sum(d_weight, 0, keep_dims=True), column < C)
