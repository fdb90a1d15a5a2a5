"""How many copies of its tiles a run gets, and that it trains on them."""

from collections import Counter
from dataclasses import replace

import pytest
import torch

from meshseg.distributed import World
from meshseg.preparation.tile import TileSettings
from meshseg.presets import preset_settings
from meshseg.settings import Settings, overridden
from meshseg.training.cache import cached_tiles
from meshseg.training.sampling import WindowSampler
from meshseg.training.survey import settled, survey

WORLD = World(torch.device("cpu"))


@pytest.fixture(scope="module")
def found(towns):
    return survey(towns, Settings(), WORLD)


@pytest.mark.parametrize(
    ("tiles", "faces", "copies"),
    [
        (15, 25_000, Settings().augmentation.recaptures),
        (10, 200_000, 3),
        (40, 300_000, 0),
        (400, 100, 2),
    ],
)
def test_much_data_gets_fewer_copies(found, tiles, faces, copies):
    training = [replace(found.training[0], label_counts=Counter({1: faces}))] * tiles
    assert replace(found, training=training).recaptures(Settings()) == copies


@pytest.mark.parametrize(
    "settings",
    [
        preset_settings("mamba", "paper"),
        overridden(Settings(), {"inputs": {"features": "paper"}}),
        overridden(Settings(), {"inputs": {"whole_objects": True}}),
        overridden(Settings(up="none"), {"inputs": {"appearance": False, "whole_objects": False}}),
    ],
)
def test_no_copies_are_made_where_they_would_change_nothing_of_use(found, settings):
    assert found.recaptures(settled(settings, found)) == 0


def test_windows_come_from_every_copy_however_they_are_grouped(found, tmp_path):
    tile_settings = TileSettings.of(settled(Settings(), found), found.face_length(Settings()))
    tiles = cached_tiles(
        [(found.training[0], 2)], Settings().labels, tile_settings, tmp_path, WORLD
    )
    faces = len(tiles[0][0])
    sampler = WindowSampler(tiles, [faces], found.classes.ids, faces, seed=0)

    def total_colours(batches):
        return [int(examples.windows.texels.sum()) for examples in sampler.examples(batches)]

    batches = [range(number, number + 1) for number in range(0, 160, 4)]
    together = total_colours(batches)
    assert together == [total for batch in batches for total in total_colours([batch])]
    assert len(set(together)) == 3
    assert set(together) == {int(capture.texels.sum()) for capture in tiles[0]}
