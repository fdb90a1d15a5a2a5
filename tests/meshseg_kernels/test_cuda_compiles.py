"""Every CUDA kernel fits every supported chip, by ptxas's own report.

nvcc's front end runs once, for the oldest chip, and ptxas then assembles its PTX for each. Dynamic
shared memory is checked at each launch by the simulator.
"""

import re
import subprocess

import pytest

from csrc import ninja_build

ARCHITECTURES = ("80", "89", "90", "100")
STATIC_SHARED_BYTES = 48 * 1024
NVCC = ninja_build.find_nvcc()

pytestmark = pytest.mark.skipif(NVCC is None, reason="nvcc is not installed")


def nvcc(*arguments):
    result = subprocess.run([NVCC, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stderr


def faults(source, folder):
    ptx, found = folder / "kernels.ptx", []
    flags = [*ninja_build.LANGUAGE, "--expt-relaxed-constexpr", f"-arch=sm_{ARCHITECTURES[0]}"]
    nvcc(*flags, "-ptx", source, "-o", ptx)
    known = subprocess.check_output([NVCC, "--list-gpu-code"], text=True).split()
    for arch in (f"sm_{arch}" for arch in ARCHITECTURES if f"sm_{arch}" in known):
        report = nvcc(f"-arch={arch}", "-cubin", "-Xptxas=-v", ptx, "-o", folder / "kernels.cubin")
        kernels = report.split("Compiling entry function")[1:]
        assert len(kernels) == ptx.read_text().count(".entry ")
        for kernel in kernels:
            name = kernel.split("'")[1]
            spilled = sum(map(int, re.findall(r"(\d+) bytes (?:spill stores|stack frame)", kernel)))
            shared = sum(map(int, re.findall(r"(\d+) bytes smem", kernel)))
            if spilled or shared > STATIC_SHARED_BYTES:
                found.append(f"{name} on {arch}: {spilled} bytes spilled, {shared} shared")
    return found


@pytest.mark.parametrize("source", ninja_build.op_sources(".cu"), ids=lambda path: path.name)
def test_kernels_do_not_spill_and_fit_in_shared_memory(source, tmp_path):
    assert faults(source, tmp_path) == []


def test_a_spill_is_noticed(tmp_path):
    source = tmp_path / "crowded.cu"
    source.write_text("""
        __global__ void __launch_bounds__(1024) crowded(volatile float* x) {
          float held[100];
          #pragma unroll
          for (int i = 0; i < 100; ++i) held[i] = x[i];
          #pragma unroll
          for (int i = 0; i < 100; ++i) x[i] = held[99 - i];
        }
    """)
    assert "crowded" in faults(source, tmp_path)[0]
