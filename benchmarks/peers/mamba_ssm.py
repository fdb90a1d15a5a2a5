"""mamba-ssm's CUDA scan, built offline from its source package, without the rest of the package.

docs/ops/scan.md gives the commands.
"""

import importlib
import re
import subprocess
import sys
from itertools import product
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor
from torch.utils import cpp_extension

from csrc.ninja_build import find_nvcc

NAME = "selective_scan_cuda"
# The package's own flags, beyond those that torch adds.
NVCC_FLAGS = ["-O3", "--use_fast_math", "--expt-extended-lambda"]
_LAUNCHERS = {"fwd": "SSMParamsBase", "bwd": "SSMParamsBwd"}


def write_sources(source_dir: Path, build_dir: Path) -> list[Path]:
    """The files to compile: kernels for bfloat16 with a real A, and errors for the other types."""
    kernels = source_dir / "csrc" / "selective_scan"
    if not (kernels / "selective_scan.cpp").is_file():
        raise FileNotFoundError(f"{source_dir} is not an unpacked mamba-ssm source package")
    build_dir.mkdir(parents=True, exist_ok=True)
    headers = ["c10/util/BFloat16.h", "c10/util/Half.h", "c10/util/complex.h", "cuda_runtime.h"]
    stubs = [f"#include <{name}>" for name in [*headers, "stdexcept", kernels / "selective_scan.h"]]
    timed, *others = product(
        ("c10::BFloat16", "c10::Half", "float"), ("float", "c10::complex<float>")
    )
    files = {}
    for name, parameters in _LAUNCHERS.items():
        function, signature = f"selective_scan_{name}_cuda", f"({parameters}&, cudaStream_t)"
        files[f"{name}.cu"] = [
            f'#include "{kernels}/selective_scan_{name}_kernel.cuh"',
            f"template void {function}<{', '.join(timed)}>{signature};",
        ]
        refusal = 'throw std::runtime_error("built for bfloat16 and a real A only");'
        stubs.append(f"template <class, class> void {function}{signature} {{ {refusal} }}")
        stubs += [f"template void {function}<{', '.join(pair)} >{signature};" for pair in others]
    files["other_types.cpp"] = stubs
    for name, lines in files.items():
        (build_dir / name).write_text("\n".join(lines) + "\n")
    return [kernels / "selective_scan.cpp", *(build_dir / name for name in files)]


def _toolkit() -> str:
    """Where nvcc says that it is installed. Torch guesses wrongly if nvcc is a link or a script."""
    nvcc = find_nvcc()
    if nvcc is None:
        raise FileNotFoundError("building mamba-ssm needs nvcc on PATH or CUDA_HOME set")
    plan = subprocess.check_output(
        [nvcc, "--dryrun", "-c", "x.cu"], stderr=subprocess.STDOUT, text=True
    )
    return re.findall(r"^#\$ TOP=(.*)", plan, re.MULTILINE)[0]


def build(source_dir: Path | str, build_dir: Path | str) -> None:
    """Build the extension for the GPU at hand. `load` finds it once `build_dir` is on the path."""
    source_dir, build_dir = Path(source_dir).resolve(), Path(build_dir).resolve()
    cpp_extension.CUDA_HOME = _toolkit()
    cpp_extension.load(
        NAME,
        [str(path) for path in write_sources(source_dir, build_dir)],
        extra_cflags=["-O3"],
        extra_cuda_cflags=NVCC_FLAGS,
        build_directory=str(build_dir),
    )


def load() -> ModuleType | None:
    """The extension, from `build` or from an installed mamba-ssm; None if there is neither."""
    try:
        return importlib.import_module(NAME)
    except ModuleNotFoundError:
        return None


class GroupedScan(torch.autograd.Function):
    """The extension's two calls. `scans.loop_scan` defines the result."""

    @staticmethod
    def forward(ctx, extension, u, delta, A, B, C, delta_bias) -> Tensor:
        softplus = delta_bias is not None
        out, checkpoints = extension.fwd(u, delta, A, B, C, None, None, delta_bias, softplus)
        ctx.extension = extension
        ctx.save_for_backward(u, delta, A, B, C, delta_bias, checkpoints)
        return out

    @staticmethod
    def backward(ctx, grad):
        *inputs, delta_bias, checkpoints = ctx.saved_tensors
        grad = grad if grad.stride(-1) == 1 else grad.contiguous()
        softplus = delta_bias is not None
        *gradients, _, grad_bias = ctx.extension.bwd(
            *inputs, None, None, delta_bias, grad, checkpoints, None, None, softplus, False
        )
        return None, *gradients, grad_bias if softplus else None


if __name__ == "__main__":
    build(*sys.argv[1:])
