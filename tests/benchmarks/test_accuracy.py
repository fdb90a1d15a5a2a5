import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import meshseg
from benchmarks.accuracy import __main__ as accuracy
from benchmarks.accuracy import forest
from benchmarks.accuracy.forest_features import face_features
from benchmarks.accuracy.runs import Data, Run, perform, plan
from benchmarks.accuracy.table import markdown
from meshseg.town import BUILDING, generate_town
from tests.support.towns import write_towns

SPLITS = (("train", (0,)), ("validate", (1,)), ("test", (2,)))


@pytest.fixture
def in_this_process(monkeypatch):
    """Spares each run its imports. Gives the names of the runs performed."""
    names = []

    def counted(run, *args):
        names.append(run.name)
        return perform(run, *args)

    monkeypatch.setattr(accuracy, "_in_own_process", counted)
    monkeypatch.setattr(forest, "TREES", 10)
    return names


@pytest.fixture
def benchmark_on(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # the benchmark sets it

    def run(data, *flags):
        results = tmp_path / "results.json"
        words = [data, "--out", tmp_path / "out", "--results", results, *flags]
        return accuracy.main([str(word) for word in words]), json.loads(results.read_bytes())

    return run


def test_a_network_runs_in_its_own_process_and_the_results_hold_no_paths(
    tmp_path, benchmark_on, monkeypatch
):
    data = write_towns(tmp_path / "towns", splits=SPLITS)
    monkeypatch.setattr(accuracy, "plan", lambda *args, **length: plan(*args, **length)[:1])
    status, results = benchmark_on(data, "--steps", 2, "--jobs", 1000)
    (run,) = results["runs"]
    assert (status, results["data"], run["threads"], run["training"]["steps"]) == (0, "towns", 1, 2)
    assert str(tmp_path) not in json.dumps(results)
    truth = meshseg.read_mesh(data / "test/town2.ply")
    labels = meshseg.load(tmp_path / "out/transformer-both-seed0").predict(truth).labels
    assert run["test"]["faces"]["oa"] == pytest.approx((labels == truth.labels).mean(), abs=0.01)


def test_the_forest_needs_both_inputs_and_finished_runs_are_kept(
    tmp_path, benchmark_on, in_this_process
):
    data = write_towns(tmp_path / "towns", splits=SPLITS)
    benchmark_on(data, "--models")
    _, results = benchmark_on(data, "--ablations", "--models")
    assert in_this_process == [f"forest-{name}-seed0" for name in ("both", "geometry", "texture")]
    miou = {run["inputs"]: run["test"]["area"]["miou"] for run in results["runs"]}
    assert miou["both"] > max(0.85, miou["geometry"], miou["texture"])

    meshseg.write_mesh(generate_town(9, blocks=1), data / "test/town9.ply")
    _, results = benchmark_on(data, "--models")
    assert (len(in_this_process), len(results["runs"])) == (4, 1)  # other data, other outcomes


def test_cross_validation_scores_each_tile_once_with_a_model_that_never_saw_it(
    tmp_path, benchmark_on, in_this_process, monkeypatch
):
    def seed_of(path):
        return int(path.stem[-1])

    class Memory:
        """Right on the tiles that it has not seen, and wrong on the others."""

        def __init__(self, found, *args):
            self.seen = {seed_of(tile.path) for tile in (*found.training, *found.validation)}
            self.facts = {"trees": 0}

        def label(self, mesh):
            scored.append(seed_of(mesh.files[0]))
            return mesh.labels + (scored[-1] in self.seen)

    scored, splits = [], (("train", (0, 1, 2, 3)), ("validate", (4,)), ("test", (5,)))
    data = write_towns(tmp_path / "towns", splits=splits)
    (data / "test/town5.ply").write_text("never opened")
    monkeypatch.setattr(forest, "Forest", Memory)
    for _ in range(2):
        _, results = benchmark_on(data, "--folds", 3, "--models")
    (run,) = results["runs"]
    assert sorted(scored) == [0, 1, 2, 3, 4]
    assert run["held_out"]["area"]["oa"] == pytest.approx(1) and "test" not in run
    assert benchmark_on(data, "--folds", 6)[0] == 1


def test_an_earlier_versions_run_is_not_passed_off_as_this_ones(tmp_path):
    saved, run = Path(__file__).parents[1] / "meshseg/saved", Run("mamba", "both", 0, steps=4)
    shutil.copytree(saved / "v4/run", tmp_path / run.name)
    with pytest.raises(meshseg.InputError, match="give a new --out"):
        perform(run, Data.read(saved / "data"), tmp_path, torch.get_num_threads())


def test_the_forest_subsamples_untextured_meshes(tmp_path, monkeypatch):
    monkeypatch.setattr(forest, "TREES", 5)
    monkeypatch.setattr(forest, "MAX_FACES", 1000)
    bare = {"uv": None, "face_atlas": None, "atlases": ()}
    data = Data.read(write_towns(tmp_path, lambda mesh: replace(mesh, **bare), SPLITS))
    (run,) = plan([], [0], True, data.textured)
    outcome = perform(run, data, tmp_path, torch.get_num_threads())
    assert outcome["training"]["training_faces"] == pytest.approx(1000, rel=0.1)
    assert outcome["test"]["area"]["iou"]["building"] > 0.7


def test_forest_heights_are_above_the_nearby_ground_in_any_units():
    mesh = generate_town(blocks=1)
    heights = mesh.centroids()[:, 2] - np.median(mesh.centroids()[mesh.labels != BUILDING, 2])
    millimetres = replace(mesh, vertices=mesh.vertices[:, [1, 2, 0]] * 1000)
    features = face_features(millimetres, 1000, "y", "geometry")
    np.testing.assert_allclose(features[:, 6], heights, atol=0.15)


def test_ablations_take_one_seed():
    runs = plan(["transformer", "mamba"], [4, 5], True, True, minutes=5)
    assert [run.name for run in runs if run.inputs != "both" and run.method != "forest"] == [
        "transformer-geometry-seed4",
        "transformer-texture-seed4",
        "mamba-geometry-seed4",
        "mamba-texture-seed4",
    ]
    assert Run("mamba", "both", 5, minutes=5) in runs


def test_the_table_gives_the_mean_and_deviation_of_like_runs():
    def outcome(score, threads):
        scores = dict.fromkeys(("area", "faces"), dict.fromkeys(("oa", "miou", "mf1"), score))
        run = {"method": "mamba", "inputs": "both", "minutes": 5.0, "steps": None}
        training = {"device": "cpu", "steps": 100}
        return run | {"threads": threads, "training": training, "validate": scores}

    rows = markdown([*(outcome(x, 2) for x in (0.4, 0.5, 0.6)), outcome(0.1, 1)]).splitlines()
    assert rows[2].startswith("| mamba | both | 5 min, 1 thread | 1 | 100 | 10.0 |")
    assert rows[3].startswith("| mamba | both | 5 min, 2 threads | 3 | 100 | 50.0 ± 10.0 |")
