"""Timing one benchmark at one size beside its peers, with as few calls as the figures need."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from benchmarks import limits, measuring
from benchmarks.measuring import Job, Work
from benchmarks.peers.compiling import compiled_graphs
from benchmarks.results_file import Report
from benchmarks.targets import Target

_BUDGET, _TARGET_BUDGET = 0.15, 0.5  # seconds of calls for each contender
_SLOW = 1.0  # seconds; on a CPU, a first call is then as good as a later one
_SLOW_ROUNDS = 3  # for a slow call that has a target to meet


@dataclass(frozen=True)
class Prepared:
    """A peer whose inputs are made only if it is going to run."""

    build: Callable[[], Job]


Peer = Job | Prepared | str  # a string says why it cannot run here


@dataclass(frozen=True)
class Race:
    benchmark: Any  # pytest-benchmark's fixture
    device: torch.device
    faces: int
    history: list[Report]  # this benchmark's other sizes
    targets: list[Target]  # those that read this benchmark at this size
    idle_bytes: int  # in use before the inputs were made

    def run(
        self, ours: Job, peers: dict[str, Peer], check: Callable | None, work: Work | None
    ) -> Report:
        floor = work.floor_seconds(self.device) if work else 0
        expected, report = self._time_ours(measuring.synchronized(ours, self.device), floor)
        if floor:
            report |= {"floor_seconds": floor, "share_of_floor": floor / report["seconds"]}
        forecasts = {name: limits.forecast(self.history, self.faces, floor, name) for name in peers}
        report["peers"] = {}
        for name, peer in peers.items():
            if isinstance(peer, str):
                entry: Report = {"not_run": peer}
            elif objection := self._objection(name, forecasts):
                entry = {"left_out": objection}
            else:
                entry = self._time_peer(peer, forecasts[name], lambda x: check(expected, x))
            if "seconds" in entry:
                entry["ratio"] = entry["seconds"] / report["seconds"]
            report["peers"][name] = entry
        return report

    @property
    def _has_goal(self) -> bool:
        return self.device.type == "cuda" or any(target.cpu for target in self.targets)

    @property
    def _budget(self) -> float:
        return _TARGET_BUDGET if self._has_goal else _BUDGET

    def _is_slow(self, seconds: float) -> bool:
        return self.device.type == "cpu" and seconds >= _SLOW

    def _objection(self, name: str, forecasts: dict[str, limits.Forecast | None]) -> str | None:
        if (own := forecasts[name]) is None:
            return None
        fastest = min(forecast.seconds for forecast in forecasts.values() if forecast)
        limit = min(limits.PEER_SECONDS, max(limits.CHEAP_SECONDS, limits.OUTCLASSED * fastest))
        wanted = any(target.peer is not None and target.peer in name for target in self.targets)
        return own.objection(math.inf if wanted else limit, measuring.total_bytes(self.device))

    def _probe(self, job: Job) -> tuple[object, Report]:
        """One call's result, time and memory."""
        results, report = [], {}

        def call() -> None:
            report["seconds"] = measuring.elapsed(lambda: results.append(job()))

        inputs = max(0, measuring.held_bytes(self.device) - self.idle_bytes)
        peak = measuring.peak_bytes(call, self.device)
        return results.pop(), report | {"peak_bytes": peak, "total_bytes": inputs + peak}

    def _time_ours(self, ours: Job, floor: float) -> tuple[object, Report]:
        forecast = limits.forecast(self.history, self.faces, floor)
        known_slow = forecast and self._is_slow(forecast.seconds) and not self._has_goal
        if known_slow or self._is_slow(measuring.elapsed(ours)):
            rounds = _SLOW_ROUNDS if self._has_goal else 1
            result, report = self._probe(lambda: self.benchmark.pedantic(ours, rounds=rounds))
        else:
            result, report = self._probe(ours)
            rounds = measuring.rounds_within(self._budget, report["seconds"])
            self.benchmark.pedantic(lambda: ours() is None, rounds=rounds)  # holds no result
        return result, report | {"seconds": self.benchmark.stats["median"]}

    def _time_peer(
        self, peer: Job | Prepared, forecast: limits.Forecast | None, check: Callable
    ) -> Report:
        try:
            job = peer.build() if isinstance(peer, Prepared) else peer
            job = measuring.synchronized(job, self.device)
            graphs = compiled_graphs()
            result, report = self._probe(job)
            check(result)
            del result
            # A first call may be slow only because it imports or compiles something.
            seconds = report["seconds"]
            settled = seconds >= limits.PEER_SECONDS or (forecast and forecast.seconds >= _SLOW)
            if settled and self._is_slow(seconds) and compiled_graphs() == graphs:
                return report
            report = self._probe(job)[1]
            if not self._is_slow(report["seconds"]):
                report["seconds"] = measuring.median_seconds(job, self._budget)
        except torch.OutOfMemoryError:
            return {"left_out": limits.TOO_LARGE}
        except RuntimeError as error:  # such as a missing kernel; a wrong result fails the test
            return {"not_run": f"{type(error).__name__}: {error}".splitlines()[0]}
        return report
