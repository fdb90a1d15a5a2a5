"""Prepared tiles on disk, keyed on their content and on the settings that shaped them."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from meshseg import __version__
from meshseg.console import progress_bar
from meshseg.digest import digest_of
from meshseg.distributed import World
from meshseg.formats import read_mesh
from meshseg.mesh.label_source import LabelSource
from meshseg.preparation.recapture import recaptured
from meshseg.preparation.tile import Tile, TileSettings, prepare_tile
from meshseg.training.survey import TileFacts


def cached_tiles(
    tiles: Sequence[tuple[TileFacts, int]],
    labels: LabelSource,
    settings: TileSettings,
    folder: Path,
    world: World,
) -> list[list[Tile]]:
    """Each tile and then as many recaptures of it as stand beside it, memory-mapped.

    The processes share out those that are not yet in `folder`.
    """

    def prepared(tile: TileFacts) -> Tile:
        mesh = read_mesh(tile.path, labels, textures=settings.appearance)
        return prepare_tile(mesh, settings, labelled=True)

    def opened(tile: TileFacts, recaptures: int) -> list[Tile]:
        key = digest_of(__version__, tile.digest, asdict(settings))
        captures = [_cached(folder / f"{key}.tile", partial(prepared, tile))]
        for number in range(recaptures):
            random = np.random.default_rng([int(tile.digest, 16), number])
            make = partial(recaptured, captures[0], settings, random)
            captures.append(_cached(folder / f"{key}-{number}.tile", make))
        return captures

    def prepare_share() -> None:
        with progress_bar(world.is_first) as progress:
            for entry in progress.track(world.share(tiles), description="Preparing tiles"):
                opened(*entry)

    world.gather(prepare_share)
    return [opened(*entry) for entry in tiles]


def _cached(path: Path, make: Callable[[], Tile]) -> Tile:
    try:
        return Tile.load(path)
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError):  # absent or damaged
        make().save(path)
        return Tile.load(path)
