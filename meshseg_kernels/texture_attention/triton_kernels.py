"""The Triton kernels. All tensors are contiguous, and all but `texels` float32.

A program is one warp, and its tiles are [step, face, lane, part, head]. A face has TEAM threads,
as lanes by parts, and a thread holds STEPS texels and a block of heads in registers. A vector of C
channels is a short tuple of tiles, and each part holds a run of them. Up to 4 channels there is
one part, so 3 are not padded to 4 and no sum inside a loop crosses threads.
"""

# mypy: disable-error-code="assignment"
# Triton grows a tuple with +=, and takes no annotation for it.

import torch
import triton
import triton.language as tl
from torch import Tensor

from meshseg_kernels import tuning

FACES = tl.constexpr(4)
TEAM = tl.constexpr(8)
LOG2E = tl.constexpr(1.4426950408889634)


@triton.jit
def _first_channels(C: tl.constexpr, PARTS: tl.constexpr):
    """Each part's first channel. Were they adjacent, Triton would give them to one thread."""
    return tl.arange(0, PARTS)[None, None, None, :, None] * ((C + PARTS - 1) // PARTS)


@triton.jit
def _flat(tile):
    """Flat accesses spread over threads in one way only; for tiles, Triton's versions differ."""
    return tl.reshape(tile, tile.shape[0] * FACES * TEAM)


@triton.jit
def _load_vector(pointer, mask, C: tl.constexpr, PARTS: tl.constexpr):
    first, vector = _first_channels(C, PARTS), ()
    for i in tl.static_range((C + PARTS - 1) // PARTS):
        vector += (tl.load(pointer + first + i, mask & (first + i < C), other=0),)
    return vector


@triton.jit
def _load_texels(pointer, valid, C: tl.constexpr, PARTS: tl.constexpr):
    scale = 1 / 255 if pointer.dtype.element_ty == tl.uint8 else 1.0
    first, x = _first_channels(C, PARTS), ()
    for i in tl.static_range((C + PARTS - 1) // PARTS):
        mask = valid & (first + i < C)
        stored = tl.load(_flat(pointer + first) + i, _flat(mask), other=0)
        x += (tl.reshape(stored.to(tl.float32) * scale, mask.shape),)
    return x


@triton.jit
def _dot(a, b):
    total = a[0] * b[0]
    for i in tl.static_range(1, len(a)):
        total += a[i] * b[i]
    return tl.sum(total, 3, keep_dims=True)


@triton.jit
def _times_plus(a, scale, b):
    """The vector a * scale + b."""
    result = ()
    for i in tl.static_range(len(a)):
        result += (a[i] * scale + b[i],)
    return result


@triton.jit
def _sum_over_steps(weights, x):
    result = ()
    for i in tl.static_range(len(x)):
        result += (tl.sum(weights * x[i], 0, keep_dims=True),)
    return result


@triton.jit
def _zeros_like(vector, LANES: tl.constexpr):
    """A vector of zeros for each face and lane."""
    result = ()
    for i in tl.static_range(len(vector)):
        result += (tl.zeros((1, FACES, LANES, 1, 1), tl.float32) + tl.zeros_like(vector[i]),)
    return result


@triton.jit
def _exp(x):
    return tl.exp2(x * LOG2E)


@triton.jit
def _face_group(offsets_ptr, group, faces, rows):
    """The faces of a group, and each one's first row and size, forced inside the texels."""
    face = tl.cast(group, tl.int64) * FACES + tl.arange(0, FACES)[None, :, None, None, None]
    begin = tl.load(offsets_ptr + face, face < faces, other=0)
    end = tl.load(offsets_ptr + face + 1, face < faces, other=0)
    begin = tl.minimum(tl.maximum(begin, 0), rows)
    return face, begin, tl.minimum(tl.maximum(end, begin), rows) - begin


@triton.jit
def _next_texels(begin, size, start, C: tl.constexpr, LANES: tl.constexpr, STEPS: tl.constexpr):
    """Where each face's STEPS * LANES texels from `start` on lie, and which of them exist."""
    lane = tl.arange(0, LANES)[None, None, :, None, None]
    slot = tl.arange(0, STEPS)[:, None, None, None, None] * LANES + lane
    remaining = tl.minimum(tl.maximum(size - start, 0), STEPS * LANES).to(tl.int32)
    return (begin + start) * C + slot * C, slot < remaining


@triton.jit(do_not_specialize=["faces", "rows"])
def forward_kernel(
    texels_ptr, offsets_ptr, directions_ptr, token_ptr, pooled_ptr, stats_ptr,
    faces: tl.int64, rows: tl.int64,
    H: tl.constexpr, C: tl.constexpr, HEADS: tl.constexpr, PARTS: tl.constexpr, STEPS: tl.constexpr,
):  # fmt: skip
    LANES: tl.constexpr = TEAM // PARTS
    blocks = (H + HEADS - 1) // HEADS  # neighbouring programs read the same texels
    face, begin, size = _face_group(offsets_ptr, tl.program_id(0) // blocks, faces, rows)
    head = tl.program_id(0) % blocks * HEADS + tl.arange(0, HEADS)[None, None, None, None, :]
    direction = _load_vector(directions_ptr + head * C, head < H, C, PARTS)
    token = _load_vector(token_ptr, True, C, PARTS)
    token_logit = _dot(direction, token)

    # Each lane keeps a running softmax of its own.
    top = tl.broadcast_to(token_logit, 1, FACES, LANES, 1, HEADS)
    weight, sums = tl.zeros_like(top), _zeros_like(direction, LANES)
    for start in range(0, tl.max(size), STEPS * LANES):
        element, valid = _next_texels(begin, size, start, C, LANES, STEPS)
        x = _load_texels(texels_ptr + element, valid, C, PARTS)
        logit = tl.where(valid, _dot(direction, x), float("-inf"))
        new_top = tl.maximum(top, tl.max(logit, 0, keep_dims=True))
        w, decay = _exp(logit - new_top), _exp(top - new_top)
        sums = _times_plus(sums, decay, _sum_over_steps(w, x))
        weight = weight * decay + tl.sum(w, 0, keep_dims=True)
        top = new_top

    face_top = tl.max(top, 2, keep_dims=True)
    decay, token_weight = _exp(top - face_top), _exp(token_logit - face_top)
    inverse = tl.div_rn(1.0, tl.sum(weight * decay, 2, keep_dims=True) + token_weight)
    pair, exists = face * H + head, (face < faces) & (head < H)
    for i in tl.static_range(len(sums)):
        total = tl.sum(sums[i] * decay, 2, keep_dims=True) + token_weight * token[i]
        channel = _first_channels(C, PARTS) + i
        tl.store(pooled_ptr + pair * C + channel, total * inverse, exists & (channel < C))
    tl.store(stats_ptr + pair * 2, face_top, exists)
    tl.store(stats_ptr + pair * 2 + 1, inverse, exists)


@triton.jit
def _softmax_gradient(x, valid, direction, y, g, top, inverse):
    """The weight w of x, its logit's gradient s = w g·(x - y), and x - y.

    Then x gets w g + s direction, and the direction gets s (x - y): the s sum to 0, so
    subtracting y changes nothing but the rounding.
    """
    w = _exp(tl.where(valid, _dot(direction, x) - top, float("-inf"))) * inverse
    centred = _times_plus(y, -1.0, x)
    return w, w * _dot(g, centred), centred


@triton.jit
def _add_to_texels(pointer, valid, w, g, s, direction, again, C: tl.constexpr, PARTS: tl.constexpr):
    """Writes the texels' gradient, or adds to it if earlier heads have written theirs."""
    first = _first_channels(C, PARTS)
    for i in tl.static_range(len(g)):
        target, mask = _flat(pointer + first) + i, _flat(valid & (first + i < C))
        share = _flat(tl.sum(w * g[i] + s * direction[i], 4, keep_dims=True))
        tl.store(target, tl.load(target, mask & again, other=0) + share, mask)


@triton.jit(do_not_specialize=["faces", "rows"])
def backward_kernel(
    texels_ptr, offsets_ptr, directions_ptr, token_ptr, pooled_ptr, stats_ptr,
    grad_ptr, grad_texels_ptr, partials_ptr,
    faces: tl.int64, rows: tl.int64,
    H: tl.constexpr, C: tl.constexpr, HEADS: tl.constexpr, PARTS: tl.constexpr, STEPS: tl.constexpr,
    GROUPS: tl.constexpr, FOR_TEXELS: tl.constexpr,
):  # fmt: skip
    """Writes the texels' gradient, and the share of GROUPS groups of faces in the other two."""
    LANES: tl.constexpr = TEAM // PARTS
    program = tl.program_id(0).to(tl.int64)
    stop_group = tl.minimum((program + 1) * GROUPS, tl.cdiv(faces, FACES))
    first_lane = tl.arange(0, LANES)[None, None, :, None, None] == 0
    token = _load_vector(token_ptr, True, C, PARTS)
    for first_head in range(0, H, HEADS):
        head = first_head + tl.arange(0, HEADS)[None, None, None, None, :]
        direction = _load_vector(directions_ptr + head * C, head < H, C, PARTS)
        grad_direction, grad_token = _zeros_like(direction, LANES), _zeros_like(direction, 1)
        for group in range(program * GROUPS, stop_group):
            face, begin, size = _face_group(offsets_ptr, group, faces, rows)
            pair, exists = face * H + head, (face < faces) & (head < H)
            y = _load_vector(pooled_ptr + pair * C, exists, C, PARTS)
            g = _load_vector(grad_ptr + pair * C, exists, C, PARTS)
            top = tl.load(stats_ptr + pair * 2, exists, other=0)
            inverse = tl.load(stats_ptr + pair * 2 + 1, exists, other=0)

            token_w, token_s, apart = _softmax_gradient(
                token, exists, direction, y, g, top, inverse
            )
            grad_token = _times_plus(g, token_w, _times_plus(direction, token_s, grad_token))
            grad_direction = _times_plus(apart, tl.where(first_lane, token_s, 0.0), grad_direction)

            for start in range(0, tl.max(size), STEPS * LANES):
                element, valid = _next_texels(begin, size, start, C, LANES, STEPS)
                x = _load_texels(texels_ptr + element, valid, C, PARTS)
                w, s, centred = _softmax_gradient(x, valid, direction, y, g, top, inverse)
                grad_direction = _times_plus(_sum_over_steps(s, centred), 1.0, grad_direction)
                if FOR_TEXELS:
                    target = grad_texels_ptr + element
                    _add_to_texels(target, valid, w, g, s, direction, first_head > 0, C, PARTS)

        for i in tl.static_range(len(direction)):
            channel = _first_channels(C, PARTS) + i
            partial = partials_ptr + (program * H + head) * 2 * C + channel
            mask = (head < H) & (channel < C)
            by_face = tl.sum(grad_direction[i], 2, keep_dims=True)
            tl.store(partial, tl.sum(by_face, 1, keep_dims=True), mask)
            tl.store(partial + C, tl.sum(grad_token[i], 1, keep_dims=True), mask)
        tl.debug_barrier()  # the next heads read the texels' gradient that these wrote


def _settings(heads: int, channels: int, steps: int) -> dict[str, int]:
    """Tuples stay short, because compile time soars with their length."""
    parts = min(triton.next_power_of_2(triton.cdiv(channels, 4)), TEAM.value)
    at_once = min(triton.next_power_of_2(heads), 4 if parts == 1 else 2)
    settings = {"H": heads, "C": channels, "HEADS": at_once, "PARTS": parts}
    settings |= {"num_warps": 1, "enable_fp_fusion": True}
    # Wide texels have no room for more steps, and ptxas would spill to stay at 128 registers.
    return settings | ({"STEPS": 4, "maxnreg": 255} if parts > 1 else {"STEPS": steps})


def forward(inputs: tuple[Tensor, ...], pooled: Tensor, stats: Tensor) -> None:
    (faces, heads, channels), rows = pooled.shape, len(inputs[0])
    steps = tuning.setting("texture_attention/forward", pooled.device)["steps"]
    settings = _settings(heads, channels, steps)
    programs = triton.cdiv(faces, FACES.value) * triton.cdiv(heads, settings["HEADS"])
    with torch.cuda.device_of(pooled):
        forward_kernel[(programs,)](*inputs, pooled, stats, faces, rows, **settings)


def backward(
    inputs: tuple[Tensor, ...], pooled: Tensor, stats: Tensor, grad: Tensor, for_texels: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the texels (no rows unless asked for), the directions and the token."""
    (faces, heads, channels), rows = pooled.shape, len(inputs[0])
    tuned = tuning.setting("texture_attention/backward", pooled.device)
    settings = _settings(heads, channels, tuned["steps"]) | {"GROUPS": tuned["groups"]}
    programs = triton.cdiv(faces, FACES.value * tuned["groups"])
    grad_texels = pooled.new_empty(rows if for_texels else 0, channels)
    partials = pooled.new_empty(programs, heads, 2, channels)
    arguments = (*inputs, pooled, stats, grad, grad_texels, partials, faces, rows)
    with torch.cuda.device_of(pooled):
        backward_kernel[(programs,)](*arguments, **settings, FOR_TEXELS=for_texels)
    return grad_texels, partials[:, :, 0].sum(0), partials[:, :, 1].sum((0, 1))
