"""Calls into the C++ and CUDA modules, which see only pointers, sizes and a stream."""

import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from meshseg_kernels import dispatch

Argument = Tensor | int | float | None

# In the order of Dtype in csrc/runtime/export.h.
_DTYPES = ("float32", "float64", "float16", "bfloat16", "uint8", "int32", "int64")
_CODES = {getattr(torch, name): code for code, name in enumerate(_DTYPES)}
_INSTRUCTION_SETS = {"AVX2": "v3", "AVX512": "v4"}


class MissingKernelsError(RuntimeError):
    """A native module was not built when the package was installed."""


def _load(name: str, needs: str) -> ModuleType:
    try:
        return importlib.import_module(f"meshseg_kernels.{name}")
    except ImportError as error:
        raise MissingKernelsError(
            f"meshseg's native kernels are not built ({error}). With {needs}, "
            "run `pip install --force-reinstall --no-deps .` in meshseg's source folder."
        ) from error


@functools.cache
def cpu_module() -> ModuleType:
    """The build for the instruction set that torch itself chose on this processor."""
    level = _INSTRUCTION_SETS.get(torch.backends.cpu.get_cpu_capability(), "baseline")
    return _load(f"_cpu_{level}", "a C++17 compiler installed")


@functools.cache
def cuda_module() -> ModuleType:
    return _load("_cuda", "nvcc on PATH or CUDA_HOME set")


def has_dense_rows(tensor: Tensor) -> bool:
    """Whether a kernel can take this as `Rows`: contiguous but for the first dimension's stride."""
    if tensor.is_contiguous():
        return True
    return (
        tensor.stride(1) == 1
        if tensor.dim() == 2 and tensor.shape[1] > 1
        else tensor[0].is_contiguous()
    )


def dense_rows(tensor: Tensor) -> Tensor:
    """`tensor` as `Rows`, copied only if it has to be."""
    return tensor if has_dense_rows(tensor) else tensor.contiguous()


@functools.cache
def _signature(module: ModuleType, name: str) -> tuple[Callable[..., int], list[Any]]:
    """A function, and for each parameter int, float, a pointer's dtype, or Tensor for `Rows`."""
    function, kinds = module.functions[name]
    others = {"integer": int, "real": float, "rows": Tensor}
    return function, [others.get(kind) or getattr(torch, kind) for kind in kinds]


def _bind(
    module: ModuleType, name: str, device: torch.device, arguments: tuple[Any, ...]
) -> tuple[Callable[..., int], list[object]]:
    """One flat loop, because small kernels take no longer than this does."""
    function, kinds = _signature(module, name)
    values: list[object] = []
    for value, kind in zip(arguments, kinds, strict=True):
        if kind is int or kind is float:
            values.append(value if type(value) is kind else _number(value, kind))
        elif value is None:
            values.append((0, 0, 0))
        elif (
            getattr(value, "dtype", None) is kind
            and value.device == device
            and value.is_contiguous()
        ):
            values.append((value.data_ptr(), 0, 0))
        else:
            values.append(_rows(value, kind, device))
    return function, values


def _number(value: Any, kind: type) -> object:
    if isinstance(value, Tensor):
        raise TypeError(f"expected {kind.__name__}, got a tensor")
    return kind(value)


def _rows(value: Argument, kind: object, device: torch.device) -> tuple[int, int, int]:
    """Lowers `Rows`, or says why a tensor does not fit its parameter."""
    if not isinstance(value, Tensor):
        raise TypeError(f"expected a tensor, got {value!r}")
    if value.device != device:
        raise ValueError(f"expected all tensors on {device}, got one on {value.device}")
    code = _CODES.get(value.dtype)
    if code is None or (kind is not Tensor and kind is not value.dtype):
        raise TypeError(f"expected {'rows' if kind is Tensor else kind}, got {value.dtype}")
    if kind is not Tensor or not has_dense_rows(value):
        raise ValueError(f"a tensor of strides {value.stride()} is not dense enough for a kernel")
    return value.data_ptr(), value.stride(0) if value.dim() else 0, code


def call(name: str, device: torch.device, *arguments: Argument) -> int:
    """Run the function `name` of `device`'s module, and return its integer result, if it has one.

    Each tensor's device, type and strides are checked against the C++ signature. Shapes are the
    caller's to check.
    """
    module = cuda_module() if dispatch.use_gpu_kernels(device) else cpu_module()
    function, values = _bind(module, name, device, arguments)
    if device.type != "cuda":
        return function(torch.get_num_threads(), 0, 0, values)
    with torch.cuda.device(device):
        return function(1, device.index, torch.cuda.current_stream(device).cuda_stream, values)


def call_on_host(name: str, *arguments: Argument) -> int:
    """`call`, for a function that only the CPU module has."""
    function, values = _bind(cpu_module(), name, torch.device("cpu"), arguments)
    return function(torch.get_num_threads(), 0, 0, values)
