"""Trains and scores the `small` presets and a random forest. The same command resumes."""

import argparse
import json
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any, get_args

import torch

import meshseg
from benchmarks.accuracy.runs import Data, Run, perform, plan
from benchmarks.accuracy.table import Outcome, markdown
from benchmarks.measuring import processor_name
from meshseg.atomic import atomic_write
from meshseg.console import note
from meshseg.settings import ModelName, require_positive

_RESULTS = Path(__file__).parents[1] / "results"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    add, models = parser.add_argument, get_args(ModelName)
    add("data", type=Path, help="a folder with train/, validate/ and, to score it too, test/")
    add("--out", type=Path, required=True, metavar="DIR", help="folder for the runs")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--minutes", type=float, default=5.0, help="of each training; default 5")
    length.add_argument("--steps", type=int, help="of each training, so that it repeats exactly")
    add("--seeds", type=int, nargs="+", default=[0, 1, 2], help="default 0 1 2")
    add("--models", nargs="*", choices=models, default=list(models), help="none: the forest alone")
    add("--ablations", action="store_true", help="add one seed of geometry only and texture only")
    add("--folds", type=int, metavar="K", help="cross-validate train/ and validate/, without test/")
    add("--jobs", type=int, default=1, metavar="N", help="runs at once, sharing the threads")
    add("--results", type=Path, metavar="FILE", help="default results/accuracy-DATA.json")
    return parser


def _machine(jobs: int) -> dict[str, Any]:
    return {
        "cpu": processor_name(),
        "cores": os.cpu_count(),
        "jobs": jobs,
        "meshseg": meshseg.__version__,
        "torch": str(torch.__version__),
    }


def _write_json(path: Path, value: object) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(value, indent=1).encode() + b"\n")


def _finished(out: Path, data: Data) -> list[Outcome]:
    """The outcomes on this data in `out`, from this command and from earlier ones."""
    outcomes = (json.loads(path.read_bytes()) for path in sorted(out.glob("*/outcome.json")))
    return [outcome for outcome in outcomes if outcome["data_digest"] == data.digest]


def _in_own_process(run: Run, data: Data, out: Path, threads: int) -> Outcome:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(perform, run, data, out, threads).result()


def _benchmark(options: argparse.Namespace) -> int:
    length = {"minutes": options.minutes} if options.steps is None else {"steps": options.steps}
    require_positive(jobs=options.jobs, **length)
    data = Data.read(options.data, with_test=options.folds is None)
    out, name = options.out, options.data.resolve().name
    if options.folds is not None:
        out, name = out / f"{options.folds}-folds", f"{name}-{options.folds}-folds"
        data = data.folded(options.folds, out)
    results = options.results or _RESULTS / f"accuracy-{name}.json"
    runs = plan(options.models, options.seeds, options.ablations, data.textured, **length)
    done = {outcome["digest"] for outcome in _finished(out, data)}
    waiting = [run for run in runs if run.digest(data) not in done]
    threads = max(1, torch.get_num_threads() // options.jobs)
    os.environ["OMP_NUM_THREADS"] = str(threads)  # for the libraries that each run loads
    note(f"{len(waiting)} of {len(runs)} runs to do. Threads for each: {threads}.")

    def report() -> list[Outcome]:
        if outcomes := _finished(out, data):
            _write_json(results, {"data": name, "runs": outcomes})
        return outcomes

    failures, pool = 0, ThreadPoolExecutor(options.jobs)
    try:
        futures = {pool.submit(_in_own_process, run, data, out, threads): run for run in waiting}
        for future in as_completed(futures):
            run = futures[future]
            if error := future.exception():
                note(f"{run.name} failed: {type(error).__name__}: {error}")
                failures += 1
                continue
            origin = {"digest": run.digest(data), "data_digest": data.digest}
            outcome = future.result() | origin | {"machine": _machine(options.jobs)}
            _write_json(out / run.name / "outcome.json", outcome)
            report()
    finally:
        pool.shutdown(cancel_futures=True)
    if outcomes := report():
        print(markdown(outcomes))
        note(f"The results are in {results}")
    return int(failures > 0)


def main(argv: list[str] | None = None) -> int:
    try:
        return _benchmark(_parser().parse_args(argv))
    except meshseg.MeshsegError as error:
        note(str(error))
        return 1


if __name__ == "__main__":
    sys.exit(main())
