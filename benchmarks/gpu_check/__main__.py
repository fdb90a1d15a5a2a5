"""Builds, tests and times meshseg on this machine's GPU, offline. See docs/gpu-check.md."""

import argparse
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from benchmarks.gpu_check import parts, running
from benchmarks.gpu_check.adopting import adopt
from benchmarks.gpu_check.preparing import prepare

_PACKAGES = ("torch", "triton", "numpy", "lightning", "scikit-learn")
_REHEARSAL_SLACK = 5  # a few cores need longer for the same parts


def _output(*command: str) -> str | None:
    try:
        result = subprocess.run(
            command, capture_output=True, text=True, cwd=running.ROOT, timeout=5
        )
    except (FileNotFoundError, subprocess.TimeoutExpired):
        return None
    return result.stdout.strip() if result.returncode == 0 else None


def _gpus(fields: str) -> list[str]:
    return (
        _output("nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader") or ""
    ).splitlines()


def _environment(rehearse: bool) -> dict[str, object]:
    return {
        "rehearsal": rehearse,
        "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "commit": _output("git", "describe", "--always", "--dirty"),
        "gpus": [] if rehearse else _gpus("name,memory.total,driver_version"),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        "nvcc": _output("nvcc", "--version"),
        **{name: d.version for name in _PACKAGES for d in metadata.distributions(name=name)},
    }


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument(
        "parts",
        nargs="*",
        metavar="PART",
        help="prepare (online), adopt FILE, or any of build, self-test, tests, sanitizer, "
        "training, benchmarks, mamba-ssm and sweep; default: all parts but the last two",
    )
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, with tiny shapes")
    parser.add_argument("--out", type=Path, help="the results file's folder")
    return parser


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if options.parts == ["prepare"]:
        prepare()
        return 0
    if options.parts[:1] == ["adopt"]:
        if len(options.parts) != 2:
            parser.error("adopt takes one results file")
        try:
            print(f"Wrote {adopt(Path(options.parts[1]))}")
        except (OSError, ValueError) as error:
            parser.error(str(error))
        return 0
    if options.rehearse:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif capabilities := sorted(set(_gpus("compute_cap")), key=float):
        os.environ["CUDAARCHS"] = ";".join(capabilities).replace(".", "")
    else:
        parser.error("nvidia-smi finds no GPU; --rehearse runs on the CPU")
    os.environ["PYTHONPATH"] = parts.search_path()

    name = time.strftime(f"{'rehearsal' if options.rehearse else 'gpu-check'}-%Y%m%d-%H%M%S")
    parts.WORK.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=parts.WORK))
    try:
        stages = parts.plan(options.parts, scratch, options.rehearse)
    except ValueError as error:
        parser.error(str(error))
    folder = options.out or (scratch if options.rehearse else running.ROOT / "benchmarks/results")
    results = folder / f"{name}.json"
    print(f"Results: {results}\nLogs: {scratch}", flush=True)
    # An interrupt ends the running parts too.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    slack = _REHEARSAL_SLACK if options.rehearse else 1
    stages = [[replace(part, seconds=slack * part.seconds) for part in stage] for stage in stages]
    seconds = slack * parts.TOTAL_SECONDS
    outcomes = running.run(stages, seconds, _environment(options.rehearse), results, scratch)
    return int(any(outcome["status"] in ("failed", "timed out") for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
