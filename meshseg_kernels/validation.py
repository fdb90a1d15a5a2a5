"""Argument checks that all ops share.

Shapes and types are checked in an op's public function, where `torch.compile` can trace them.
Values are checked inside the registered op: on the CPU a bad one raises, and on the GPU it trips
an asynchronous assertion, so that nothing waits on the host.
"""

from typing import Any

import torch
from torch import Tensor

from meshseg_kernels import dispatch, native
from meshseg_kernels.dispatch import Backend

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
INDICES = (torch.int32, torch.int64)


def check_shape(name: str, tensor: Tensor, *shape: int | str) -> None:
    """Raise unless `tensor` has this shape. A string, such as "N", stands for any size."""
    sizes = tensor.shape
    if len(sizes) == len(shape):
        for have, want in zip(sizes, shape, strict=True):
            if not isinstance(want, str) and have != want:
                break
        else:
            return
    wanted = ", ".join(str(size) for size in shape)
    raise ValueError(f"{name} must have shape [{wanted}], not {list(sizes)}")


def check_dtype(name: str, tensor: Tensor, *dtypes: torch.dtype) -> None:
    if tensor.dtype not in dtypes:
        raise TypeError(f"{name} must be {' or '.join(map(str, dtypes))}, not {tensor.dtype}")


def check_kernel_floats(**tensors: Tensor | None) -> None:
    """Raise unless the kernels take each tensor's type."""
    for name, tensor in tensors.items():
        if tensor is not None and tensor.dtype not in FLOATS:
            raise TypeError(
                f"{name} must be float32, float16 or bfloat16, not {tensor.dtype}; "
                'backend="reference" takes float64'
            )


def check_same_device(**tensors: Tensor | None) -> None:
    if len({tensor.device for tensor in tensors.values() if tensor is not None}) > 1:
        found = ", ".join(f"{name} on {x.device}" for name, x in tensors.items() if x is not None)
        raise ValueError(f"all tensors must be on one device, not {found}")


def check_offsets_shape(name: str, offsets: Tensor) -> None:
    check_dtype(name, offsets, *INDICES)
    if offsets.dim() != 1 or offsets.shape[0] == 0:
        raise ValueError(f"{name} must have shape [segments + 1], not {list(offsets.shape)}")


def require(condition: Tensor, message: str) -> None:
    """Fail unless the one-element `condition` is true."""
    if condition.is_cuda:
        torch._assert_async(condition, message)
    elif not condition:
        raise ValueError(message)


def checked_offsets(name: str, offsets: Tensor, rows: int, backend: Backend = None) -> Tensor:
    """`offsets` as contiguous int64, once they are known to rise from 0 to `rows`."""
    offsets = offsets.long().contiguous()
    message = f"{name} must start at 0, never fall, and end at the number of rows ({rows})"
    if dispatch.use_reference(backend, offsets.device):
        require(_rises_to(offsets, rows), message)
    elif dispatch.use_gpu_kernels(offsets.device):
        native.call("assert_offsets", offsets.device, offsets, len(offsets), rows)
    elif not _rises_to(offsets.numpy(), rows):  # NumPy's calls cost a fraction of torch's
        raise ValueError(message)
    return offsets


def _rises_to(offsets: Any, rows: int) -> Any:
    return (offsets[1:] >= offsets[:-1]).all() & (offsets[0] == 0) & (offsets[-1] == rows)


def check_range(name: str, values: Tensor, stop: int) -> None:
    """Fail unless every value is in [0, stop)."""
    if values.numel():
        lowest, highest = torch.aminmax(values)
        require((lowest >= 0) & (highest <= stop - 1), f"{name} must be from 0 to {stop - 1}")
