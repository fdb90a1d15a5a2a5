"""Reports as Markdown tables."""

from collections.abc import Iterable

from benchmarks.results_file import Report
from benchmarks.targets import FIXED, TARGETS, Target
from benchmarks.workloads import SIZES

Benchmarks = dict[str, dict[str, Report]]
_NOT_RUN = "*not run*"
_MARKS = "ᵃᵇᶜᵈᵉ"  # one for each size at most


def times(ratio: float) -> str:
    return f"{ratio:.0f}x" if ratio >= 20 else f"{ratio:.2g}x" if ratio < 1 else f"{ratio:.1f}x"


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def _share(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "<1%"


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _fastest(report: Report, holding: str = "") -> tuple[float, str] | None:
    peers = report["peers"].items()
    return min(((p["ratio"], n) for n, p in peers if "ratio" in p and holding in n), default=None)


def measured(target: Target, benchmarks: Benchmarks) -> tuple[float, str] | None:
    """The target's figure and the peer that it is against, if they were measured."""
    report = benchmarks.get(target.benchmark or "", {}).get(target.size)
    if report is None or "seconds" not in report:
        return None
    return (report[target.figure], "") if target.peer is None else _fastest(report, target.peer)


def is_missed(target: Target, benchmarks: Benchmarks) -> bool:
    if target.cpu is None or (found := measured(target, benchmarks)) is None:
        return False
    return found[0] > target.cpu if target.figure.endswith("seconds") else found[0] < target.cpu


def targets_table(benchmarks: Benchmarks) -> str:
    def row(target: Target) -> list[str]:
        show = {"ratio": times, "share_of_floor": _share}.get(target.figure, _duration)
        figure, peer = _NOT_RUN if target.benchmark else "", target.peer or ""
        if found := measured(target, benchmarks):
            figure, peer = (
                show(found[0]) + " **(missed)**" * is_missed(target, benchmarks),
                found[1],
            )
        goal = "" if target.cpu is None else show(target.cpu).replace(".0x", "x")
        return [target.what, peer, figure, goal, target.h100]

    header = ["What", "Against", "Measured", "CPU target", "H100 target (open)"]
    return _table(header, map(row, TARGETS))


def _cell(report: Report | None, peers: list[str]) -> str:
    """`peers` are the row's fastest; where there are several, a ratio is marked with its own."""
    if report is None or "left_out" in report:
        return f"*{report['left_out']}*" if report else _NOT_RUN
    against = []
    if fastest := _fastest(report):
        against.append(times(fastest[0]) + _MARKS[peers.index(fastest[1])] * (len(peers) > 1))
    elif reasons := [p["left_out"] for p in report["peers"].values() if "left_out" in p]:
        against.append(f"*peer {reasons[0]}*")
    if "share_of_floor" in report:
        against.append(_share(report["share_of_floor"]))
    own = f"{_duration(report['seconds'])}, {report['peak_bytes'] / 1e6:,.0f} MB"
    return "<br>".join(filter(None, [own, ", ".join(against)]))


def _row(name: str, reports: list[Report | None]) -> list[str]:
    found = (_fastest(report) for report in reports if report)
    peers = list(dict.fromkeys(fastest[1] for fastest in found if fastest))
    names = (f"{_MARKS[i]} " * (len(peers) > 1) + peer for i, peer in enumerate(peers))
    function, _, case = name.partition("/")[2].removesuffix("]").partition("[")
    case = case.replace("forward-backward", "with backward").replace("-", ", ")
    title = f"`{function}` {case}".strip()
    return [title, *(_cell(report, peers) for report in reports), "<br>".join(names)]


def sizes_table(benchmarks: Benchmarks, section: str) -> str:
    rows = [
        _row(name, [sizes.get(tile.name) for tile in SIZES])
        for name, sizes in _in_order(benchmarks)
        if name.startswith(f"{section}/") and FIXED not in sizes
    ]
    table = [["", *(f"{tile.faces:,}" for tile in SIZES), "Fastest peer"], *rows]
    if not any(row[-1] for row in rows):
        table = [row[:-1] for row in table]
    return _table(table[0], table[1:])


def fixed_table(benchmarks: Benchmarks) -> str:
    rows = (
        [*_row(name, [sizes[FIXED]]), sizes[FIXED]["note"]]
        for name, sizes in _in_order(benchmarks)
        if FIXED in sizes
    )
    return _table(["", "Figures", "Fastest peer", "Note"], rows)


def _in_order(benchmarks: Benchmarks) -> list[tuple[str, dict[str, Report]]]:
    return sorted(benchmarks.items(), key=lambda item: item[0].replace("[", " ").removesuffix("]"))
