"""Runs parts in processes of their own, each within its time limit, and records how they end."""

import asyncio
import contextlib
import json
import os
import shlex
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from meshseg.atomic import atomic_write

ROOT = Path(__file__).resolve().parents[2]
GRACE_SECONDS = 4.0  # between the interrupt, on which pytest writes its report, and the kill
RESERVED_SECONDS = 20.0  # for each stage still to come
_LOG_LINES = 120


@dataclass(frozen=True)
class Part:
    name: str
    commands: list[list[str | Path]]  # each runs if the one before it passed
    seconds: float
    environment: dict[str, str] = field(default_factory=dict)
    benchmark_json: Path | None = None
    not_run: str | None = None  # the reason
    sweep_json: Path | None = None


Stage = list[Part]  # parts that run side by side


def _signal_group(process: asyncio.subprocess.Process, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, number)


async def _execute(part: Part, seconds: float, log: Path) -> str:
    *before, last = (shlex.join(map(str, command)) for command in part.commands)
    with log.open("wb") as output:
        process = await asyncio.create_subprocess_shell(
            " && ".join([*before, f"exec {last}"]),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=ROOT,
            env=os.environ | part.environment,
            start_new_session=True,
        )
    try:
        code = await asyncio.wait_for(process.wait(), seconds)
        return "failed" if code else "passed"
    except TimeoutError:
        _signal_group(process, signal.SIGINT)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), GRACE_SECONDS)
        return "timed out"
    finally:
        _signal_group(process, signal.SIGKILL)
        await process.wait()


def _benchmark_reports(path: Path) -> dict[str, Any]:
    try:
        benchmarks = json.loads(path.read_text())["benchmarks"]
    except (FileNotFoundError, json.JSONDecodeError):  # pytest did not get as far as writing it
        return {}
    return {benchmark["name"]: benchmark["extra_info"] for benchmark in benchmarks}


async def _outcome(part: Part, seconds: float, logs: Path) -> dict[str, Any]:
    if part.not_run or seconds <= 0:
        return {"status": "not run", "reason": part.not_run or "no time was left"}
    log, start = logs / f"{part.name.replace('/', '-')}.log", time.monotonic()
    outcome: dict[str, Any] = {"status": await _execute(part, seconds, log)}
    outcome |= {"seconds": round(time.monotonic() - start, 1), "limit": round(seconds, 1)}
    lines = log.read_text(errors="replace").replace(f"{ROOT}/", "").splitlines()
    outcome["log_tail"] = [line[:300] for line in lines[-_LOG_LINES:]]
    if part.benchmark_json:
        outcome["benchmarks"] = _benchmark_reports(part.benchmark_json)
    if part.sweep_json and part.sweep_json.exists():
        outcome["sweep"] = json.loads(part.sweep_json.read_text())
    return outcome


def allowance(stages: int, seconds: float) -> float:
    """What the first of so many `stages` may take of `seconds`, and leave time for each other."""
    reserved = min(RESERVED_SECONDS + GRACE_SECONDS, seconds / stages)
    return seconds - (stages - 1) * reserved - GRACE_SECONDS


def run(
    stages: list[Stage], seconds: float, environment: dict[str, Any], results: Path, logs: Path
) -> dict[str, dict[str, Any]]:
    """Run `stages` in turn within `seconds`. `results` is rewritten as each part ends."""
    deadline = time.monotonic() + seconds
    outcomes = {part.name: {"status": "unfinished"} for stage in stages for part in stage}

    def save() -> None:
        with atomic_write(results) as file:
            file.write(
                json.dumps({"environment": environment, "parts": outcomes}, indent=1).encode()
            )

    async def run_part(part: Part, allowed: float) -> None:
        outcome = outcomes[part.name] = await _outcome(part, min(part.seconds, allowed), logs)
        save()
        detail = outcome.get("reason") or f"{outcome['seconds']} s"
        print(f"{outcome['status']:9}  {part.name} ({detail})", flush=True)

    async def run_stages() -> None:
        for index, stage in enumerate(stages):
            allowed = allowance(len(stages) - index, deadline - time.monotonic())
            await asyncio.gather(*(run_part(part, allowed) for part in stage))

    save()
    asyncio.run(run_stages())
    return outcomes
