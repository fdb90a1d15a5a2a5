"""The figures of `pytest benchmarks`, and the JSON file that `--results` keeps them in."""

import json
import platform
from pathlib import Path
from typing import Any

import torch

from benchmarks.measuring import processor_name, total_bytes
from meshseg.atomic import atomic_write

Report = dict[str, Any]


class Results:
    """`benchmarks[name][size]` is a report. Each is saved at once, so a stopped run loses none."""

    def __init__(self, path: Path | None, device: torch.device) -> None:
        self._path, self._machine = path, _machine(device)
        self.benchmarks: dict[str, dict[str, Report]] = {}
        if path is not None and path.exists():
            saved = json.loads(path.read_text())
            self.benchmarks = saved.pop("benchmarks")
            if saved != self._machine:
                raise ValueError(f"{path} was measured on {saved}, and this is {self._machine}")

    def add(self, name: str, size: str, report: Report) -> None:
        self.benchmarks.setdefault(name, {})[size] = report
        if self._path is not None:
            text = json.dumps(self._machine | {"benchmarks": self.benchmarks}, indent=1)
            with atomic_write(self._path) as file:
                file.write(f"{text}\n".encode())


def _machine(device: torch.device) -> dict[str, Any]:
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    else:
        hardware = f"{processor_name()} ({torch.backends.cpu.get_cpu_capability()})"
    versions = f"Python {platform.python_version()}, torch {torch.__version__.partition('+')[0]}"
    return {
        "hardware": hardware,
        "threads": torch.get_num_threads(),
        "gibibytes": round(total_bytes(device) / 2**30),
        "software": versions,
    }
