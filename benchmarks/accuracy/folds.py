"""Cross-validation: data folders that each hold out another part of the tiles."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import meshseg
from meshseg.dataset import hold_out

_LEAST_TILES = 4  # then every fold has one to train on and one to validate


def write_folds(tiles: Sequence[Path], count: int, out: Path) -> list[Path]:
    """Each tile is in `test/` of one folder. The rest are split as a flat folder would be."""
    if not 2 <= count <= len(tiles) or len(tiles) < _LEAST_TILES:
        raise meshseg.InputError(
            f"--folds takes from 2 to the number of tiles, {len(tiles)}, "
            f"which must be at least {_LEAST_TILES}"
        )
    fold_of = dict(
        zip(tiles, np.random.default_rng(0).permutation(len(tiles)) % count, strict=True)
    )
    folders = [out / f"fold{fold}" / "data" for fold in range(count)]
    for fold, folder in enumerate(folders):
        shutil.rmtree(folder, ignore_errors=True)
        _, validation = hold_out([tile for tile in tiles if fold_of[tile] != fold])
        for number, tile in enumerate(tiles):
            split = (
                "test" if fold_of[tile] == fold else "validate" if tile in validation else "train"
            )
            meshseg.write_mesh(
                meshseg.read_mesh(tile), folder / split / f"{number}-{tile.stem}.ply"
            )
    return folders
