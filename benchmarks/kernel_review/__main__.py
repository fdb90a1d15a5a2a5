"""Prints the table of docs/gpu-kernels.md: the GPU kernels as compiled for sm_90. Needs nvcc."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks.kernel_review import machine_code
from benchmarks.kernel_review.machine_code import Function
from csrc import ninja_build
from meshseg_kernels import (
    cluster_self_attention,
    residual_norm,
    rms_norm,
    texture_attention,
    tuning,
)
from tests.support.triton_compile import compile_kernels

ARCHITECTURE = 90


class Unit(NamedTuple):
    """A kernel's work, as an opcode that each piece of it needs once."""

    name: str
    opcode: str
    floor: float | None = None  # the arithmetic instructions that the method needs for a piece
    beside: str = ""  # another opcode, where it takes one to tell the main loop from the others


def _per_exponential(name: str, floor: float, beside: str = "") -> Unit:
    return Unit(name, "MUFU.EX2", floor, beside)


_STORE = Unit("16 B stored", "STG.E.128")
_PRODUCT = Unit("product", "FFMA", 1)
_ROW_LIST = 4 * tuning.table(ARCHITECTURE)["scan/half"]["longest_chunk"]

# By source file: a label, a pattern of the symbol, a block's warps and dynamic bytes, the unit.
CUDA_KERNELS = {
    "scan/scan.cu": [
        (
            "scan: `summarise`",
            "summarise.*BFloat16ELb0",
            1,
            _ROW_LIST,
            _per_exponential("update", 4),
        ),
        (
            "scan: `scan_chunks`",
            "scan_chunks.*BFloat16",
            1,
            _ROW_LIST,
            _per_exponential("update", 5),
        ),
        (
            "scan: `reverse_chunks`",
            "reverse.*BFloat16",
            1,
            _ROW_LIST,
            _per_exponential("update", 12, beside="SHFL"),
        ),
        ("scan: `carry`", "5carry", 32, 0, None),
    ],
    "depthwise_conv/depthwise_conv.cu": [
        ("convolution", "conv_kernel.*BFloat16ELi4", 8, 0, _PRODUCT),
        ("convolution: weight gradient", "sums_kernel.*BFloat16ELi8", 8, 0, _PRODUCT),
    ],
    "rows/rows.cu": [
        ("rows: sum", "sum_rows.*BFloat16ELi8", 8, 0, Unit("16 B read", "LDG.E.128")),
        ("rows: spread", "spread_rows.*BFloat16ELi8", 8, 0, None),
    ],
    "face_texels/face_texels.cu": [
        ("texels: count", "count_kernel", 4, 0, None),
        ("texels: sample", "sample_kernel", 4, 0, None),
    ],
    "clustering/kmeans.cu": [
        ("k-means: measure", "measure_kernelILi4E", 4, 0, None),
        ("k-means: label", "label_kernel", 4, 0, None),
    ],
    "ordering/z_order.cu": [
        ("Z-order: bounds", "reach_kernelId", 8, 0, None),
        ("Z-order: keys", "quantise_kernelImd", 8, 0, None),
    ],
    "windows/windows.cu": [
        ("windows: halve", "Halving", 8, 0, None),
        ("windows: grow", "Growth", 8, 0, None),
    ],
    "grids/grids.cu": [("grids: pool", "PoolSpansIdLb0", 8, 0, None)],
    "segments/segments.cu": [
        ("segments: copy", "CopySegments", 8, 0, None),
        ("segments: moments", "MomentsILi3", 8, 0, None),
    ],
    "edges/edges.cu": [("edges", "Across", 8, 0, None)],
}

# In the order in which `launch_triton_kernels` starts them.
TRITON_KERNELS = [
    ("attention", _per_exponential("score", 4.5)),
    ("attention: dq", _per_exponential("score", 4.5)),
    ("attention: dk, dv", _per_exponential("score", 5)),
    ("`residual_norm`", _STORE),
    ("`residual_norm`: backward", _STORE),
    ("`rms_norm`", _STORE),
    ("`rms_norm`: backward", _STORE),
    ("texture", _per_exponential("exponential", 8)),
    ("texture: backward", _per_exponential("exponential", 16)),
]


def launch_triton_kernels() -> None:
    """At the sizes of the papers' networks, with dropout."""

    def leaf(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
        return torch.zeros(shape, dtype=dtype, requires_grad=True)

    offsets, rows, vector = torch.tensor([0, 4]), leaf(4, 256), torch.zeros(256)
    texels, directions = torch.zeros(4, 3, dtype=torch.uint8), leaf(2, 3, dtype=torch.float32)
    for op in (
        lambda: cluster_self_attention(leaf(4, 3, 2, 128), offsets),
        lambda: residual_norm(rows, rows, vector, vector, vector, dropout=0.1),
        lambda: rms_norm(rows, vector),
        lambda: texture_attention(texels, offsets, directions, torch.zeros(3)),
    ):
        op().sum().backward()


def _row(label: str, code: Function, warps: int, shared: int, unit: Unit | None) -> list[object]:
    loads = code.widest_access("LDG")
    if any(x.opcode.startswith("UTMALDG") for x in code.code):
        loads = "TMA"
    return [
        label,
        code.registers,
        code.local_bytes,
        round(code.shared_bytes(shared) / 1024),
        code.resident_warps(warps, shared),
        f"{loads} / {code.widest_access('STG', 'RED', 'ATOMG')}",
        f"{code.instructions_per(unit.opcode, unit.beside):.1f} per {unit.name}" if unit else "",
        unit.floor if unit and unit.floor else "",
    ]


def _cuda_rows(nvcc: str, cubin: Path) -> Iterator[list[object]]:
    flags = [*ninja_build.LANGUAGE, "--expt-relaxed-constexpr", f"-arch=sm_{ARCHITECTURE}"]
    for source, kernels in CUDA_KERNELS.items():
        subprocess.run([nvcc, *flags, "-cubin", ninja_build.CSRC / source, "-o", cubin], check=True)
        functions = machine_code.read(cubin)
        for label, pattern, *launch in kernels:
            (function,) = (f for f in functions if re.search(pattern, f.symbol))
            yield _row(label, function, *launch)


def _triton_rows(cubin: Path) -> Iterator[list[object]]:
    kernels = compile_kernels(launch_triton_kernels, [ARCHITECTURE])
    for (label, unit), kernel in zip(TRITON_KERNELS, kernels, strict=True):
        cubin.write_bytes(bytes.fromhex(kernel.cubin))
        (function,) = machine_code.read(cubin)
        yield _row(label, function, kernel.options["num_warps"], kernel.shared_bytes, unit)


def main() -> None:
    nvcc = ninja_build.find_nvcc() or sys.exit("nvcc is not installed")
    header = ["Kernel", "Registers", "Local B", "Shared KB", "Warps", "Load / store B"]
    header += ["Instructions", "Floor"]
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder) / "kernels.cubin"
        rows = [*_triton_rows(cubin), *_cuda_rows(nvcc, cubin)]
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")


if __name__ == "__main__":
    main()
