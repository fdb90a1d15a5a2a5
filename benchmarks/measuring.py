"""Time, peak memory and the limits of the hardware."""

import ctypes
import functools
import platform
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

Job = Callable[[], object]
CPU_FLOPS_PER_EXPONENTIAL = 16  # eight multiply-adds: the range reduction and a polynomial
GPU_EXPONENTIALS_PER_CLOCK = 16  # for each multiprocessor, from sm_80 to sm_100


def processor_name() -> str:
    cpu_info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", cpu_info.read_text() if cpu_info.exists() else "")
    return names[0] if names else platform.machine()


def synchronized(job: Job, device: torch.device) -> Job:
    def run() -> object:
        result = job()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return result

    return run


def elapsed(job: Job) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def rounds_within(seconds: float, one_round: float) -> int:
    return max(1, min(200, round(seconds / one_round)))


def median_seconds(job: Job, budget: float) -> float:
    first = elapsed(job)
    more = rounds_within(budget, first) - 1
    return statistics.median([first, *(elapsed(job) for _ in range(more))])


def status_bytes(status: str, field: str) -> int:
    """A field of the text of /proc/self/status or /proc/meminfo."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", status)[0])


def _resident_bytes(field: str) -> int:
    return status_bytes(Path("/proc/self/status").read_text(), field)


def total_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return status_bytes(Path("/proc/meminfo").read_text(), "MemTotal")


def held_bytes(device: torch.device) -> int:
    """Memory in use now: torch's allocations on a GPU, resident pages on a CPU."""
    if device.type == "cuda":
        return torch.cuda.memory_allocated(device)
    ctypes.CDLL(None).malloc_trim(0)
    return _resident_bytes("VmRSS")


def peak_bytes(job: Job, device: torch.device) -> int:
    """What `job` adds to `held_bytes` at its peak."""
    before = held_bytes(device)
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        job()
        return torch.cuda.max_memory_allocated(device) - before
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    job()
    return max(0, _resident_bytes("VmHWM") - before)


@dataclass(frozen=True)
class Work:
    """What no implementation can avoid."""

    bytes: float = 0  # read and written
    flops: float = 0  # at the rate of a large matrix product
    exponentials: float = 0

    def floor_seconds(self, device: torch.device) -> float:
        rate = ceilings(device)
        return max(
            self.bytes / rate.bytes, self.flops / rate.flops, self.exponentials / rate.exponentials
        )


@functools.cache
def ceilings(device: torch.device) -> Work:
    """The work that this device does in a second: bfloat16 on a GPU, float32 on a CPU."""

    def best(job: Job) -> float:
        return min(elapsed(synchronized(job, device)) for _ in range(8))

    on_gpu = device.type == "cuda"
    source = torch.ones(1 << (28 if on_gpu else 25), device=device)
    target = torch.empty_like(source)
    size = 8192 if on_gpu else 1024
    matrix = torch.randn(size, size, device=device, dtype=torch.bfloat16 if on_gpu else None)
    flops = 2 * size**3 / best(lambda: matrix @ matrix)
    exponentials = flops / CPU_FLOPS_PER_EXPONENTIAL
    if on_gpu:
        chip = torch.cuda.get_device_properties(device)
        clocks = chip.multi_processor_count * chip.clock_rate * 1e3
        exponentials = GPU_EXPONENTIALS_PER_CLOCK * clocks
    return Work(2 * source.nbytes / best(lambda: target.copy_(source)), flops, exponentials)
