import shutil
import threading
from dataclasses import replace

import numpy as np
import pytest

import meshseg
from meshseg import prediction
from tests.support.towns import TINY, town


@pytest.fixture
def tiles(towns, tmp_path):
    return shutil.copytree(towns / "validate", tmp_path / "tiles")


def stamps(paths):
    return [path.stat().st_ino for path in paths]  # an atomic write makes a new file


def test_output_keeps_faces_and_coordinates_and_opens_textured(
    model_path, tiles, tmp_path, command
):
    assert command("predict", model_path, tiles, "--out", tmp_path / "out")[:2] == (0, "")
    source, output = (meshseg.read_mesh(f / "town2.ply") for f in (tiles, tmp_path / "out"))
    assert output.vertices.tobytes() == source.vertices.tobytes()
    assert np.array_equal(output.faces, source.faces)
    result = meshseg.load(model_path).predict(source)
    assert np.array_equal(output.labels, result.labels)
    assert np.array_equal(output.confidence, result.confidence)
    viewer = pytest.importorskip("pymeshlab").MeshSet()
    viewer.load_new_mesh(str(output.path))
    assert viewer.current_mesh().texture(0).width() == source.atlases[0].size[0]


@pytest.mark.parametrize("format", ["ply", "glb", "cloudcompare", "npy"])
def test_every_format_scores_alike(model, tiles, tmp_path, format):
    (output,) = meshseg.predict(model, tiles / "town2.ply", tmp_path / "out", format=format)
    expected = np.mean(model.predict(town(2)).labels == town(2).labels)
    assert meshseg.evaluate(output, tiles)["faces"]["oa"] == pytest.approx(expected, abs=2e-3)


def test_only_tiles_whose_input_model_or_output_changed_are_redone(model, towns, tiles, tmp_path):
    def redone(model=model):
        before = stamps(outputs)
        assert meshseg.predict(model, tiles, tmp_path / "out") == outputs
        return [a != b for a, b in zip(before, stamps(outputs), strict=True)]

    outputs = meshseg.predict(model, tiles, tmp_path / "out")
    assert redone() == [False, False]
    tiles = tiles.rename(tmp_path / "moved")
    assert redone() == [False, False]
    outputs[0].unlink()
    assert meshseg.predict(model, tiles, tmp_path / "out") == outputs
    texture = meshseg.read_mesh(tiles / "town2.ply").files[1]
    texture.write_bytes(texture.read_bytes() + b"\0")
    assert redone() == [True, False]
    assert redone(meshseg.train(towns, tmp_path / "run", config=TINY, steps=1)) == [True, True]


def test_an_output_edited_by_hand_is_kept_when_its_tile_is_redone(model, tiles, tmp_path):
    (output,) = meshseg.predict(model, tiles / "town2.ply", tmp_path / "out")
    whole = output.read_bytes()
    output.write_bytes(b"corrected")
    meshseg.predict(model, tiles / "town2.ply", tmp_path / "out")
    assert output.read_bytes() == whole
    assert output.with_name("town2.ply.1.bak").read_bytes() == b"corrected"


def test_bad_tiles_are_listed_and_stop_no_other(model_path, tiles, tmp_path, command):
    (tiles / "cut.ply").write_bytes((tiles / "town2.ply").read_bytes()[:5000])
    texture = meshseg.read_mesh(tiles / "town2.ply").files[1]
    texture.unlink()
    status, _, errors = command("predict", model_path, tiles, "--out", tmp_path / "out")
    listed = errors[errors.index("2 of 3 tiles failed") :]
    assert status == 1
    assert "cut.ply" in listed and texture.name in listed and "Traceback" not in errors
    assert [path.name for path in (tmp_path / "out").glob("*.ply")] == ["town3.ply"]


def test_the_next_tile_is_read_and_the_last_written_during_labelling(
    model, tiles, tmp_path, monkeypatch
):
    both_busy = threading.Barrier(2, timeout=30)

    def meeting(owner, name, call):
        function, calls = getattr(owner, name), []

        def wrapper(*args, **kwargs):
            calls.append(None)
            if len(calls) in call:
                both_busy.wait()
            return function(*args, **kwargs)

        monkeypatch.setattr(owner, name, wrapper)

    meeting(type(model), "predict", {1, 2})
    meeting(prediction, "read_mesh", {2})
    meeting(prediction, "write_labelled", {1})
    for seed, output in zip((2, 3), meshseg.predict(model, tiles, tmp_path / "out"), strict=True):
        assert np.array_equal(meshseg.read_mesh(output).vertices, town(seed).vertices)


@pytest.mark.parametrize("limit", ["_MOST_OVERLAPPED_FACES", "_MOST_OVERLAPPED_BYTES"])
def test_a_large_tile_is_written_before_the_next_is_read(
    model, tiles, tmp_path, monkeypatch, limit
):
    written = []

    def read_mesh(*args):
        written.append(len(list(tmp_path.glob("out/*.ply"))))
        return meshseg.read_mesh(*args)

    monkeypatch.setattr(prediction, limit, 100)
    monkeypatch.setattr(prediction, "read_mesh", read_mesh)
    meshseg.predict(model, tiles, tmp_path / "out")
    assert written == [0, 1]


def test_a_write_that_fails_in_the_background_is_listed(model, tiles, tmp_path, monkeypatch):
    def write_labelled(mesh, output, *args, **kwargs):
        if output.stem == "town2":
            raise OSError("the disk is full")
        write(mesh, output, *args, **kwargs)

    write = prediction.write_labelled
    monkeypatch.setattr(prediction, "write_labelled", write_labelled)
    with pytest.raises(prediction.FailedTilesError, match=r"town2\.ply: .*is full") as caught:
        meshseg.predict(model, tiles, tmp_path / "out")
    assert caught.value.outputs == list(tmp_path.glob("out/*.ply")) == [tmp_path / "out/town3.ply"]


def test_inputs_and_other_files_are_never_overwritten(model, tiles, tmp_path):
    other = shutil.copytree(tiles, tmp_path / "other")
    (tmp_path / "link").symlink_to(tiles)
    before = stamps(sorted(tmp_path.glob("*/*.ply")))
    for out in (tiles, tmp_path / "link", other):
        with pytest.raises(prediction.FailedTilesError, match="2 of 2"):
            meshseg.predict(model, tiles, out)
    assert stamps(sorted(tmp_path.glob("*/*.ply"))) == before


def test_inputs_of_one_name_never_collide_in_one_call_or_over_two(model, tmp_path):
    sources = [tmp_path / folder / "tile.ply" for folder in ("north", "south", "old/south")]
    for seed, source in enumerate(sources):
        meshseg.write_mesh(replace(town(seed), labels=None), source)
    together = meshseg.predict(model, sources, tmp_path / "a")
    apart = [meshseg.predict(model, source, tmp_path / "b")[0] for source in sources]
    assert [path.name for path in together[:2]] == ["north_tile.ply", "south_tile.ply"]
    assert meshseg.predict(model, sources, tmp_path / "b") == apart
    for outputs in (together, apart):
        for seed, output in enumerate(outputs):
            assert np.array_equal(meshseg.read_mesh(output).face_colors(), town(seed).face_colors())


def test_a_rerun_neither_labels_its_own_outputs_nor_trusts_one_without_textures(
    model, tiles, tmp_path
):
    outputs = meshseg.predict(model, tmp_path, tmp_path / "out")
    shutil.rmtree(tmp_path / "out/textures")
    assert meshseg.predict(model, tmp_path, tmp_path / "out") == outputs
    assert meshseg.read_mesh(outputs[0]).atlases


def test_predictions_are_never_put_where_true_labels_are_looked_for(model, tiles):
    with pytest.raises(prediction.FailedTilesError, match="true labels"):
        meshseg.predict(model, tiles, tiles, format="npy")


def test_two_predictions_of_one_tile_are_not_scored_by_chance(model, tiles, tmp_path):
    for format in ("ply", "npy"):
        meshseg.predict(model, tiles, tmp_path / "out", format=format)
    with pytest.raises(meshseg.InputError, match="both match"):
        meshseg.evaluate(tmp_path / "out", tiles)
