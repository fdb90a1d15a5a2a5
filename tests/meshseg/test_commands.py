import json

import pytest
from PIL import Image

import meshseg
from meshseg.cli import main


@pytest.mark.parametrize("verb", ["demo", "check", "train", "predict", "evaluate", "view", "info"])
def test_every_verb_has_help(verb, capsys):
    with pytest.raises(SystemExit) as stopped:
        main([verb, "--help"])
    assert stopped.value.code == 0
    assert f"meshseg {verb}" in capsys.readouterr().out


def test_flags_outrank_the_file_which_outranks_the_preset(towns, tmp_path, command):
    config = tmp_path / "settings.yaml"
    config.write_text("\ufeffminutes: 9\nseed: 3\nrecipe:\n  learning_rate: 1e-3\n  epochs: 7\n")
    flags = ["--steps", 1, "--recipe.epochs", 8, "--ignore", 3, "--model", "mamba"]
    assert command("train", towns, "--out", tmp_path / "run", "--config", config, *flags)[0] == 0
    model = meshseg.load(tmp_path / "run")
    settings = model.settings
    assert (settings.steps, settings.minutes, settings.seed) == (1, None, 3)
    assert (settings.recipe.learning_rate, settings.recipe.epochs) == (1e-3, 8)
    assert settings.mamba.neighbour_mixing
    assert model.classes.ids == [1, 2, 4, 5]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--steps", "0"], "steps must be above 0"),
        (["--steps", "1", "--minutes", "1"], "not both"),
        (["--model", "forest"], "forest"),
        (["--transformer.heads", "7"], "must divide"),
        (["--ignore", "cars"], "whole numbers"),
        (["--ignore", "1,2,3,4,5"], "ignored label"),
        (["--config", "absent.yaml"], "absent.yaml"),
        (["--from", "absent.safetensors"], "absent.safetensors"),
        (["--device", "abacus"], "abacus"),
    ],
)
def test_a_bad_setting_is_one_short_error_that_leaves_no_run(
    towns, tmp_path, command, flags, cause
):
    status, _, errors = command("train", towns, "--out", tmp_path / "run", *flags)
    assert status == 1 and cause in errors and len(errors) < 600
    assert not (tmp_path / "run").exists()


def test_check_and_view_run_on_a_data_folder(towns, tmp_path, command):
    status, out, _ = command("check", towns)
    assert status == 0 and "lawn" in out
    assert command("view", towns / "train/town0.ply", "--out", tmp_path / "a.png")[0] == 0
    assert Image.open(tmp_path / "a.png").width > 100


def test_demo_trains_scores_and_draws(tmp_path, command):
    status, out, _ = command("demo", "--out", tmp_path, "--steps", 2, "--model", "mamba")
    assert status == 0 and "mIoU" in out
    assert Image.open(tmp_path / "mamba.png").width > 100


def test_demo_leaves_a_folder_of_the_users_alone(tmp_path, command):
    (tmp_path / "data").mkdir()
    assert command("demo", "--out", tmp_path)[0] == 1
    assert [path.name for path in tmp_path.rglob("*")] == ["data"]


@pytest.mark.parametrize("network", ["transformer", "mamba"])
def test_real_tiles_go_from_files_to_scores(test_data, tmp_path, command, network):
    aerial, run, out = test_data / "aerial", tmp_path / "run", tmp_path / "out"
    flags = ["--model", network, "--steps", 120, "--recipe.validations", 1]
    assert command("train", aerial, "--out", run, *flags)[0] == 0
    assert command("predict", run / "model.safetensors", aerial / "validate", "--out", out)[0] == 0
    scores = json.loads(command("evaluate", out, aerial / "validate", "--json")[1])["area"]
    assert scores["oa"] == pytest.approx(json.loads((run / "history.json").read_text())[-1]["oa"])
    assert scores["oa"] > 0.55


@pytest.mark.parametrize(
    ("flags", "network"),
    [
        ([], "mamba"),
        (["--transformer.depth", 1], "transformer"),
        (["--inputs.clusters", 3], "transformer"),
        (["--transformer.depth", 1, "--model", "mamba"], "mamba"),
    ],
)
def test_the_network_is_mamba_unless_the_settings_are_the_transformers(
    towns, tmp_path, command, flags, network
):
    small = ["--steps", 1, "--recipe.batch_windows", 1]
    assert command("train", towns, "--out", tmp_path, *small, *flags)[0] == 0
    assert meshseg.load(tmp_path).settings.model == network
