"""Finds the fastest launch settings on this GPU. `adopting.py` puts them into the tables.

First, worker processes compile each candidate and compare it with the op's reference on a small
tile, so that a faulting kernel takes no other entry with it. Then one process, alone on the GPU,
compares those that passed with the shipped setting on a SUM tile, and times them.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from benchmarks.gpu_check.sweep_targets import Target, all_targets
from benchmarks.workloads import TILES, Tile
from meshseg.atomic import atomic_write
from meshseg_kernels import dispatch, native, tuning
from meshseg_kernels.self_test import Example

# {"setting": ...}, which gains "seconds" or "rejected". An entry's first is the shipped one.
Trial = dict[str, Any]

CHECK_SHARE = 0.6  # of the time
MARGIN = 0.02  # a smaller gain than this is taken for noise
TOLERANCE = 0.02  # of a result's largest value: a few roundings to bfloat16
NO_TIME = "no time was left"
_CHECKED, _REHEARSED = Tile("checked", 1_500, 300, 22, 0.5), Tile("rehearsed", 70, 40, 22, 0.5)
_ROUNDS, _HEAD_START_CLOCKS = 11, 4_000_000
_LATE_SECONDS = 15  # for a compile that is under way at the deadline


def _device(rehearse: bool) -> torch.device:
    if not rehearse:
        return torch.device("cuda", 0)
    from tests.support.simulation import simulated_cuda_module

    os.environ["TRITON_INTERPRET"] = "1"
    dispatch.use_gpu_kernels, native.cuda_module = lambda _: True, simulated_cuda_module
    return torch.device("cpu")


def _example(target: Target, device: torch.device, tile: Tile) -> Example:
    torch.manual_seed(0)
    if device.type == "cuda":
        return target.example(tile, device, torch.bfloat16)
    return target.example(_REHEARSED, device, torch.float16)  # the interpreter has no bfloat16


def _results(example: Example, target: Target, backend: str | None = None) -> list[torch.Tensor]:
    if target.timed != "forward":
        return example.results(backend)
    with torch.no_grad():
        return [example.op(*example.args, **example.kwargs, backend=backend)]


def _reference(example: Example, target: Target) -> list[torch.Tensor]:
    def widen(x: torch.Tensor) -> torch.Tensor:
        return x.detach().float().requires_grad_() if x.requires_grad else x

    args, kwargs = tree_map_only(torch.Tensor, widen, (example.args, example.kwargs))
    return _results(replace(example, args=args, kwargs=kwargs), target, "reference")


def _compare(found: list[torch.Tensor], expected: list[torch.Tensor]) -> None:
    for index, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        error = ((ours - theirs).abs().max() / theirs.abs().max()).item()
        if not error <= TOLERANCE:
            raise AssertionError(f"result {index} is off by {error:.2g} of its largest value")


def _poison(like: list[torch.Tensor]) -> None:
    """A candidate that writes nothing must not find the last one's result in reused memory."""
    blocks = [torch.full_like(tensor, torch.nan) for tensor in like for _ in range(3)]
    del blocks


@contextlib.contextmanager
def _spills() -> Iterator[list[int]]:
    """Collects how many registers each Triton kernel that is launched has spilled."""
    from triton import JITFunction

    found, run = [], JITFunction.run

    def recording(*args: Any, **kwargs: Any) -> Any:
        kernel = run(*args, **kwargs)
        found.append(kernel.n_spills)
        return kernel

    with mock.patch.object(JITFunction, "run", recording):
        yield found


def _attempt(target: Target, trials: list[Trial], deadline: float, step: Callable) -> None:
    """Calls `step(trial)` under each setting that is still in, and rejects those that raise."""
    for trial in (trial for trial in trials if "rejected" not in trial):
        if time.time() >= deadline:
            trial["rejected"] = NO_TIME
            continue
        try:
            with tuning.trying(target.name, trial["setting"]):
                step(trial)
        except Exception as error:
            trial["rejected"] = " ".join(f"{type(error).__name__}: {error}".split())[:200]


def check(target: Target, trials: list[Trial], device: torch.device, deadline: float) -> None:
    """Rejects settings that fail, differ from the reference, or spill more than the shipped one."""
    example = _example(target, device, _CHECKED)
    expected = _reference(example, target)

    def step(trial: Trial) -> None:
        _poison(expected)
        with _spills() as spills:
            _compare(_results(example, target), expected)
        trial["spills"] = sum(spills)
        if trial["spills"] > trials[0].get("spills", 0):
            trial["rejected"] = "spills registers"

    _attempt(target, trials, deadline, step)


def _job(example: Example, timed: str) -> Callable[[], object]:
    def forward() -> torch.Tensor:
        with torch.set_grad_enabled(timed != "forward"):
            return example.op(*example.args, **example.kwargs)

    if timed == "forward":
        return forward
    arguments = tree_leaves((example.args, example.kwargs))
    leaves = [x for x in arguments if isinstance(x, torch.Tensor) and x.requires_grad]
    output = forward()
    grad = torch.randn_like(output)
    if timed == "both":
        return lambda: torch.autograd.grad(forward(), leaves, grad)
    return lambda: torch.autograd.grad(output, leaves, grad, retain_graph=True)


def device_seconds(job: Callable[[], object], device: torch.device) -> float | None:
    """The median on the GPU's own clock. A rehearsal runs the job, and has no time to give."""
    job()
    if device.type != "cuda":
        return None
    rounds = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(_ROUNDS)]
    for start, end in rounds:
        # The host gets ahead, or short kernels would all take as long as their launch.
        torch.cuda._sleep(_HEAD_START_CLOCKS)
        start.record()
        job()
        end.record()
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in rounds) / 1000


def measure(target: Target, trials: list[Trial], device: torch.device, deadline: float) -> None:
    """Times the settings that are still in, if at full size they agree with the shipped one."""
    example, shipped = _example(target, device, TILES["sum"]), []

    def step(trial: Trial) -> None:
        _poison(shipped)
        if trial is trials[0]:
            shipped.extend(_results(example, target))
        elif shipped:
            _compare(_results(example, target), shipped)
        else:
            raise RuntimeError("the shipped setting left nothing to compare with")
        trial["seconds"] = device_seconds(_job(example, target.timed), device)

    _attempt(target, trials, deadline, step)


def best(trials: list[Trial]) -> tuning.Setting | None:
    """The fastest setting, or the shipped one if that is about as fast. None if untimed."""
    if not trials[0].get("seconds"):
        return None
    fastest = min((trial for trial in trials if trial.get("seconds")), key=lambda t: t["seconds"])
    wins = fastest["seconds"] < (1 - MARGIN) * trials[0]["seconds"]
    return (fastest if wins else trials[0])["setting"]


def _check_in_worker(name: str, trials: list[Trial], rehearse: bool, deadline: float) -> list:
    device = _device(rehearse)
    check(all_targets(device)[name], trials, device, deadline)
    return trials


def _check_all(entries: dict[str, list[Trial]], rehearse: bool, deadline: float) -> None:
    workers = 1 if rehearse else max(1, min(len(entries), (os.cpu_count() or 1) - 1))
    context = multiprocessing.get_context("spawn")
    with context.Pool(workers, maxtasksperchild=None if rehearse else 1) as pool:
        pending = {
            name: pool.apply_async(_check_in_worker, (name, trials, rehearse, deadline))
            for name, trials in entries.items()
        }
        for name, result in pending.items():
            try:
                entries[name] = result.get(max(0, deadline + _LATE_SECONDS - time.time()))
            except Exception as error:
                for trial in entries[name]:
                    trial["rejected"] = f"its worker failed or hung: {error!r}"[:200]


def _first_trials(target: Target, device: torch.device) -> list[Trial]:
    shipped = tuning.setting(target.name, device)
    others = [candidate for candidate in target.candidates if candidate != shipped]
    tried = others if device.type == "cuda" else others[-1:]
    return [{"setting": setting} for setting in (shipped, *tried)]


def _hardware(device: torch.device) -> dict[str, Any]:
    if device.type != "cuda":
        return {"architecture": None, "timed_on": None}
    import triton

    return {
        "architecture": dispatch.gpu_architecture(device),
        "timed_on": f"{torch.cuda.get_device_name(device)}, Triton {triton.__version__}",
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("entries", nargs="*", default=[""], help="the starts of their names")
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()
    start, device = time.time(), _device(options.rehearse)
    targets = all_targets(device)
    names = [name for name in targets if name.startswith(tuple(options.entries))]
    entries = {name: _first_trials(targets[name], device) for name in names}
    _check_all(entries, options.rehearse, start + CHECK_SHARE * options.seconds)

    report = _hardware(device) | {"entries": {}}
    for name, trials in entries.items():
        measure(targets[name], trials, device, start + options.seconds)
        report["entries"][name] = {"best": best(trials), "trials": trials}
        with atomic_write(options.report) as file:
            file.write(json.dumps(report).encode())
        passed = sum("rejected" not in trial for trial in trials)
        print(f"{name}: {passed} of {len(trials)} passed;", trials[0].get("rejected", best(trials)))
    return int(any("rejected" in trials[0] for trials in entries.values()))


if __name__ == "__main__":
    sys.exit(main())
