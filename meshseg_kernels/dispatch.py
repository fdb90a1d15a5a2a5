"""Which implementation of an op runs."""

from typing import Literal

import torch

Backend = Literal["reference"] | None


def has_kernels(device: torch.device) -> bool:
    """Whether this kind of device has kernels; on the others every op runs its reference."""
    return device.type in ("cpu", "cuda") and not (device.type == "cuda" and torch.version.hip)


def use_reference(backend: Backend, device: torch.device) -> bool:
    if backend not in (None, "reference"):
        raise ValueError(f"backend must be None or 'reference', not {backend!r}")
    return backend == "reference" or not has_kernels(device)


def use_gpu_kernels(device: torch.device) -> bool:
    """Call this as `dispatch.use_gpu_kernels`: tests replace it to run GPU kernels on the CPU."""
    return device.type == "cuda"


def gpu_architecture(device: torch.device) -> int:
    """The compute capability that picks launch settings, as in 90. An interpreted run takes 90."""
    major, minor = torch.cuda.get_device_capability(device) if device.type == "cuda" else (9, 0)
    return 10 * major + minor


def autocast(x: torch.Tensor) -> torch.Tensor:
    """`x` as autocast would give it to a matrix product."""
    kind = x.device.type
    if x.is_floating_point() and x.dtype != torch.float64 and torch.is_autocast_enabled(kind):
        return x.to(torch.get_autocast_dtype(kind))
    return x
