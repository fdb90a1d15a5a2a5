"""`pytest benchmarks` times our code beside its peers, on the GPU if there is one.

A benchmark that takes the `tile` fixture runs at each size asked for; any other runs once.
"""

import gc
import math
import time
from pathlib import Path

import pytest
import torch

from benchmarks import limits, measuring
from benchmarks.racing import Race
from benchmarks.results_file import Results
from benchmarks.targets import FIXED, TARGETS
from benchmarks.workloads import SIZES, TILES
from meshseg.allocator import keep_freed_memory

_RESULTS, _SHOWN, _DEADLINE = (pytest.StashKey() for _ in range(3))


def pytest_addoption(parser):
    parser.addoption("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.addoption(
        "--tile",
        action="append",
        choices=[*TILES, "all"],
        help="may be repeated; default: heritage on a CPU, sum on a GPU",
    )
    parser.addoption("--large", action="store_true", help="add predicting 5,000,000 faces")
    parser.addoption("--results", type=Path, help="a JSON file to add the figures to")
    parser.addoption("--resume", action="store_true", help="skip what that file already holds")
    parser.addoption("--minutes", type=float, default=math.inf, help="skip what would end later")


def pytest_configure(config):
    config.stash[_DEADLINE] = time.monotonic() + 60 * config.getoption("minutes")
    config.stash[_SHOWN] = {}
    try:
        config.stash[_RESULTS] = Results(config.getoption("results"), _device(config))
    except ValueError as error:
        raise pytest.UsageError(str(error)) from error


def _device(config):
    return torch.empty(0, device=config.getoption("device")).device


def _usual_tile(config):
    if config.getoption("tile") == ["tiny"]:
        return TILES["tiny"]
    return TILES["sum" if _device(config).type == "cuda" else "heritage"]


def _tiles(config):
    names = config.getoption("tile") or [_usual_tile(config).name]
    return SIZES if "all" in names else [tile for tile in TILES.values() if tile.name in names]


def pytest_generate_tests(metafunc):
    if "tile" in metafunc.fixturenames:
        metafunc.parametrize("tile", _tiles(metafunc.config), ids=lambda tile: tile.name)


def _identify(item):
    """The benchmark's name, such as `kernels/rms_norm[forward]`, its size and its faces."""
    tile = item.callspec.params.get("tile") if hasattr(item, "callspec") else None
    size, faces = (FIXED, 0) if tile is None else (tile.name, tile.faces)
    function, _, ids = item.name.removeprefix("test_").removesuffix("]").partition("[")
    case = "-".join(part for part in ids.split("-") if part != size)
    section = item.path.parent.name.partition("_")[2] or item.path.stem.removeprefix("test_")
    return f"{section}/{function}" + (f"[{case}]" if case else ""), size, faces


def _turn(item):
    """Targets first, after the smaller sizes that forecast them. Then from small to large."""
    name, size, faces = _identify(item)
    reach = [TILES[t.size].faces if t.size in TILES else 0 for t in TARGETS if t.benchmark == name]
    if "large" in item.fixturenames:
        return 2, 0
    if faces <= max(reach, default=-1):
        return 0, faces or TILES["heritage"].faces
    return 1, TILES["sum"].faces + 1 if size == FIXED else faces


def pytest_collection_modifyitems(config, items):
    if config.getoption("resume"):
        done = {
            (n, size) for n, sizes in config.stash[_RESULTS].benchmarks.items() for size in sizes
        }
        items[:] = [item for item in items if _identify(item)[:2] not in done]
    if len(_tiles(config)) > 1:
        items.sort(key=_turn)


@pytest.fixture(scope="session")
def device(pytestconfig):
    return _device(pytestconfig)


@pytest.fixture(scope="session")
def dtype(device):
    return torch.bfloat16 if device.type == "cuda" else torch.float32


@pytest.fixture
def autocast(device, dtype):
    """Mixed precision on a GPU, as a context or a decorator."""
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


@pytest.fixture(scope="session")
def usual_tile(pytestconfig):
    """The size at which this device's targets are set, for a benchmark that runs once."""
    return _usual_tile(pytestconfig)


@pytest.fixture(scope="session")
def tiny(usual_tile):
    """Whether benchmarks should shrink their own shapes, and compile nothing."""
    return usual_tile.name == "tiny"


@pytest.fixture
def large(pytestconfig):
    if not pytestconfig.getoption("large"):
        pytest.skip("takes minutes; pass --large")


@pytest.fixture(autouse=True)
def record(request, device, usual_tile):
    """`record(report)` keeps this benchmark's figures. One that is past a limit does not start."""
    (name, size, faces), stash = _identify(request.node), request.config.stash
    history = list(stash[_RESULTS].benchmarks.get(name, {}).values())
    start = time.monotonic()

    def keep(report):
        report = {"faces": faces, "note": "", "peers": {}, **report}
        report["wall_seconds"] = time.monotonic() - start
        stash[_SHOWN][request.node.name] = report
        stash[_RESULTS].add(name, size, report)
        if "seconds" in report:
            request.getfixturevalue("benchmark").extra_info.update(report)

    if faces > usual_tile.faces and (forecast := limits.forecast(history, faces)):
        limit = limits.COMMAND_SECONDS if name.startswith("jobs/") else limits.CALL_SECONDS
        if objection := forecast.objection(limit, measuring.total_bytes(device)):
            keep({"left_out": objection})
            pytest.skip(objection)
    if start + limits.wall_seconds(history, faces) > stash[_DEADLINE]:
        pytest.skip("no time left; add it with --resume")
    return keep


@pytest.fixture
def race(benchmark, device, record, request):
    """`race(ours, peers, check=..., work=..., note=...)` checks and times calls without arguments.

    `peers` maps a name to a call, a `Prepared` call, or a string that says why it cannot run here.
    `check(ours, theirs)` must accept each peer's result. `work` gives the floor.
    """
    torch.manual_seed(0)
    keep_freed_memory()  # as the commands do; peers gain from it as we do
    gc.collect()  # the last benchmark's inputs
    gc.freeze()  # so that no collection walks through torch again
    name, size, faces = _identify(request.node)
    history = list(request.config.stash[_RESULTS].benchmarks.get(name, {}).values())
    targets = [target for target in TARGETS if (target.benchmark, target.size) == (name, size)]
    contest = Race(benchmark, device, faces, history, targets, measuring.held_bytes(device))

    def run(ours, peers, *, check=None, work=None, note=""):
        report = contest.run(ours, peers, check, work) | {"note": note}
        record(report)
        return report

    return run


def _figures(entry):
    if "seconds" not in entry:
        return f"not run ({entry.get('left_out') or entry['not_run']})"
    return f"{entry['seconds'] * 1e3:.4g} ms, {entry['peak_bytes'] / 1e6:.0f} MB"


def pytest_terminal_summary(terminalreporter, config):
    for name, report in config.stash[_SHOWN].items():
        share = report.get("share_of_floor")
        floor = "" if share is None else f", {share:.0%} of the floor"
        terminalreporter.line(f"{name}: {_figures(report)}{floor}  {report['note']}")
        for peer, entry in report["peers"].items():
            ratio = f"{entry['ratio']:.3g}x " if "ratio" in entry else ""
            terminalreporter.line(f"    {ratio}{peer}: {_figures(entry)}")
