"""`residual_norm` on a GPU. A program takes a run of rows, ROWS at a time.

The backward pass recomputes the mask and the statistics, and leaves each run's share of the three
vectors' gradients in `sums` [runs, 3, C].
"""

from typing import Any

import triton
import triton.language as tl

from meshseg_kernels import triton_rows
from meshseg_kernels.residual_norm import reference
from meshseg_kernels.triton_rows import load_vector

MASK_SHIFT = tl.constexpr(32 - reference.MASK_BITS)


def launch(name: str, *arguments: Any) -> None:
    *tensors, rows, columns, threshold, scale, eps, run = arguments
    if name == "residual_norm_forward":
        kernel, entry, run = forward_kernel, "residual_norm/forward", None
    else:
        kernel, entry = backward_kernel, "residual_norm/backward"
    triton_rows.launch(kernel, entry, rows, columns, run, *tensors, threshold, scale, eps)


@triton.jit
def _hash(x):
    x = (x ^ (x >> 16)) * 0x21F0AAAD
    x = (x ^ (x >> 15)) * 0x735A2D97
    return x ^ (x >> 15)


@triton.jit
def _normalise(
    x_ptr, branch_ptr, branch_bias, seed_ptr, row, column, mask, threshold, scale, eps,
    C: tl.constexpr,
):  # fmt: skip
    """The normalised sum (zero outside `mask`), 1 / deviation, and dropout's factors."""
    factor = tl.where(mask, scale, 0.0)
    if seed_ptr is not None:
        row_key = _hash(_hash(row.to(tl.uint32)) + tl.load(seed_ptr).to(tl.uint32))
        hashes = _hash(row_key + column.to(tl.uint32))
        factor = tl.where((hashes >> MASK_SHIFT).to(tl.int32) >= threshold, factor, 0.0)
    x = tl.load(x_ptr + row * C + column, mask, other=0.0).to(tl.float32)
    branch = tl.load(branch_ptr + row * C + column, mask, other=0.0).to(tl.float32)
    total = x + (branch + branch_bias) * factor
    centred = tl.where(mask, total - tl.sum(total, 1, keep_dims=True) / C, 0.0)
    inverse = tl.rsqrt(tl.sum(centred * centred, 1, keep_dims=True) / C + eps)
    return tl.where(mask, centred * inverse, 0.0), inverse, factor


@triton.jit(do_not_specialize=["rows", "threshold"])
def forward_kernel(
    x_ptr, branch_ptr, branch_bias_ptr, weight_ptr, bias_ptr, out_ptr, seed_ptr,
    threshold, scale, eps, rows,
    C: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, WIDTH)[None, :]
    mask = (row < rows) & (column < C)
    branch_bias = load_vector(branch_bias_ptr, C, ROWS, WIDTH)
    weight, bias = load_vector(weight_ptr, C, ROWS, WIDTH), load_vector(bias_ptr, C, ROWS, WIDTH)
    normalised, _, _ = _normalise(
        x_ptr, branch_ptr, branch_bias, seed_ptr, row, column, mask, threshold, scale, eps, C
    )
    tl.store(out_ptr + row * C + column, normalised * weight + bias, mask)


@triton.jit(do_not_specialize=["rows", "threshold"])
def backward_kernel(
    x_ptr, branch_ptr, branch_bias_ptr, weight_ptr, grad_ptr, dx_ptr, d_branch_ptr, sums_ptr,
    seed_ptr, threshold, scale, eps, rows,
    C: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, RUN: tl.constexpr,
    STAGES: tl.constexpr,
):  # fmt: skip
    program = tl.program_id(0).to(tl.int64)
    column = tl.arange(0, WIDTH)[None, :]
    branch_bias = load_vector(branch_bias_ptr, C, ROWS, WIDTH)
    weight = load_vector(weight_ptr, C, ROWS, WIDTH)
    d_branch_bias = tl.zeros((ROWS, WIDTH), tl.float32)
    d_weight, d_bias = tl.zeros_like(d_branch_bias), tl.zeros_like(d_branch_bias)
    size = tl.minimum(rows - program * RUN, RUN).to(tl.int32)
    for done in tl.range(0, size, ROWS, num_stages=STAGES):
        row = program * RUN + done + tl.arange(0, ROWS)[:, None]
        mask = (row < rows) & (column < C)
        grad = tl.load(grad_ptr + row * C + column, mask, other=0.0).to(tl.float32)
        normalised, inverse, factor = _normalise(
            x_ptr, branch_ptr, branch_bias, seed_ptr, row, column, mask, threshold, scale, eps, C
        )
        scaled = grad * weight
        mean = tl.sum(scaled, 1, keep_dims=True) / C
        along = tl.sum(scaled * normalised, 1, keep_dims=True) / C
        dx = tl.where(mask, (scaled - mean - normalised * along) * inverse, 0.0)
        tl.store(dx_ptr + row * C + column, dx, mask)
        tl.store(d_branch_ptr + row * C + column, dx * factor, mask)
        d_branch_bias += dx * factor
        d_weight += grad * normalised
        d_bias += grad
    sums_ptr += program * 3 * C + column
    tl.store(sums_ptr, tl.sum(d_branch_bias, 0, keep_dims=True), column < C)
    tl.store(sums_ptr + C, tl.sum(d_weight, 0, keep_dims=True), column < C)
    tl.store(sums_ptr + 2 * C, tl.sum(d_bias, 0, keep_dims=True), column < C)
