"""Which windows a run trains on."""

import numpy as np
import pytest
import torch

from meshseg.distributed import World
from meshseg.preparation.tile import TileSettings
from meshseg.settings import Settings, overridden
from meshseg.training.cache import cached_tiles
from meshseg.training.sampling import WindowSampler
from meshseg.training.settling import settled


@pytest.fixture(scope="module")
def captures(found, tmp_path_factory):
    """A town, and two copies of it."""
    settings = TileSettings.of(settled(Settings(), found), found.face_length(Settings()))
    folder, world = tmp_path_factory.mktemp("cache"), World(torch.device("cpu"))
    return cached_tiles([(found.training[0], 2)], Settings().labels, settings, folder, world)[0]


def test_windows_come_from_every_copy_however_they_are_grouped(found, captures):
    faces = len(captures[0])
    whole = overridden(Settings(), {"inputs": {"window_faces": faces}})
    sampler = WindowSampler([captures], [faces], found.classes.ids, whole)

    def total_colours(batches):
        return [int(examples.windows.texels.sum()) for examples in sampler.examples(batches)]

    batches = [range(number, number + 1) for number in range(0, 160, 4)]
    together = total_colours(batches)
    assert together == [total for batch in batches for total in total_colours([batch])]
    assert len(set(together)) == 3
    assert set(together) == {int(capture.texels.sum()) for capture in captures}


@pytest.mark.parametrize(("power", "share"), [(0, 0.1), (0.5, 0.25), (1, 0.5)])
def test_rare_classes_centre_more_windows_and_unlabelled_faces_none(captures, power, share):
    settings = overridden(Settings(), {"recipe": {"rare_class_power": power}})
    sampler, random = WindowSampler([captures], [1], [3, 7], settings), np.random.default_rng(0)
    tried = random.choice([-1, 0, 1], (4000, 256), p=[0.5, 0.45, 0.05])
    centres = np.array([targets[sampler._centre_among(targets, random)] for targets in tried])
    assert centres.min() == 0 and centres.mean() == pytest.approx(share, abs=0.025)
