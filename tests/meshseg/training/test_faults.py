"""Kills, full disks, divergence, and folders that belong to another run."""

import errno
import json
import os
import resource
import signal
import subprocess
import sys
import time

import pytest
import torch

import meshseg
from meshseg.training import learner
from meshseg.training.run_folder import RunFolder
from tests.meshseg.test_model import Trap
from tests.support.towns import TINY, tiny, write_towns


def contents(folder):
    return {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def run_until(command, ready, signal_number):
    """Start `command`, and send it the signal once `ready()`. Returns its status."""
    with subprocess.Popen(command) as process:
        while not ready() and process.poll() is None:
            time.sleep(0.002)
        process.send_signal(signal_number)
    return process.returncode


@pytest.mark.parametrize(
    ("network", "signals"), [("transformer", [signal.SIGKILL] * 2), ("mamba", [signal.SIGTERM])]
)
def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(towns, tmp_path, network, signals):
    config = tiny(recipe={"validations": 6}, **{network: {"dropout": 0.1}})
    config |= {"steps": 24, "model": network}
    (tmp_path / "config.json").write_text(json.dumps(config))
    run = RunFolder(tmp_path / "broken")
    command = [sys.executable, "-m", "meshseg", "train", towns, "--out", run.path]
    command += ["--device", "cpu", "--config", tmp_path / "config.json"]
    # The second kill falls after a validation's files and before its checkpoint.
    moments = [run.checkpoint.exists, run.history.exists]
    for ready, signal_number in zip(moments, signals, strict=False):
        assert run_until(command, ready, signal_number) != 0
    meshseg.train(towns, run.path, config=config)
    meshseg.train(towns, tmp_path / "whole", config=config)
    assert run.model.read_bytes() == (tmp_path / "whole/model.safetensors").read_bytes()
    resumed, unbroken = (
        [(row["step"], row["loss"]) for row in json.loads((folder / "history.json").read_text())]
        for folder in (run.path, tmp_path / "whole")
    )
    assert resumed == unbroken


def test_a_killed_prediction_finishes_the_rest(model_path, tmp_path):
    tiles, out = write_towns(tmp_path / "tiles", splits=[("", range(6))]), tmp_path / "out"
    command = [sys.executable, "-m", "meshseg", "predict", model_path, tiles, "--out", out]
    command += ["--device", "cpu"]
    assert run_until(command, (out / "town1.ply").exists, signal.SIGKILL) != 0
    first = (out / "town0.ply").stat().st_ino
    resumed, whole = (meshseg.predict(model_path, tiles, f) for f in (out, tmp_path / "whole"))
    assert [path.read_bytes() for path in resumed] == [path.read_bytes() for path in whole]
    assert (out / "town0.ply").stat().st_ino == first


def test_a_run_belongs_to_its_settings_and_its_data(towns, model_path, tmp_path):
    run, before = model_path.parent, contents(model_path.parent)
    meshseg.train(towns, run, config=TINY, steps=80)
    with pytest.raises(meshseg.InputError, match="seed was 0, now 1"):
        meshseg.train(towns, run, config=TINY, steps=80, seed=1)
    other = write_towns(tmp_path, splits=[("train", [0, 4]), ("validate", [2, 3])])
    with pytest.raises(meshseg.InputError, match="tiles have changed"):
        meshseg.train(other, run, config=TINY, steps=80)
    assert contents(run) == before


def test_a_model_from_elsewhere_is_not_overwritten(towns, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"mine")
    with pytest.raises(meshseg.InputError, match="not from this run"):
        meshseg.train(towns, tmp_path, config=TINY, steps=1)


def test_an_attempt_that_saved_nothing_does_not_block_its_folder(tmp_path):
    data = write_towns(tmp_path / "data")
    texture = meshseg.read_mesh(data / "train/town0.ply").files[1]
    whole = texture.read_bytes()
    texture.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(meshseg.InputError, match=texture.name):
        meshseg.train(data, tmp_path / "run", config=TINY, steps=1)
    texture.write_bytes(whole)
    assert meshseg.train(data, tmp_path / "run", config=TINY, steps=1).classes.ids


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_late_in_a_step_still_saves_a_checkpoint(towns, tmp_path, monkeypatch, number):
    def signal_once(self):
        if self.status.step == 0:
            signal.raise_signal(number)

    handler = signal.getsignal(number)
    monkeypatch.setattr(learner.Learner, "on_after_backward", signal_once)
    with pytest.raises(meshseg.MeshsegError, match="stopped at step 2"):
        meshseg.train(towns, tmp_path, config=TINY, steps=100)
    assert RunFolder(tmp_path).checkpoint.exists()
    assert signal.getsignal(number) is handler


def test_two_commands_cannot_share_a_run(towns, tmp_path):
    with RunFolder(tmp_path).lock(), pytest.raises(meshseg.InputError, match="another command"):
        meshseg.train(towns, tmp_path, config=TINY, steps=1)


def test_divergence_leaves_the_last_good_model(towns, tmp_path, monkeypatch):
    monkeypatch.setattr(learner, "learning_rate", lambda _, done: 1e-3 if done < 0.5 else 1e38)
    with pytest.raises(meshseg.MeshsegError, match="not finite"):
        meshseg.train(towns, tmp_path, config=TINY, steps=8)
    assert all(tensor.isfinite().all() for tensor in meshseg.load(tmp_path).state_dict().values())


@pytest.fixture
def run_on_a_full_disk(towns, tmp_path, monkeypatch):
    """A run whose disk filled after its first checkpoint, and the error that it ended with."""

    def fsync(_):
        if RunFolder(tmp_path).checkpoint.exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(meshseg.MeshsegError) as stopped:
        patch.setattr(os, "fsync", fsync)
        meshseg.train(towns, tmp_path, config=TINY, steps=4)
    return RunFolder(tmp_path), str(stopped.value)


def test_a_full_disk_is_named_and_the_run_goes_on_later(towns, run_on_a_full_disk, capsys):
    run, message = run_on_a_full_disk
    assert "No space left" in message and str(run.path) in message
    assert meshseg.load(run.model).classes.ids == [1, 2, 3, 4, 5]
    assert not list(run.path.glob("*.partial"))
    meshseg.train(towns, run.path, config=TINY, steps=4)
    assert "Resuming at step 2" in capsys.readouterr().err


def test_a_write_that_fails_half_way_through_a_tile_is_named(towns, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        with pytest.raises(meshseg.MeshsegError, match=r"\.tile: cannot write: File too large"):
            meshseg.train(towns, tmp_path, config=TINY, steps=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list((tmp_path / "cache").iterdir())


def test_a_checkpoint_never_runs_code(towns, run_on_a_full_disk):
    run, _ = run_on_a_full_disk
    torch.save(Trap(run.path / "ran"), run.checkpoint)
    with pytest.raises(meshseg.InputError, match="not a meshseg checkpoint"):
        meshseg.train(towns, run.path, config=TINY, steps=4)
    assert not (run.path / "ran").exists()
