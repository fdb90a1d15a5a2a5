"""Flash attention over a work list: forward, and a backward pass without atomics.

A program owns BLOCK rows of one head and walks the other side of their cluster STEP rows at a
time. The loop over the full steps has no masks, and loads through the tensor memory accelerator
where descriptors are given. The partial step comes after it and reuses its shared memory: before
it, that step's tiles would stay allocated to the loop's end.
Tensors are [T, H, D] with a row stride and a head stride.

`lse` [2, H, T] holds two terms that add up to each query's log-sum-exp, in base 2. Float32 keeps
them apart, as rounding the sum would double its gradients' error; half precision uses the first.
"""

import triton
import triton.language as tl

from meshseg_kernels.cluster_attention import work_list

TILE_ROWS = tl.constexpr(work_list.TILE_ROWS)
LOG2_E = tl.constexpr(1.4426950408889634)
_SIZES = ["rows", "kv_rows", "heads"]


@triton.jit
def _assignment(tiles_ptr, heads, rows, other_rows, BLOCK: tl.constexpr):
    """This program's head, first row and row count, and the start and length of the other side."""
    PARTS: tl.constexpr = TILE_ROWS // BLOCK
    program = tl.program_id(0)
    entry_ptr = tiles_ptr + (program // PARTS // heads).to(tl.int64) * 4
    skipped = program % PARTS * BLOCK
    first = tl.minimum(tl.maximum(tl.load(entry_ptr), 0), rows) + skipped
    count = tl.minimum(tl.load(entry_ptr + 1) - skipped, rows - first)
    start = tl.minimum(tl.maximum(tl.load(entry_ptr + 2), 0), other_rows)
    length = tl.maximum(tl.minimum(tl.load(entry_ptr + 3), other_rows - start), 0)
    return program // PARTS % heads, first, count, start, length


@triton.jit
def _block(ptr, row_stride, head_stride, head, first, count, ROWS: tl.constexpr, D: tl.constexpr):
    """Pointers to [ROWS, D] from row `first`, widened to a power of two, and their mask."""
    WIDTH: tl.constexpr = max(16, triton.next_power_of_2(D))
    row, column = tl.arange(0, ROWS)[:, None], tl.arange(0, WIDTH)[None, :]
    ptr += tl.cast(first, tl.int64) * row_stride + head.to(tl.int64) * head_stride
    mask = row < count
    if WIDTH != D:
        mask &= column < D
    return ptr + (row * row_stride + column), mask


@triton.jit
def _load(ptr, row_stride, head_stride, head, first, count, ROWS: tl.constexpr, D: tl.constexpr):
    ptrs, mask = _block(ptr, row_stride, head_stride, head, first, count, ROWS, D)
    return tl.load(ptrs, mask, other=0.0)


@triton.jit
def _load_full(
    desc, ptr, row_stride, head_stride, head, first, ROWS: tl.constexpr, D: tl.constexpr
):
    if desc is None:
        block = _load(ptr, row_stride, head_stride, head, first, ROWS, ROWS, D)
    else:
        block = desc.load([first, head * head_stride])
    return block


@triton.jit
def _store(ptr, row_stride, head, first, count, block, D: tl.constexpr):
    ptrs, mask = _block(ptr, row_stride, D, head, first, count, block.shape[0], D)
    tl.store(ptrs, block.to(ptr.dtype.element_ty), mask)


@triton.jit
def _full_steps(length, STEP: tl.constexpr):
    """The rows that the loop covers; 1 to STEP are left, unless there are none at all."""
    return tl.maximum(length - 1, 0) // STEP * STEP


@triton.jit
def _softmax_step(top, total, q, k, is_key, SCALE: tl.constexpr, PRECISION: tl.constexpr):
    """The running maximum and sum, these keys' weights, and the factor on what came before."""
    scores = tl.dot(q, k.T, input_precision=PRECISION)
    if is_key is not None:
        scores = tl.where(is_key[None, :], scores, float("-inf"))
    new_top = tl.maximum(top, tl.max(scores, 1) * SCALE)
    weights = tl.exp2(scores * SCALE - new_top[:, None])
    decay = tl.exp2(top - new_top)
    return new_top, total * decay + tl.sum(weights, 1), weights, decay[:, None]


@triton.jit(do_not_specialize=_SIZES)
def forward_kernel(
    q_ptr, q_row, q_head, k_ptr, k_row, k_head, v_ptr, v_row, v_head, k_desc, v_desc,
    out_ptr, lse_ptr, tiles_ptr, rows, kv_rows, heads,
    D: tl.constexpr, BLOCK: tl.constexpr, STEP: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    head, first, count, start, length = _assignment(tiles_ptr, heads, rows, kv_rows, BLOCK)
    if count <= 0:
        return
    SCALE: tl.constexpr = D**-0.5 * LOG2_E
    full = _full_steps(length, STEP)
    q = _load(q_ptr, q_row, q_head, head, first, tl.where(length > 0, count, 0), BLOCK, D)

    top, total = tl.full((BLOCK,), float("-inf"), tl.float32), tl.zeros((BLOCK,), tl.float32)
    out = tl.zeros(q.shape, tl.float32)
    for row in range(start, start + full, STEP):
        k = _load_full(k_desc, k_ptr, k_row, k_head, head, row, STEP, D)
        top, total, weights, decay = _softmax_step(top, total, q, k, None, SCALE, PRECISION)
        v = _load_full(v_desc, v_ptr, v_row, v_head, head, row, STEP, D)
        out = tl.dot(weights.to(v.dtype), v, out * decay, input_precision=PRECISION)

    k = _load(k_ptr, k_row, k_head, head, start + full, length - full, STEP, D)
    v = _load(v_ptr, v_row, v_head, head, start + full, length - full, STEP, D)
    # A cluster with no keys attends to one key of zeros.
    is_key = tl.arange(0, STEP) < tl.maximum(length - full, 1)
    top, total, weights, decay = _softmax_step(top, total, q, k, is_key, SCALE, PRECISION)
    out = tl.dot(weights.to(v.dtype), v, out * decay, input_precision=PRECISION)

    _store(out_ptr, heads * D, head, first, count, out * (1.0 / total)[:, None], D)
    own = tl.arange(0, BLOCK)
    rest = tl.log2(total)
    if q.dtype != tl.float32:
        top, rest = top + rest, tl.zeros_like(rest)
    lse_ptr += head.to(tl.int64) * rows + first
    tl.store(lse_ptr + own, top, own < count)
    tl.store(lse_ptr + tl.cast(heads, tl.int64) * rows + own, rest, own < count)


@triton.jit
def _load_lse(lse_ptr, plane, index, count, dtype: tl.constexpr):
    """Both terms. Queries past `count` get an infinite one, and so no weight."""
    mask = tl.arange(0, index.shape[0]) < count
    top = tl.load(lse_ptr + index, mask, other=float("inf"))
    rest = tl.zeros_like(top)
    if dtype == tl.float32:
        rest = tl.load(lse_ptr + plane + index, mask, other=0.0)
    return top, rest


@triton.jit
def _query_step(
    dq, q, k, v, grad, lse, delta, is_key, SCALE: tl.constexpr, PRECISION: tl.constexpr
):
    top, rest = lse
    scores = tl.dot(q, k.T, input_precision=PRECISION)
    weights = tl.exp2(scores * SCALE - top[:, None] - rest[:, None])
    if is_key is not None:
        weights = tl.where(is_key[None, :], weights, 0.0)
    d_scores = weights * (tl.dot(grad, v.T, input_precision=PRECISION) - delta[:, None])
    return tl.dot(d_scores.to(k.dtype), k, dq, input_precision=PRECISION)


@triton.jit(do_not_specialize=_SIZES)
def query_gradient_kernel(
    q_ptr, q_row, q_head, k_ptr, k_row, k_head, v_ptr, v_row, v_head, k_desc, v_desc,
    grad_ptr, grad_row, grad_head, out_ptr, lse_ptr, delta_ptr, dq_ptr, dq_row,
    tiles_ptr, rows, kv_rows, heads,
    D: tl.constexpr, BLOCK: tl.constexpr, STEP: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Writes dq, and delta = grad · out for `key_gradient_kernel`."""
    head, first, count, start, length = _assignment(tiles_ptr, heads, rows, kv_rows, BLOCK)
    if count <= 0:
        return
    SCALE: tl.constexpr = D**-0.5 * LOG2_E
    full = _full_steps(length, STEP)
    read = tl.where(length > 0, count, 0)
    own = tl.arange(0, BLOCK)
    sums = head.to(tl.int64) * rows + first + own
    q = _load(q_ptr, q_row, q_head, head, first, read, BLOCK, D)
    grad = _load(grad_ptr, grad_row, grad_head, head, first, read, BLOCK, D)
    out = _load(out_ptr, heads * D, D, head, first, read, BLOCK, D)
    lse = _load_lse(lse_ptr, tl.cast(heads, tl.int64) * rows, sums, read, q.dtype)
    delta = tl.sum(grad.to(tl.float32) * out.to(tl.float32), 1)
    tl.store(delta_ptr + sums, delta, own < count)

    dq = tl.zeros(q.shape, tl.float32)
    for row in range(start, start + full, STEP):
        k = _load_full(k_desc, k_ptr, k_row, k_head, head, row, STEP, D)
        v = _load_full(v_desc, v_ptr, v_row, v_head, head, row, STEP, D)
        dq = _query_step(dq, q, k, v, grad, lse, delta, None, SCALE, PRECISION)

    k = _load(k_ptr, k_row, k_head, head, start + full, length - full, STEP, D)
    v = _load(v_ptr, v_row, v_head, head, start + full, length - full, STEP, D)
    is_key = tl.arange(0, STEP) < length - full
    dq = _query_step(dq, q, k, v, grad, lse, delta, is_key, SCALE, PRECISION)
    _store(dq_ptr, dq_row, head, first, count, dq * D**-0.5, D)


@triton.jit
def _key_step(dk, dv, q, k, v, grad, lse, delta, SCALE: tl.constexpr, PRECISION: tl.constexpr):
    top, rest = lse
    # [keys, queries], so that both products take their left side from registers as it is.
    scores = tl.dot(k, q.T, input_precision=PRECISION)
    weights = tl.exp2(scores * SCALE - top[None, :] - rest[None, :])
    dv = tl.dot(weights.to(grad.dtype), grad, dv, input_precision=PRECISION)
    d_scores = weights * (tl.dot(v, grad.T, input_precision=PRECISION) - delta[None, :])
    return tl.dot(d_scores.to(q.dtype), q, dk, input_precision=PRECISION), dv


@triton.jit(do_not_specialize=_SIZES)
def key_gradient_kernel(
    q_ptr, q_row, q_head, k_ptr, k_row, k_head, v_ptr, v_row, v_head, q_desc, grad_desc,
    grad_ptr, grad_row, grad_head, lse_ptr, delta_ptr, dk_ptr, dv_ptr, dkv_row,
    tiles_ptr, rows, kv_rows, heads,
    D: tl.constexpr, BLOCK: tl.constexpr, STEP: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Writes dk and dv."""
    head, first, count, start, length = _assignment(tiles_ptr, heads, kv_rows, rows, BLOCK)
    if count <= 0:
        return
    SCALE: tl.constexpr = D**-0.5 * LOG2_E
    full = _full_steps(length, STEP)
    read = tl.where(length > 0, count, 0)
    step, plane = tl.arange(0, STEP), tl.cast(heads, tl.int64) * rows
    lse_ptr += head.to(tl.int64) * rows
    delta_ptr += head.to(tl.int64) * rows
    k = _load(k_ptr, k_row, k_head, head, first, read, BLOCK, D)
    v = _load(v_ptr, v_row, v_head, head, first, read, BLOCK, D)

    dk, dv = tl.zeros(k.shape, tl.float32), tl.zeros(k.shape, tl.float32)
    for row in range(start, start + full, STEP):
        q = _load_full(q_desc, q_ptr, q_row, q_head, head, row, STEP, D)
        grad = _load_full(grad_desc, grad_ptr, grad_row, grad_head, head, row, STEP, D)
        lse = _load_lse(lse_ptr, plane, row + step, STEP, q.dtype)
        delta = tl.load(delta_ptr + row + step)
        dk, dv = _key_step(dk, dv, q, k, v, grad, lse, delta, SCALE, PRECISION)

    q = _load(q_ptr, q_row, q_head, head, start + full, length - full, STEP, D)
    grad = _load(grad_ptr, grad_row, grad_head, head, start + full, length - full, STEP, D)
    lse = _load_lse(lse_ptr, plane, start + full + step, length - full, q.dtype)
    delta = tl.load(delta_ptr + start + full + step, step < length - full, other=0.0)
    dk, dv = _key_step(dk, dv, q, k, v, grad, lse, delta, SCALE, PRECISION)
    _store(dk_ptr, dkv_row, head, first, count, dk * D**-0.5, D)
    _store(dv_ptr, dkv_row, head, first, count, dv, D)
