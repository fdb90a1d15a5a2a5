"""Compiles Triton kernels for GPUs that are not here, through their real launchers.

    def launch_everything():  # at the top level of a test file
        my_op(torch.zeros(...)).sum().backward()  # CPU tensors; results are meaningless

    for kernel in compile_kernels(launch_everything):
        assert kernel.spilled_bytes == 0, kernel

The function runs once for each architecture, which `dispatch.gpu_architecture` then returns. Each
launch is specialised as it would be on the GPU, compiled, and not run. All of this happens in a
process of its own, because the interpreter cannot be turned off once kernels are defined.
"""

import inspect
import json
import os
import re
import runpy
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path

from meshseg_kernels import dispatch, native, tuning

# For one block.
SHARED_MEMORY_BYTES = {
    80: 166_912,
    86: 101_376,
    89: 101_376,
    90: 232_448,
    100: 232_448,
    120: 101_376,
}
_TUNED = {int(path.stem.removeprefix("sm_")) for path in tuning.FOLDER.glob("sm_*.json")}
ARCHITECTURES = tuple(sorted({80, 89, 90, 100} | _TUNED))
TENSOR_MEMORY_COLUMNS = 512
ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Kernel:
    name: str
    architecture: int
    dtype: str  # of the first argument, as in "torch.bfloat16"
    options: dict  # the launch's keyword arguments that are numbers or strings
    shared_bytes: int
    tensor_memory_columns: int
    registers: int
    spilled_bytes: int
    ptx: str = field(repr=False)
    cubin: str = field(repr=False)  # in hexadecimal


def compile_kernels(launch, architectures=ARCHITECTURES):
    """Each distinct kernel that `launch()` starts. Fails if one does not fit its chip."""
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "kernels.json"
        arguments = [inspect.getfile(launch), launch.__name__, report, *map(str, architectures)]
        command = [sys.executable, "-m", "tests.support.triton_compile", *arguments]
        subprocess.run(command, cwd=ROOT, env=environment, check=True)
        kernels = [Kernel(**entry) for entry in json.loads(report.read_text())]
    assert {kernel.architecture for kernel in kernels} == set(architectures), "nothing was launched"
    for kernel in kernels:
        assert kernel.shared_bytes <= SHARED_MEMORY_BYTES[kernel.architecture], kernel
        assert kernel.tensor_memory_columns <= TENSOR_MEMORY_COLUMNS, kernel
    return kernels


class _AbsentGpu:
    """The part of a Triton driver that compiling needs."""

    architecture = 0

    def get_current_device(self):
        return self.architecture  # Triton keeps a cache for each device

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        from triton.backends.compiler import GPUTarget

        return GPUTarget("cuda", self.architecture, 32)


def _describe(compiled, architecture, first_argument, options):
    from triton import knobs

    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(compiled.asm["cubin"])
        command = [knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = dict(re.findall(r"(\w+):(\d+)", subprocess.check_output(command, text=True)))
    return Kernel(
        compiled.name,
        architecture,
        str(first_argument.dtype),
        {name: value for name, value in options.items() if isinstance(value, int | float | str)},
        compiled.metadata.shared,
        compiled.metadata.tmem_size or 0,
        int(usage["REG"]),
        int(usage["STACK"]) + int(usage["LOCAL"]),
        compiled.asm["ptx"],
        compiled.asm["cubin"].hex(),
    )


def _main(path, name, report, *architectures):
    import triton

    gpu, kernels, run = _AbsentGpu(), {}, triton.JITFunction.run

    def compile_only(function, *args, grid, warmup, **options):
        compiled = run(function, *args, grid=grid, warmup=True, **options)
        if compiled.hash not in kernels:
            kernels[compiled.hash] = _describe(compiled, gpu.architecture, args[0], options)

    triton.runtime.driver.set_active(gpu)
    triton.JITFunction.run = compile_only
    dispatch.use_gpu_kernels = lambda _: True
    dispatch.gpu_architecture = lambda _: gpu.architecture
    native.call = lambda *_: 0  # no launch runs here, so neither does the check of offsets
    launch = runpy.run_path(path)[name]
    for architecture in architectures:
        gpu.architecture = int(architecture)
        launch()
    Path(report).write_text(json.dumps([asdict(kernel) for kernel in kernels.values()]))


if __name__ == "__main__":
    _main(*sys.argv[1:])
