"""What the check runs, and for how long."""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.gpu_check.preparing import FOLDER
from benchmarks.gpu_check.running import ROOT, Part, Stage

TOTAL_SECONDS = 530  # with start-up, under 9 minutes
WORK = ROOT / "build" / "gpu-check"
SITE = WORK / "site"

_PYTHON = [sys.executable, "-u"]
_PYTEST = [*_PYTHON, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
_MESHSEG = [*_PYTHON, "-m", "meshseg"]
_SET_UP_SECONDS, _CHECK_SECONDS, _BENCHMARK_SECONDS, _MAMBA_SSM_SECONDS = 150, 240, 75, 420
_NOT_PREPARED = "`prepare` has not fetched it"
_NO_GPU = "a rehearsal has no GPU"
_SWEEP_SECONDS, _SWEEP_SPARE_SECONDS = 420, 40  # the spare is for starting and for finishing
_ON_REQUEST = ("mamba-ssm", "sweep")


def search_path(*more: Path) -> str:
    return os.pathsep.join(map(str, [ROOT, ROOT / "models", SITE, *more]))


def _set_up(rehearse: bool) -> Stage:
    wheels = sorted(FOLDER.glob("*.whl"))
    install = [*_PYTHON, "-m", "pip", "install", "--no-index", "--no-deps", "--upgrade"]
    reason = "a rehearsal uses what is installed" if rehearse else None if wheels else _NOT_PREPARED
    return [
        Part("wheels", [[*install, "--target", SITE, *wheels]], _SET_UP_SECONDS, not_run=reason),
        Part("build", [[*_PYTHON, "setup.py", "build_ext", "--inplace"]], _SET_UP_SECONDS),
    ]


def _sanitizer(tool: str, *options: str) -> Part:
    sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *options]
    return Part(
        f"sanitizer/{tool}",
        [[*sanitizer, "--report-api-errors", "no", *_PYTHON, "-m", "benchmarks.gpu_check.kernels"]],
        _CHECK_SECONDS,
        # Inside one of torch's cached blocks, an access past a tensor's end would go unseen.
        {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
        not_run=None if shutil.which(sanitizer[0]) else "compute-sanitizer is not on PATH",
    )


def _training(model: str, scratch: Path, steps: int) -> Part:
    demo = [*_MESHSEG, "demo", "--model", model, "--steps", str(steps), "--out", scratch / model]
    return Part(f"training/{model}", [demo], _CHECK_SECONDS)


def _checks(scratch: Path, rehearse: bool) -> Stage:
    workers = max(1, min(12, (os.cpu_count() or 1) - 4))
    tests = ["-m", "gpu", f"-n{workers}", "--dist=worksteal", "--continue-on-collection-errors"]
    gpu_only = [
        Part("tests", [[*_PYTEST, *tests]], _CHECK_SECONDS),
        _sanitizer("memcheck"),
        _sanitizer("racecheck", "--kernel-name", "kns=meshseg"),
    ]
    parts = [
        Part("self-test", [[*_MESHSEG, "info", "--self-test"]], _CHECK_SECONDS),
        *(replace(part, not_run=_NO_GPU) if rehearse else part for part in gpu_only),
        *(_training(model, scratch, 2 if rehearse else 20) for model in ("transformer", "mamba")),
    ]
    return [replace(p, environment=p.environment | {"OMP_NUM_THREADS": "1"}) for p in parts]


def _benchmark(name: str, chosen: list[str | Path], scratch: Path, rehearse: bool) -> Part:
    report = scratch / f"{name.replace('/', '-')}.json"
    tile = ["--tile=tiny"] if rehearse else []
    command = [*_PYTEST, *chosen, f"--benchmark-json={report}", *tile]
    return Part(name, [command], _BENCHMARK_SECONDS, benchmark_json=report)


def _benchmarks(scratch: Path, rehearse: bool) -> list[Stage]:
    stages = []
    for package in ("kernels", "models"):
        for path in sorted((ROOT / "benchmarks" / f"meshseg_{package}").glob("test_*.py")):
            name = f"benchmarks/{package}/{path.stem.removeprefix('test_')}"
            stages.append([_benchmark(name, [path], scratch, rehearse)])
    predict = f"{ROOT}/benchmarks/meshseg/test_jobs.py::test_predict_warm"
    return [*stages, [_benchmark("benchmarks/predict", [predict], scratch, rehearse)]]


def _mamba_ssm(scratch: Path, rehearse: bool) -> Part:
    source, built = scratch / "mamba-ssm-source", scratch / "mamba-ssm-build"
    archives = sorted(FOLDER.glob("mamba_ssm-*.tar.gz"))
    races: list[str | Path] = [
        f"{ROOT}/benchmarks/meshseg_kernels/test_scan.py::test_hybrid_scan_shapes",
        f"{ROOT}/benchmarks/meshseg_models/test_mamba.py::test_mamba",
    ]
    benchmark = _benchmark("mamba-ssm", races, scratch, rehearse)
    commands = [
        ["mkdir", source],
        ["tar", "-C", source, "--strip-components=1", "-xf", *archives[-1:]],
        [*_PYTHON, "-m", "benchmarks.peers.mamba_ssm", source, built],
        *benchmark.commands,
    ]
    return replace(
        benchmark,
        commands=commands,
        seconds=_MAMBA_SSM_SECONDS,
        environment={"PYTHONPATH": search_path(built)},
        not_run=_NO_GPU if rehearse else None if archives else _NOT_PREPARED,
    )


def _sweep(scratch: Path, rehearse: bool) -> Part:
    report, seconds = scratch / "sweep.json", _SWEEP_SECONDS - _SWEEP_SPARE_SECONDS
    command = [*_PYTHON, "-m", "benchmarks.gpu_check.sweep", report, f"--seconds={seconds}"]
    command += ["--rehearse"] if rehearse else []
    return Part("sweep", [command], _SWEEP_SECONDS, {"OMP_NUM_THREADS": "1"}, sweep_json=report)


def plan(names: list[str], scratch: Path, rehearse: bool) -> list[Stage]:
    """The set-up, then the parts or groups of parts named; by default, all but two long ones."""

    def within(part: Part, name: str) -> bool:
        return f"{part.name}/".startswith(f"{name}/")

    def wanted(part: Part) -> bool:
        return any(within(part, name) for name in names) if names else part.name not in _ON_REQUEST

    set_up = _set_up(rehearse)
    rest = [_checks(scratch, rehearse), *_benchmarks(scratch, rehearse)]
    rest += [[_mamba_ssm(scratch, rehearse)], [_sweep(scratch, rehearse)]]
    known = [part for stage in (set_up, *rest) for part in stage]
    for name in names:
        if not any(within(part, name) for part in known):
            raise ValueError(f"no part is called {name!r}: {', '.join(p.name for p in known)}")
    return [set_up, *filter(None, ([part for part in stage if wanted(part)] for stage in rest))]
