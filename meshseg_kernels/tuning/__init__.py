"""Launch settings, as data: `portable.json` has every entry, and `sm_<number>.json` overrides some.

The GPU check's sweep times the alternatives and writes these tables. See docs/gpu-kernels.md.
"""

import contextlib
import functools
import json
from collections.abc import Iterator
from pathlib import Path

import torch

from meshseg_kernels import dispatch

FOLDER = Path(__file__).parent
Setting = dict[str, int]

_on_trial: dict[str, Setting] = {}


def _read(path: Path) -> dict[str, Setting]:
    return {name: entry["setting"] for name, entry in json.loads(path.read_text()).items()}


@functools.cache
def table(architecture: int) -> dict[str, Setting]:
    """Every entry, for a compute capability such as 90."""
    own = FOLDER / f"sm_{architecture}.json"
    return _read(FOLDER / "portable.json") | (_read(own) if own.exists() else {})


def setting(name: str, device: torch.device) -> Setting:
    return _on_trial.get(name) or table(dispatch.gpu_architecture(device))[name]


@contextlib.contextmanager
def trying(name: str, candidate: Setting) -> Iterator[None]:
    """Replace one entry for a while, on all threads, since autograd has its own."""
    _on_trial[name] = candidate
    try:
        yield
    finally:
        del _on_trial[name]
