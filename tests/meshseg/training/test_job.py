import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial.transform import Rotation

import meshseg
from meshseg.mesh.classes import ClassTable, LabelClass
from meshseg.presets import preset_settings
from meshseg.training import fitting
from meshseg.training.learner import learning_rate
from tests.support.towns import TINY, tiny, town, write_towns


def history(run):
    return json.loads((run / "history.json").read_text())


@pytest.mark.parametrize("network", ["transformer", "mamba"])
def test_each_network_learns_the_town_alone(towns, tmp_path, device, network):
    alone = tiny(recipe={"classifier_share": 0, "color_vote": 0})
    model = meshseg.train(
        towns, tmp_path, config=alone, model=network, steps=80, device=str(device)
    )
    assert np.mean(model.predict(town(9)).labels == town(9).labels) > 0.9
    assert (tmp_path / "curves.png").exists()


@pytest.mark.parametrize("preset", ["paper", "base"])
@pytest.mark.parametrize("network", ["transformer", "mamba"])
def test_presets_train_and_predict(towns, tmp_path, device, network, preset):
    sizes = {name: TINY[name] for name in ("transformer", "mamba")}
    model = meshseg.train(
        towns, tmp_path, config=sizes, model=network, preset=preset, steps=1, device=str(device)
    )
    assert model.predict(town(9)).probabilities.sum(axis=1) == pytest.approx(1, abs=1e-4)
    if preset == "paper":
        assert len(model.feature_mean) == {"transformer": 16, "mamba": 9}[network]


@pytest.mark.parametrize("network", ["transformer", "mamba"])
def test_the_mixed_precision_of_gpus_trains(towns, tmp_path, monkeypatch, network):
    def first_loss(run):
        meshseg.train(towns, run, config=TINY, model=network, steps=2)
        return history(run)[0]["loss"]

    exact = first_loss(tmp_path / "exact")
    monkeypatch.setitem(fitting.PRECISIONS, "cpu", fitting.PRECISIONS["cuda"])
    assert 0 < abs(first_loss(tmp_path / "mixed") - exact) < 0.05 * exact


def test_objects_of_mixed_sizes_and_poses_are_taken_whole_at_one_size(tmp_path):
    def egg(size, seed):
        ball = trimesh.creation.icosphere(2)
        labels = (ball.triangles_center[:, 0] > 0.5).astype(int)
        pointed = ball.vertices * (1 + 2 * ball.vertices[:, :1].clip(0) ** 4)
        pose = Rotation.random(random_state=seed).as_matrix()
        return meshseg.Mesh(size * pointed @ pose, ball.faces, labels)

    for seed, size in enumerate([1, 100, 2, 200, 3]):
        meshseg.write_mesh(egg(size, seed), tmp_path / f"data/{seed}.ply")
    model = meshseg.train(tmp_path / "data", tmp_path / "run", config=TINY, steps=30)
    assert (model.settings.up, model.settings.inputs.whole_objects) == ("none", True)
    assert np.mean(model.predict(egg(1e5, 9)).labels == egg(1, 9).labels) > 0.9


def test_schedules_are_the_papers():
    recipes = [preset_settings(model, "paper").recipe for model in ("transformer", "mamba")]
    assert [learning_rate(recipes[0], at) for at in (0, 0.25, 0.5, 0.9)] == pytest.approx(
        [1e-4, 5.05e-5, 1e-6, 1e-6]
    )
    assert [
        learning_rate(recipes[1], epoch / 600) for epoch in (0, 359, 360, 560)
    ] == pytest.approx([1.5e-3, 1.5e-3, 1.5e-4, 1.5e-5])


def test_sparse_ids_absent_classes_and_unlabelled_windows_train(tmp_path):
    def relabelled(mesh):
        labels = np.array([0, 2, 6, 65, -1, -1])[mesh.labels]
        labels[300:] = -1
        return replace(mesh, labels=labels, classes=ClassTable())

    data = write_towns(tmp_path / "data", relabelled)
    meshseg.write_mesh(
        replace(town(7), labels=np.full(len(town(7).faces), 65), classes=ClassTable()),
        data / "validate/x.ply",
    )
    model = meshseg.train(data, tmp_path / "run", config=tiny(inputs={"window_faces": 64}), steps=6)
    assert model.classes.ids == [2, 6, 65]
    assert all(tensor.isfinite().all() for tensor in model.state_dict().values())


@pytest.mark.parametrize("network", ["transformer", "mamba"])
def test_untextured_meshes_in_a_flat_folder_are_split_and_learned(tmp_path, capsys, network):
    def bare(mesh):
        return meshseg.Mesh(mesh.vertices, mesh.faces, mesh.labels)

    data = write_towns(tmp_path / "data", bare, [("", range(3))])
    model = meshseg.train(data, tmp_path / "run", config=TINY, model=network, steps=2, up="none")
    assert "Validation tiles: town" in capsys.readouterr().err
    assert len(model.predict(bare(town(9))).labels) == len(town(9).faces)


def test_vertex_colours_that_spell_the_labels_stop_training(tmp_path):
    def painted(mesh):
        colors = np.zeros((len(mesh.vertices), 3), np.uint8)
        colors[mesh.faces] = np.array(mesh.classes.colors)[mesh.labels - 1, None]
        return meshseg.Mesh(mesh.vertices, mesh.faces, mesh.labels, vertex_colors=colors)

    with pytest.raises(meshseg.InputError, match="only spell its labels"):
        meshseg.train(write_towns(tmp_path / "data", painted), tmp_path / "run", steps=1)


@pytest.mark.parametrize("classifier_share", [0, 1])
def test_a_fourth_channel_is_learned_from(tmp_path, classifier_share):
    def infrared(mesh):
        pixels = mesh.atlases[0].decode()
        measured = np.dstack([np.full_like(pixels, 128), pixels[..., 2]])
        return replace(mesh, atlases=[meshseg.Atlas.from_array("infrared.png", measured)])

    config = tiny(inputs={"channels": 4}, recipe={"classifier_share": classifier_share})
    model = meshseg.train(
        write_towns(tmp_path / "data", infrared), tmp_path / "run", config=config, steps=60
    )
    lawn = town(9).labels == 2
    assert np.mean((model.predict(infrared(town(9))).labels == 2) == lawn) > 0.95
    with pytest.raises(meshseg.InputError, match="fourth channel"):
        model.predict(town(9))


def test_a_shared_cache_is_reused_until_labels_are_edited(towns, tmp_path):
    def cached_after(name):
        meshseg.train(data, tmp_path / name, config=TINY, steps=8, cache=tmp_path / "cache")
        return {path.stat().st_ino for path in (tmp_path / "cache").iterdir()}

    data = shutil.copytree(towns, tmp_path / "data")
    first = cached_after("a")
    assert len(first) == 4 + 2 * TINY["augmentation"]["recaptures"]  # of the training tiles
    assert cached_after("b") == first
    meshseg.write_mesh(
        replace(town(2), labels=np.ones_like(town(2).labels)), data / "validate/town2.ply"
    )
    assert len(cached_after("c") - first) == 1
    assert history(tmp_path / "c")[-1]["oa"] != history(tmp_path / "b")[-1]["oa"]


@pytest.mark.parametrize(("unvalidated", "steps"), [(2, [2, 3, 4, 5]), (99, [3, 4, 5])])
def test_validation_waits_for_half_way_or_for_enough_steps(towns, tmp_path, unvalidated, steps):
    config = tiny(recipe={"validations": 5, "unvalidated_steps": unvalidated})
    meshseg.train(towns, tmp_path, config=config, steps=5)
    assert [row["step"] for row in history(tmp_path)] == steps


def test_minutes_end_the_run(towns, tmp_path):
    meshseg.train(towns, tmp_path, config=TINY, minutes=0.01)
    assert history(tmp_path)[-1]["progress"] == 1


def test_fine_tuning_keeps_the_body_and_the_rows_of_known_classes(model, model_path, tmp_path):
    classes = ClassTable([LabelClass(7, "Tree"), LabelClass(20, "other")])
    data = write_towns(
        tmp_path / "data",
        lambda m: replace(m, labels=np.where(m.labels == 5, 7, 20), classes=classes),
    )
    frozen = {"learning_rate": 1e-12}
    tuned = meshseg.train(data, tmp_path / "run", from_model=model_path, steps=1, recipe=frozen)
    assert tuned.classes.ids == [7, 20]
    assert (model.settings.recipe.weight_decay, tuned.settings.recipe.weight_decay) == (1.5, 0.2)
    assert torch.allclose(tuned.network.head.weight[0], model.network.head.weight[4])
    assert torch.allclose(tuned.network.cluster_token, model.network.cluster_token)
    with pytest.raises(meshseg.InputError, match="does not fit"):
        meshseg.train(
            data, tmp_path / "wide", from_model=model_path, steps=1, transformer={"width": 64}
        )
