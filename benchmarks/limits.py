"""What is too slow or too large to measure, judged by the sizes below it.

A forecast only decides what runs. It is never reported as a figure.
"""

from collections.abc import Iterable
from typing import NamedTuple

from benchmarks.results_file import Report

CALL_SECONDS, COMMAND_SECONDS, PEER_SECONDS = 25, 60, 5
MEMORY_SHARE = 0.5
OUTCLASSED, CHEAP_SECONDS = 3, 0.5  # a peer so many times the fastest's time runs only if cheap
TOO_SLOW, TOO_LARGE = "too slow", "too large"


class Forecast(NamedTuple):
    seconds: float
    bytes: float  # with the inputs

    def objection(self, seconds: float, total_bytes: int) -> str | None:
        if self.bytes > MEMORY_SHARE * total_bytes:
            return TOO_LARGE
        return TOO_SLOW if self.seconds > seconds else None


def forecast(
    reports: Iterable[Report], faces: int, floor_seconds: float = 0, peer: str | None = None
) -> Forecast | None:
    """For our code or a `peer`, from the `reports` of fewer `faces`; None if there are none.

    Time follows the floor where one is given, since attention's work grows faster than the faces.
    """
    below = sorted((r for r in reports if r["faces"] < faces), key=lambda report: report["faces"])
    entries = ((r, r if peer is None else r.get("peers", {}).get(peer, {})) for r in below)
    measured = [(report, entry) for report, entry in entries if "seconds" in entry]
    if not measured:
        return None
    work, amount = ("floor_seconds", floor_seconds) if floor_seconds else ("faces", faces)
    return Forecast(
        _extended([(report[work], entry["seconds"]) for report, entry in measured], amount),
        _extended([(report["faces"], entry["total_bytes"]) for report, entry in measured], faces),
    )


def wall_seconds(reports: Iterable[Report], faces: int) -> float:
    """A cautious forecast of a whole benchmark, with its inputs and peers."""
    below = [
        (r["faces"], r["wall_seconds"]) for r in reports if r["faces"] < faces and "seconds" in r
    ]
    nearest, seconds = max(below, default=(1, 0))
    return seconds * faces / nearest


def _extended(points: list[tuple[float, float]], x: float) -> float:
    """The line through the first point and the last, so that a fixed cost is not multiplied."""
    (x0, y0), (x1, y1) = points[0] if len(points) > 1 else (0, 0), points[-1]
    return y1 + max(0, (y1 - y0) / (x1 - x0)) * (x - x1)
