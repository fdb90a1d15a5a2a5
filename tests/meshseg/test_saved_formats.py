"""Files that released versions saved, from synthetic towns. They must keep opening, unchanged."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import meshseg
from meshseg.model_file import fingerprint

SAVED = Path(__file__).parent / "saved"


@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("v*/*.safetensors")), ids=lambda path: path.parent.name + path.stem
)
def test_a_saved_model_predicts_what_it_did(path):
    probabilities = meshseg.load(path).predict(SAVED / "data/validate/town.ply").probabilities
    # Another processor's rounding may move a few faces to another cluster.
    assert np.mean(np.abs(probabilities - np.load(path.with_suffix(".npy"))) < 2e-3) > 0.98


@pytest.mark.parametrize("version", ["v1", "v2", "v3", "v4", "v5"])
def test_a_saved_checkpoint_resumes(tmp_path, capsys, version):
    run = shutil.copytree(SAVED / version / "run", tmp_path / "run")
    meshseg.train(SAVED / "data", run, config=SAVED / version / "run.yaml")
    assert "Resuming at step 2" in capsys.readouterr().err


def test_a_run_with_the_defaults_of_version_1_is_still_this_commands_run(tmp_path, capsys):
    run = shutil.copytree(SAVED / "v1/run", tmp_path / "run")
    stored = json.loads((run / "run.json").read_text())
    stored["settings"]["recipe"] |= {"batch_windows": 8, "validations": 20}
    stored["settings"]["transformer"] |= {"branch_width": 32, "depth": 3, "heads": 2, "width": 64}
    (run / "run.json").write_text(json.dumps(stored))
    shutil.copy(SAVED / "v1/transformer.safetensors", run / "model.safetensors")
    (run / ".finished").touch()
    meshseg.train(SAVED / "data", run, steps=4)
    assert "already finished" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "recorded"),  # in such a run's folder, by the release that saved the model
    [
        ("v1/transformer", "29308956b587880d98ea8753a05dd1fc"),
        ("v2/mamba", "37a030c9556022f0ead66e82ca6800b5"),
    ],
)
def test_a_run_that_fine_tunes_a_saved_model_still_knows_it(name, recorded):
    assert fingerprint(meshseg.load(SAVED / f"{name}.safetensors")) == recorded
