"""What is left out of a run, and how the page shows what was and was not measured."""

import json

import pytest
import torch

from benchmarks import limits
from benchmarks.page import write_page
from benchmarks.results_file import Results


def report(faces, seconds, size=0, **more):
    memory = {"peak_bytes": size, "total_bytes": size}
    return {"faces": faces, "seconds": seconds, "note": "", "peers": {}, **memory, **more}


def test_a_forecast_multiplies_the_work_but_not_a_fixed_cost():
    reports = [report(1_000, 5.1, 300), report(10_000, 6, 1200), report(10**7, 1)]
    assert limits.forecast(reports, 100_000) == pytest.approx((15, 10_200))
    assert limits.forecast(reports, 2_000) == pytest.approx((10.2, 600))
    assert limits.forecast(reports, 1_000) is None


def test_a_peer_is_forecast_from_its_own_figures_and_the_floor():
    peers = {"slow": report(0, 2, 50), "absent": {"not_run": "no GPU"}}
    reports = [report(1_000, 0.1, floor_seconds=0.01, peers=peers)]
    forecast = limits.forecast(reports, 2_000, 0.04, "slow")
    assert forecast == pytest.approx((8, 100))
    objections = [forecast.objection(*limit) for limit in ((9, 1000), (7, 1000), (9, 150))]
    assert objections == [None, "too slow", "too large"]
    assert limits.forecast(reports, 2_000, 0.04, "absent") is None


def test_figures_of_two_machines_are_not_mixed(tmp_path):
    path, cpu = tmp_path / "results.json", torch.device("cpu")
    Results(path, cpu).add("jobs/help", "fixed", report(0, 1))
    assert Results(path, cpu).benchmarks == {"jobs/help": {"fixed": report(0, 1)}}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"hardware": "an abacus"}))
    with pytest.raises(ValueError, match="an abacus"):
        Results(path, cpu)


def test_the_page_shows_figures_misses_and_gaps(tmp_path):
    results = Results(tmp_path / "results.json", torch.device("cpu"))
    peers = {"scikit-learn": {"ratio": 8.0}, "slower": {"ratio": 90.0}}
    for size, entry in {
        "object": report(2_000, 0.002, peers={"slower": {"ratio": 30.0}}),
        "heritage": report(40_000, 0.0125, 3e6, peers=peers, share_of_floor=0.25),
        "sum": report(300_000, 2, peers={"scikit-learn": {"left_out": "too slow"}}),
        "city": {"faces": 3_000_000, "left_out": "too large", "peers": {}},
    }.items():
        results.add("kernels/kmeans", size, entry)
    results.add("jobs/check", "object", report(2_000, 1))
    results.add("jobs/help", "fixed", report(0, 0.1))
    results.add("jobs/predict_warm[mamba]", "fixed", report(0, 4, outside_seconds=1.6))
    write_page(tmp_path / "results.json", tmp_path)

    page = (tmp_path / "performance.md").read_text()
    cells = [
        "2 ms, 0 MB<br>30xᵃ",
        "*not run*",
        "12.5 ms, 3 MB<br>8.0xᵇ, 25%",
        "2 s, 0 MB<br>*peer too slow*",
        "*too large*",
        "ᵃ slower<br>ᵇ scikit-learn",
    ]
    assert f"| `kmeans` | {' | '.join(cells)} |" in page
    assert "| `kmeans` | scikit-learn | 8.0x **(missed)** | 10x |" in page
    assert "| `meshseg --help` |  | 100 ms | 300 ms |" in page
    assert "| 4 s | 8 s |" in page and "| 1.6 s **(missed)** | 1.5 s |" in page
    assert (tmp_path / "images/performance.png").read_bytes().startswith(b"\x89PNG")
