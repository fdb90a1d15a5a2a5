import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import trimesh

import meshseg
from benchmarks import stability
from meshseg.town import generate_town
from tests.support.towns import town


def agreement(model, mesh, other, **options):
    return np.mean(model.predict(mesh).labels == model.predict(other, **options).labels)


def test_an_unseen_town_is_labelled_from_both_texture_and_shape(model):
    mesh = generate_town(9)
    result = model.predict(mesh)
    assert result.probabilities.sum(axis=1) == pytest.approx(1, abs=1e-5)
    assert all(np.mean(result.labels[mesh.labels == i] == i) > 0.8 for i in range(1, 6))


def test_prediction_repeats_bit_for_bit(model):
    assert np.array_equal(*(model.predict(town(5)).probabilities for _ in range(2)))


def test_labels_survive_another_origin_batch_unit_and_up_axis(model):
    mesh = town(5)
    local = mesh.vertices - mesh.vertices.mean(axis=0)
    assert agreement(model, mesh, replace(mesh, vertices=local)) == 1
    assert agreement(model, mesh, replace(mesh, vertices=local.astype("f4"))) >= 0.99
    assert agreement(model, mesh, mesh, memory=1e-6) >= 0.99
    assert agreement(model, mesh, replace(mesh, vertices=local * 1000), scale=0.001) >= 0.99
    assert (
        agreement(model, mesh, replace(mesh, vertices=local[:, [0, 2, 1]] * [1, 1, -1]), up="y")
        == 1
    )


def test_labels_survive_unwelding_and_reordering(model):
    mesh = town(5)
    order = np.random.default_rng(0).permutation(len(mesh.faces))
    corners = mesh.vertices[mesh.faces[order]].reshape(-1, 3)
    loose = replace(
        mesh, vertices=corners, faces=np.arange(len(corners)).reshape(-1, 3), uv=mesh.uv[order]
    )
    assert np.mean(model.predict(loose).labels == model.predict(mesh).labels[order]) >= 0.99


def test_a_tile_inside_a_larger_mesh_scores_as_it_does_alone(model):
    found = stability.measure(model, [town(5), town(6)])
    assert found["OA inside"] == pytest.approx(found["OA alone"], abs=0.01)
    assert found["labels kept with another format"] >= 0.99


def test_millimetres_for_metres_names_the_setting(model):
    mesh = town()
    with pytest.raises(meshseg.InputError, match=r"--scale 0\.001"):
        model.predict(replace(mesh, vertices=mesh.vertices * 1000))


def test_a_town_on_its_side_names_the_setting(model):
    mesh = town()
    lying = (mesh.vertices - mesh.vertices[0])[:, [0, 2, 1]] * [1, 1, -1]
    with pytest.raises(meshseg.InputError, match="--up y"):
        model.predict(replace(mesh, vertices=lying))


def test_untextured_faces_are_labelled_but_an_untextured_mesh_is_refused(model):
    mesh = town(5)
    bare = mesh.labels == 4
    result = model.predict(replace(mesh, face_atlas=np.where(bare, -1, 0)))
    assert np.isfinite(result.probabilities).all()
    with pytest.raises(meshseg.InputError, match="no texture"):
        model.predict(meshseg.Mesh(mesh.vertices, mesh.faces))


@pytest.mark.parametrize(
    "faces",
    [[[0, 1, 2]], [[0, 0, 0]], [[0, 1, 2]] * 3000, [[0, 1, 2], [0, 1, 3], [1, 0, 4], [2, 2, 3]]],
    ids=["one", "a point", "repeated", "three on an edge"],
)
def test_every_face_of_an_odd_mesh_gets_probabilities(model, faces):
    vertices = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [0, -1, 0], [1e7, 0, 0]]
    mesh = meshseg.Mesh(vertices, faces, vertex_colors=np.full((6, 3), 99, np.uint8))
    assert model.predict(mesh).probabilities.sum(axis=1) == pytest.approx(np.ones(len(faces)))


def test_triangles_of_one_polygon_agree(model):
    mesh = town(5)
    result = model.predict(replace(mesh, polygons=np.arange(len(mesh.faces)) // 2))
    assert np.array_equal(result.probabilities[::2], result.probabilities[1::2])


def test_a_trimesh_is_taken(model):
    ball = trimesh.creation.icosphere(2, radius=3)
    ball.visual.vertex_colors = (88, 132, 62, 255)
    assert model.predict(ball).labels.shape == (len(ball.faces),)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_file_that_is_no_model_is_named_and_never_run(model_path, tmp_path):
    whole = model_path.read_bytes()
    for content in (pickle.dumps(Trap(tmp_path / "ran")), whole[:-10], b""):
        (tmp_path / "bad.safetensors").write_bytes(content)
        with pytest.raises(meshseg.InputError, match=r"bad\.safetensors: is not a whole"):
            meshseg.load(tmp_path / "bad.safetensors")
    assert not (tmp_path / "ran").exists()


def test_a_newer_format_says_to_upgrade(tmp_path):
    safetensors.torch.save_file({}, tmp_path / "m", {"meshseg": json.dumps({"format_version": 99})})
    with pytest.raises(meshseg.InputError, match="upgrade"):
        meshseg.load(tmp_path / "m")


def test_the_callers_autocast_does_not_change_a_prediction(model):
    expected = model.predict(town(9)).probabilities
    with torch.autocast("cpu", torch.bfloat16):
        assert np.array_equal(model.predict(town(9)).probabilities, expected)
