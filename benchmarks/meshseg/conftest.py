import functools
import math
import shutil

import pytest

from benchmarks.terrain import write_terrain


@pytest.fixture
def folder(tmp_path):
    """Emptied afterwards, so that gigabytes do not pile up or wait for the disk."""
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.fixture(scope="session")
def terrain_file(tmp_path_factory):
    """`terrain_file(faces)` is written once, alone in its folder but for its JPEG."""
    root = tmp_path_factory.mktemp("terrain")

    @functools.cache
    def path_of(faces):
        side = 16 * round(256 * math.sqrt(faces / 300_000))
        return write_terrain(root / str(faces) / "tile.ply", faces, side)

    yield path_of
    shutil.rmtree(root)
