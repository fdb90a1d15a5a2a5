"""Outcomes as Markdown: one table for each split, one row for each method and its inputs."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

Outcome = dict[str, Any]
_COLUMNS = {
    "OA by area": ("area", "oa"),
    "mIoU by area": ("area", "miou"),
    "mF1 by area": ("area", "mf1"),
    "OA by face": ("faces", "oa"),
    "mIoU by face": ("faces", "miou"),
    "mF1 by face": ("faces", "mf1"),
}


def markdown(outcomes: Sequence[Outcome]) -> str:
    """Percentages, as the mean and the sample standard deviation over seeds."""
    splits = [split for split in ("validate", "test", "held_out") if split in outcomes[0]]
    return "\n\n".join("\n".join(_table(outcomes, split)) for split in splits)


def _table(outcomes: Sequence[Outcome], split: str) -> Iterator[str]:
    groups = defaultdict(list)
    for outcome in outcomes:
        groups[outcome["method"], outcome["inputs"], _budget(outcome)].append(outcome)
    yield _row(split, "Inputs", "Training", "Seeds", "Steps", *_COLUMNS)
    yield _row(*["---"] * 3, *["--:"] * (2 + len(_COLUMNS)))
    for labels, runs in sorted(groups.items()):
        steps = [run["training"]["steps"] for run in runs if "steps" in run["training"]]
        scores = [
            _spread([100 * run[split][weighting][measure] for run in runs])
            for weighting, measure in _COLUMNS.values()
        ]
        mean_steps = f"{statistics.fmean(steps):,.0f}" if steps else ""
        yield _row(*labels, str(len(runs)), mean_steps, *scores)


def _budget(outcome: Outcome) -> str:
    """Runs that had different time or hardware are not averaged together."""
    if outcome["method"] == "forest":
        return f"{outcome['training']['trees']} trees"
    if outcome["steps"]:
        return f"{outcome['steps']} steps"
    device, threads = outcome["training"]["device"], outcome["threads"]
    hardware = f"{threads} thread{'s' * (threads > 1)}" if device == "cpu" else device
    return f"{outcome['minutes']:g} min, {hardware}"


def _spread(values: list[float]) -> str:
    mean = f"{statistics.fmean(values):.1f}"
    return f"{mean} ± {statistics.stdev(values):.1f}" if len(values) > 1 else mean


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
