"""Launches the Triton kernels, with the settings of `meshseg_kernels.tuning`."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from meshseg_kernels import dispatch, native, tuning
from meshseg_kernels.cluster_attention import triton_kernels
from meshseg_kernels.cluster_attention.work_list import TILE_ROWS


class Launch(NamedTuple):
    block: int  # rows that a program owns; divides TILE_ROWS
    step: int  # rows of the other side in each turn of its loop
    warps: int
    stages: int


def _launch(kernel: str, q: Tensor) -> Launch:
    """Entries are named for the largest head size that they serve."""
    precision, smallest = ("float32", 128) if q.dtype == torch.float32 else ("half", 64)
    size = max(smallest, 1 << (q.shape[2] - 1).bit_length())
    return Launch(**tuning.setting(f"cluster_attention/{kernel}/{precision}/{size}", q.device))


def forward(q: Tensor, k: Tensor, v: Tensor, out: Tensor, stats: Tensor, tiles: Tensor) -> None:
    launch = _launch("forward", q)
    arguments = (*_strided(q, k, v), *_descriptors(launch, k, v), out, stats)
    _run(triton_kernels.forward_kernel, launch, arguments, tiles, q, k)


def backward(
    inputs: tuple[Tensor, ...],
    gradients: tuple[Tensor, ...],
    out: Tensor,
    stats: Tensor,
    grad: Tensor,
    query_tiles: Tensor,
    key_tiles: Tensor,
) -> None:
    (q, k, v), (dq, dk, dv) = inputs, gradients
    delta = torch.empty_like(stats[0])
    for_queries, for_keys = _launch("query_gradient", q), _launch("key_gradient", q)

    arguments = (*_strided(q, k, v), *_descriptors(for_queries, k, v), *_strided(grad))
    arguments += (out, stats, delta, dq, dq.stride(0))
    _run(triton_kernels.query_gradient_kernel, for_queries, arguments, query_tiles, q, k)

    arguments = (*_strided(q, k, v), *_descriptors(for_keys, q, grad), *_strided(grad))
    arguments += (stats, delta, dk, dv, dk.stride(0))
    _run(triton_kernels.key_gradient_kernel, for_keys, arguments, key_tiles, q, k)


def _run(
    kernel: Any, launch: Launch, arguments: tuple[Any, ...], tiles: Tensor, q: Tensor, k: Tensor
) -> None:
    rows, heads, head_size = q.shape
    programs = tiles.shape[0] * heads * (TILE_ROWS // launch.block)
    use_tf32 = q.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
    with torch.cuda.device_of(q):
        kernel[(programs,)](
            *arguments,
            tiles.contiguous(),
            rows,
            k.shape[0],
            heads,
            D=head_size,
            BLOCK=launch.block,
            STEP=launch.step,
            PRECISION="tf32" if use_tf32 else "ieee",
            num_warps=launch.warps,
            num_stages=launch.stages,
            enable_fp_fusion=True,
        )


def _strided(*tensors: Tensor) -> list[Any]:
    return [value for x in tensors for value in (x, x.stride(0), x.stride(1))]


def _descriptors(launch: Launch, *tensors: Tensor) -> list[TensorDescriptor | None]:
    """Each tensor as [T, columns] for the tensor memory accelerator, if all of them suit it."""
    if not all(map(_suits_descriptor, tensors)):
        return [None] * len(tensors)
    # Triton encodes descriptors before it binds a context, and autograd's thread starts with none.
    native.call("bind_context", tensors[0].device)
    return [
        TensorDescriptor(x, [x.shape[0], _columns(x)], [x.stride(0), 1], [launch.step, x.shape[2]])
        for x in tensors
    ]


def _columns(x: Tensor) -> int:
    return (x.shape[1] - 1) * x.stride(1) + x.shape[2]


def _suits_descriptor(x: Tensor) -> bool:
    size = x.element_size()
    return (
        dispatch.gpu_architecture(x.device) == 90
        and size == 2
        and x.shape[2] in (64, 128, 256)
        and _columns(x) <= x.stride(0) < 2**31
        and x.data_ptr() % 16 == x.stride(0) * size % 16 == x.stride(1) * size % 16 == 0
    )
