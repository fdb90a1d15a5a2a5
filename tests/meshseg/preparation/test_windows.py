from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from meshseg import Mesh
from meshseg.preparation.augmentation import augment
from meshseg.preparation.batch import make_batch
from meshseg.preparation.surface import Surface
from meshseg.preparation.tile import Tile, TileSettings, prepare_tile
from meshseg.preparation.windows import (
    covering_windows,
    cut_windows,
    join_windows,
    separate_windows,
    windows_around,
)
from meshseg.presets import preset_settings
from meshseg.settings import overridden
from tests.support.towns import town

SMALL = overridden(preset_settings("transformer"), {"up": "z"})


def tile_of(mesh, settings=SMALL):
    return prepare_tile(mesh, TileSettings.of(settings, 1.0))


@pytest.fixture(scope="module")
def tile():
    return tile_of(town())


def windows_of(tile, *spans):
    return join_windows([cut_windows(tile, torch.arange(*span)[None]) for span in spans])


@given(st.integers(1, 700), st.integers(16, 300), st.integers(1, 9))
def test_windows_have_one_size_and_cover_every_face(faces, size, distinct_points):
    random = np.random.default_rng(faces)
    mesh = Mesh(
        random.normal(size=(distinct_points, 3)), random.integers(distinct_points, size=(faces, 3))
    )
    covers = covering_windows(tile_of(mesh), size, 1.2, 3)
    members, weights = map(torch.cat, zip(*covers, strict=True))
    assert {len(set(window)) for window in members.tolist()} == {min(size, faces)}
    assert set(members[weights == 1].tolist()) == set(range(faces))


def test_a_window_holds_the_nearest_faces(tile):
    distances = (tile.positions.T - tile.positions[:, 77]).norm(dim=1)
    (faces,) = windows_around(tile, torch.tensor([77]), torch.arange(2), 300).faces.tolist()
    assert set(faces) == set(distances.argsort(stable=True)[:300].tolist())


def test_windows_cut_together_are_those_cut_alone(tile):
    together = cut_windows(tile, torch.stack([torch.arange(200), torch.arange(150, 350)]))
    torch.testing.assert_close(together, windows_of(tile, (200,), (150, 350)), rtol=0, atol=0)
    alone = [windows_of(tile, (200,)), windows_of(tile, (150, 350))]
    torch.testing.assert_close(separate_windows(together), alone, rtol=0, atol=0)
    corners = together.vertices[together.faces[200:]] - tile.vertices[tile.faces[150:350]]
    assert corners.std(dim=(0, 1)).max() < 1e-5  # the second window has only moved


def test_each_face_keeps_its_own_texels(tile):
    window = windows_of(tile, (5, len(tile), 7))
    means = [
        part[:, :3].float().mean(0)
        for part in window.texels.split(window.texel_offsets.diff().tolist())
    ]
    assert np.allclose(torch.stack(means), town().face_colors()[tile.order[5::7]], atol=1e-3)


def test_a_saved_tile_is_mapped_back_unchanged(tile, tmp_path):
    tile.save(tmp_path / "tile")
    for ours, loaded in zip(
        vars(tile).values(), vars(Tile.load(tmp_path / "tile")).values(), strict=True
    ):
        assert np.array_equal(ours, loaded)


def test_height_above_the_ground_is_in_the_context(tile):
    heights = tile.vertices[tile.faces][..., 2].mean(dim=1).numpy()
    assert np.expm1(tile.shape_context[:, -2].double().numpy()) == pytest.approx(heights, abs=0.2)


def test_spinning_and_mirroring_keep_up_up(tile, device):
    window = windows_of(tile, (300,), (300, 500)).to(device)
    before = Surface.of(window.vertices, window.faces)
    for seed in range(6):
        changed = augment(window, SMALL, [seed, seed + 9])
        after = Surface.of(changed.vertices, changed.faces)
        assert torch.allclose(after.normals[:, 2], before.normals[:, 2], atol=1e-3)
        assert not torch.allclose(after.normals[:, 0], before.normals[:, 0], atol=1e-3)


@pytest.mark.parametrize("spacing", [None, 1.5])
def test_a_window_is_augmented_alike_whatever_shares_its_batch(device, spacing):
    changes = {"augmentation": {"texture_dropout": 0.5, "noise": 0.1}}
    tile = prepare_tile(town(), replace(TileSettings.of(SMALL, 1.0), sample_spacing=spacing))
    settings, spans = overridden(SMALL, changes), [(n, 2 * n) for n in range(50, 350, 50)]
    together = augment(windows_of(tile, *spans).to(device), settings, range(6))
    alone = [augment(windows_of(tile, s).to(device), settings, [n]) for n, s in enumerate(spans)]
    torch.testing.assert_close(together, join_windows(alone))
    coloured = [
        {bool(x.any()) for x in (one.texels, one.color_context, one.color_spread)} for one in alone
    ]
    assert set(map(frozenset, coloured)) == {frozenset([False]), frozenset([True])}


@pytest.mark.parametrize("model", ["transformer", "mamba"])
def test_tokens_lead_back_to_their_faces(tile, device, model):
    windows = windows_of(tile, (700,), (900, 1000)).to(device)
    batch = make_batch(windows, overridden(SMALL, {"model": model}), 1.0)
    values = torch.arange(800.0, device=device)[:, None]
    assert torch.equal(batch.to_faces(batch.to_tokens(values)), values)
    assert batch.to_tokens(values)[:700].max() == 699  # windows do not mix


def test_a_face_takes_its_samples_or_else_the_nearest_one(device):
    settings = overridden(preset_settings("mamba", "paper"), {"inputs": {"sample_spacing": 1.5}})
    tile = tile_of(town(), settings)
    batch = make_batch(windows_of(tile, (len(tile),)).to(device), settings, 1.0)
    samples = batch.samples
    found = batch.to_faces(samples.points[batch.order])
    bare = samples.offsets.diff() == 0
    nearest = (samples.centroids[bare, None] - samples.points).norm(dim=2).amin(dim=1)
    assert 0 < bare.sum() < len(bare)
    assert torch.allclose((found - samples.centroids)[bare].norm(dim=1), nearest, atol=1e-5)
    assert (found - samples.centroids)[~bare].norm(dim=1).max() < 0.1
