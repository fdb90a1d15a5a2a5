"""`python -m benchmarks.page [RESULTS [FOLDER]]` writes performance.md and its chart."""

import json
import sys
from pathlib import Path

from matplotlib.axes import Axes

from benchmarks import limits, tables
from benchmarks.tables import Benchmarks
from benchmarks.targets import TARGETS
from benchmarks.workloads import SIZES
from meshseg.pictures.figures import saved_figure

ROOT = Path(__file__).parent.parent
RESULTS = "benchmarks/results/cpu.json"
_TEMPLATE = ROOT / "benchmarks/page_template.md"
_SECTIONS = ("jobs", "files", "models", "kernels")


def _draw_ratios(axes: Axes, benchmarks: Benchmarks) -> None:
    goals = [target for target in reversed(TARGETS) if target.peer is not None and target.cpu]
    found = {t: figure[0] for t in goals if (figure := tables.measured(t, benchmarks))}
    names = [target.what.replace("`", "") for target in found]
    bars = axes.barh(names, list(found.values()), color="#4292e0", log=True)
    axes.bar_label(bars, list(map(tables.times, found.values())), label_type="center", color="w")
    axes.plot([target.cpu for target in found], names, "k|", markersize=12, label="target")
    axes.set(xlabel="Times as fast as the peer", xlim=(0.1, None))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.legend(loc="lower right")


def _draw_commands(axes: Axes, benchmarks: Benchmarks) -> None:
    for name, sizes in sorted(benchmarks.items()):
        reports = [r for tile in SIZES if "seconds" in (r := sizes.get(tile.name, {}))]
        if name.startswith("jobs/") and reports:
            faces, seconds = ([report[key] for report in reports] for key in ("faces", "seconds"))
            label = name.removeprefix("jobs/").replace("[", ", ").removesuffix("]")
            axes.loglog(faces, seconds, marker="o", markersize=4, label=label)
    axes.set(xlabel="Faces", ylabel="Seconds from a cold start")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.legend(loc="upper left")


def _listed(field: str) -> str:
    *first, last = (f"{getattr(tile, field):,}" for tile in SIZES)
    return f"{', '.join(first)} and {last}"


def write_page(results_path: Path = ROOT / RESULTS, folder: Path = ROOT / "docs") -> None:
    results = json.loads(results_path.read_text())
    benchmarks = results.pop("benchmarks")
    with saved_figure(folder / "images/performance.png", 11, 5.5) as figure:
        left, right = figure.subplots(1, 2)
        _draw_ratios(left, benchmarks)
        _draw_commands(right, benchmarks)
    misses = (target.if_missed for target in TARGETS if tables.is_missed(target, benchmarks))
    page = _TEMPLATE.read_text().format(
        **results,
        **{section: tables.sizes_table(benchmarks, section) for section in _SECTIONS},
        results=RESULTS,
        large=" --large" if any("five_million" in name for name in benchmarks) else "",
        limits=limits,
        targets=tables.targets_table(benchmarks),
        misses="\n".join(filter(None, dict.fromkeys(misses))),
        fixed=tables.fixed_table(benchmarks),
        clusters=_listed("faces_per_cluster"),
        texels=_listed("median_texels"),
    )
    (folder / "performance.md").write_text(page.replace("\n\n\n\n", "\n\n"))


if __name__ == "__main__":
    write_page(*map(Path, sys.argv[1:]))
