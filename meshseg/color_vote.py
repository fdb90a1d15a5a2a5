"""Nearby faces of like colour vote on each other's labels.

A new place has its own shade of roof or lawn, which training could not teach. Faces of that shade
which the model is sure of carry those that it is not. This is mean-field inference on two
bilateral grids: one of a face's own colour, and one of the colour just around it.
"""

import torch
from torch import Tensor

from meshseg.face_classifier import softmax
from meshseg.preparation.chunks import chunks
from meshseg.preparation.color_spread import tones
from meshseg.preparation.geometry import OFF_GRID
from meshseg.preparation.tile import Tile
from meshseg_kernels import CellGrid, pool_blocks
from meshseg_kernels.grids.op import LAST_CELL

_ROUNDS = 3
_DISTRICT_LENGTH = 56  # in face lengths
_TONE_STEPS = (0.07, 0.012, 0.024)
_BINS = 256  # of each tone, in each district
_SHIFTS = (OFF_GRID / 2, (1 + OFF_GRID) / 2)  # no border of one grid is a border of the other
_LEAST_PROBABILITY = 1e-20


class ColorVote:
    """Who votes with whom in a tile that has `local` colour features."""

    def __init__(self, tile: Tile, face_length: float) -> None:
        assert tile.color_context is not None
        colors, side = tile.color_context.unbind(1)[:2], _DISTRICT_LENGTH * face_length
        self.textured = colors[0][:, -1:] > 0
        self.grids = [
            _grid(tile.positions, level, self.textured, side, shift)
            for level, shift in zip(colors, _SHIFTS, strict=True)
        ]

    def __call__(self, probabilities: Tensor, strength: float) -> Tensor:
        """Each face's `probabilities` [F, classes], times its peers' to the power `strength`.

        Faces without texture keep theirs.
        """
        if not strength:
            return probabilities
        voted = probabilities.clone()
        # Each round counts the same evidence again. At the default strength, this last temperature
        # brings the mean confidence on held-out tiles close to their accuracy.
        for temperature in [1.0] * (_ROUNDS - 1) + [1 + _ROUNDS * strength]:
            tallies = [_log(pool_blocks(voted, grid).float()) for grid in self.grids]
            for rows in chunks(voted):
                logits = _log(probabilities[rows])
                for tally, grid in zip(tallies, self.grids, strict=True):
                    logits.add_(
                        tally.index_select(0, grid.cell_of[rows]), alpha=strength / len(tallies)
                    )
                voted[rows] = softmax(logits.div_(temperature))
        return torch.where(self.textured, voted, probabilities, out=voted)


def _log(values: Tensor) -> Tensor:
    return values.clamp(min=_LEAST_PROBABILITY).log_()


def _grid(
    positions: Tensor, colors: Tensor, textured: Tensor, side: float, shift: float
) -> CellGrid:
    """Each axis counts districts along one direction and, within a district, bins of one tone.

    So a block holds the faces of one district whose three tones are at most a bin apart. The last
    bin stays empty, which keeps districts apart, and the first is for faces without texture.
    """
    cells = positions.new_empty(len(colors), 3, dtype=torch.int32)
    steps = positions.new_tensor(_TONE_STEPS)[:, None]
    for rows in chunks(cells):
        bins = tones(colors[rows].T.contiguous().float()).div_(steps).add_(_BINS // 2 + shift)
        bins = bins.clamp_(2, _BINS - 2).int().mul_(textured[rows].T)
        districts = (positions[:, rows] / side).add_(shift).clamp_(max=LAST_CELL // _BINS - 1)
        cells[rows] = bins.add_(districts.int(), alpha=_BINS).T
    return CellGrid.build(cells)
