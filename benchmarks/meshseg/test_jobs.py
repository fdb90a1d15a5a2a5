"""Whole jobs with the `small` networks, from file to file. No other tool does them, so no peers."""

import functools
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
import pytest

import meshseg
from benchmarks import measuring
from benchmarks.terrain import write_terrain
from meshseg.formats import write_labelled
from meshseg.model_file import save

each_model = pytest.mark.parametrize("model", ["transformer", "mamba"])

# A child reports its own high-water mark; wait4's would start from this process's.
_MESHSEG = (
    "import atexit, pathlib, sys; from meshseg.cli import main;"
    "atexit.register(lambda: print(pathlib.Path('/proc/self/status').read_text()));"
    "sys.exit(main())"
)


@pytest.fixture(scope="session")
def model_file(tmp_path_factory, terrain_file, device):
    """`model_file(model)` is trained for one step: time does not depend on the weights."""

    @functools.cache
    def path_of(model):
        run = tmp_path_factory.mktemp(model)
        data = terrain_file(8_000).parent
        trained = meshseg.train(data, run, model=model, steps=1, device=str(device))
        # Validation may have switched the classifier or the vote off, which would save time.
        trained.classifier.share.fill_(trained.settings.recipe.classifier_share)
        trained.vote_strength.fill_(trained.settings.recipe.color_vote)
        save(trained, run / "model.safetensors")
        return run / "model.safetensors"

    return path_of


@pytest.fixture
def cold(benchmark, record):
    """`cold(*words)` times `meshseg ...` in a process of its own."""

    def run(*words, rounds=1, note=""):
        command = [sys.executable, "-c", _MESHSEG, *map(str, words)]
        status = benchmark.pedantic(lambda: subprocess.check_output(command), rounds=rounds)
        peak = measuring.status_bytes(status.decode(), "VmHWM")
        memory = {"peak_bytes": peak, "total_bytes": peak}
        record({"seconds": benchmark.stats["median"], "note": note, **memory})

    return run


@each_model
def test_predict_warm(race, record, model, model_file, terrain_file, tiny, device, folder):
    faces = 3000 if tiny else 300_000
    loaded, source = meshseg.load(model_file(model), device), terrain_file(faces)
    inside, outside, forward = [], [], loaded.network.forward

    def timed_forward(inputs):
        start = time.perf_counter()
        logits = forward(inputs)
        inside.append(time.perf_counter() - start)
        return logits

    def job():
        inside.clear()
        out = tempfile.mkdtemp(dir=folder)
        seconds = measuring.elapsed(lambda: meshseg.predict(loaded, source, out))
        outside.append(seconds - sum(inside))

    loaded.network.forward = timed_forward
    report = race(job, {}, note=f"{faces:,} faces")
    assert inside and set(meshseg.read_mesh(next(folder.glob("*/tile.ply"))).labels) <= {1, 2}
    if device.type == "cpu":  # a GPU's forward returns before its work is done
        record(report | {"outside_seconds": statistics.median(outside[1:])})


@each_model
def test_predict(cold, model, model_file, terrain_file, tile, device, folder):
    cold(
        "predict", model_file(model), terrain_file(tile.faces), "--out", folder, "--device", device
    )
    assert (folder / "tile.ply").exists()


@each_model
def test_predict_five_million(large, cold, model, model_file, tiny, device, folder):
    source = write_terrain(
        folder / "in/tile.ply", *((5000, 512) if tiny else (5_000_000, 16_384)), 2
    )
    words = ["predict", model_file(model), source, "--out", folder, "--device", device]
    cold(*words, note="two JPEGs of 16,384²")


def test_train(cold, terrain_file, tile, device, folder):
    data = terrain_file(max(tile.faces, 2000)).parent
    cold("train", data, "--out", folder, "--steps", 5, "--device", device)
    assert (folder / "model.safetensors").exists()


def test_check(cold, terrain_file, tile):
    cold("check", terrain_file(tile.faces))


def test_evaluate(cold, terrain_file, tile, folder):
    mesh = meshseg.read_mesh(truth := terrain_file(tile.faces))
    write_labelled(mesh, folder / "tile.ply", np.roll(mesh.labels, 5), None, mesh.classes)
    cold("evaluate", folder / "tile.ply", truth)


@pytest.mark.parametrize("kind", ["png", "html"])
def test_view(cold, kind, terrain_file, tile, folder):
    cold("view", terrain_file(tile.faces), "--out", folder / f"tile.{kind}")


def test_help(cold):
    cold("--help", rounds=5)


def test_info(cold):
    cold("info")


def test_demo(cold, tiny, folder):
    cold("demo", "--out", folder, *(["--steps", 2] if tiny else []))
