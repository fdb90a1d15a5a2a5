"""Random training windows. Each is a function of the seed and its number, and of nothing else.

So a resumed run sees what an unbroken one would, and two processes together see the batch that one
process would with twice the windows.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from meshseg.preparation.tile import Tile
from meshseg.preparation.windows import (
    Windows,
    cut_windows,
    join_windows,
    separate_windows,
    windows_around,
)
from meshseg.settings import Settings

_CENTRES_TRIED = 256
_WINDOWS_A_CAPTURE = 8  # in a row, on average: they are cut in one go


class Examples(NamedTuple):
    windows: Windows
    targets: Tensor  # [F]: indices into the model's classes, -1 where ignored
    seeds: tuple[int, ...]  # of each window's augmentation


_Example = tuple[Windows, np.ndarray, int]  # the same, for one window


def _joined(examples: list[_Example]) -> Examples:
    windows, targets, seeds = zip(*examples, strict=True)
    return Examples(join_windows(windows), torch.from_numpy(np.concatenate(targets)), seeds)


class WindowSampler:
    """An epoch is, in random order, as many windows of each tile as its labelled faces fill.

    Each of `tiles` is one or more captures of a place, which take turns at random.
    """

    def __init__(
        self,
        tiles: Sequence[Sequence[Tile]],
        labelled_faces: Sequence[int],
        class_ids: Sequence[int],
        settings: Settings,
    ) -> None:
        assert settings.inputs.window_faces is not None
        self.tiles, self.seed = tiles, settings.seed
        self.window_faces = settings.inputs.window_faces
        self.rare_class_power = settings.recipe.rare_class_power
        self.class_ids = np.array(class_ids)
        windows = [math.ceil(count / self.window_faces) for count in labelled_faces]
        self.epoch = np.repeat(np.arange(len(tiles)), windows)

    def examples(self, batches: Sequence[range]) -> list[Examples]:
        """The windows that have each batch's numbers. Those of one tile are cut in one go."""
        epochs, by_tile = {}, defaultdict(list)
        for number in itertools.chain(*batches):
            epoch, place = divmod(number, len(self.epoch))
            if epoch not in epochs:
                epochs[epoch] = np.random.default_rng([self.seed, 0, epoch]).permutation(self.epoch)
            tile, turn = epochs[epoch][place], number // (_WINDOWS_A_CAPTURE * len(self.tiles))
            by_tile[tile, turn if len(self.tiles[tile]) > 1 else 0].append(number)
        found: dict[int, _Example] = {}
        for (tile, turn), numbers in by_tile.items():
            captures, random = self.tiles[tile], np.random.default_rng([self.seed, 2, tile, turn])
            capture = captures[int(random.integers(len(captures)))]
            found.update(zip(numbers, self._examples_of(capture, numbers), strict=True))
        return [_joined([found[number] for number in batch]) for batch in batches]

    def _examples_of(self, tile: Tile, numbers: list[int]) -> Iterator[_Example]:
        randoms = [np.random.default_rng([self.seed, 1, number]) for number in numbers]
        tried = np.stack([random.integers(len(tile), size=_CENTRES_TRIED) for random in randoms])
        seeds = [int(random.integers(2**62)) for random in randoms]
        chosen = list(map(self._centre_among, self.targets(tile, tried), randoms))
        centres = torch.from_numpy(tried[np.arange(len(tried)), chosen])
        faces, _ = windows_around(tile, centres, torch.arange(len(centres) + 1), self.window_faces)
        windows = separate_windows(cut_windows(tile, faces))
        return zip(windows, self.targets(tile, faces.numpy()), seeds, strict=True)

    def _centre_among(self, targets: np.ndarray, random: np.random.Generator) -> int:
        """Labelled faces race, and those of a class that few of them have run faster."""
        arrivals = random.exponential(size=len(targets)).cumsum()
        slowness = np.bincount(targets + 1)[targets + 1] ** self.rare_class_power
        return int(np.where(targets >= 0, arrivals * slowness, np.inf).argmin())

    def targets(self, tile: Tile, faces: np.ndarray) -> np.ndarray:
        """Indices into the model's classes, -1 where ignored."""
        assert tile.labels is not None
        labels = tile.labels.numpy()[faces]
        places = np.searchsorted(self.class_ids, labels).clip(max=len(self.class_ids) - 1)
        return np.where(self.class_ids[places] == labels, places, -1)
