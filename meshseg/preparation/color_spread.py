"""How colour varies around a face: what tells a tree from a lawn, or a roof from a road.

Every column is a ratio or a difference of logarithms, so exposure changes it little.
"""

import torch
from torch import Tensor

from meshseg.preparation.chunks import chunks
from meshseg_kernels import CellGrid, pool_blocks

_LEAST_DEVIATIONS = (0.02, 0.005, 0.005, 0.02)  # of the four values: about the noise of a JPEG
_LEAST_RELIEF = 0.1  # in face lengths


def spread_terms(colors: Tensor, channels: int, heights: Tensor) -> Tensor:
    """[F,14], to be summed over blocks; zero for a face without texture.

    `colors` is from `own_colors`. The columns are 1, four values (log brightness, greenness,
    blueness and log contrast), their squares, the first one's cube, the height, and the height
    times the first three.
    """
    terms = heights.new_empty(len(colors), 14)
    for rows in chunks(terms):
        terms[rows] = _terms(colors[rows].T.contiguous().float(), channels, heights[None, rows]).T
    return terms


def tones(planes: Tensor, *more: Tensor) -> Tensor:
    """Log brightness, greenness and blueness, from colours [C,F]; then `more` over brightness."""
    red, green, blue = planes[:3]
    light = (red + green + blue) / 3
    values = torch.stack([(light + 0.05).log(), green - (red + blue) / 2, blue - red, *more])
    values[1:] /= light + 0.1
    return values


def _terms(planes: Tensor, channels: int, heights: Tensor) -> Tensor:
    values = tones(planes, planes[channels] + 0.004)
    values[3].log_()
    terms = [torch.ones_like(heights), values, values**2, values[:1] ** 3, heights]
    return torch.cat([*terms, heights * values[:3]]).mul_(planes[-1])


def color_spread(terms: Tensor, grid: CellGrid, relief: Tensor | None) -> Tensor:
    """float16 [F, 6 or 9], over each face's block.

    The face's brightness in deviations from the mean, the brightness's skew, and each value's
    deviation. With `relief` [cells], the deviation of height, also how colour changes with height.
    """
    sums = pool_blocks(terms, grid)
    of_cells = sums.new_empty(len(sums), 6 if relief is None else 9, dtype=torch.float16)
    light = terms.new_empty(len(sums), 2)
    for rows in chunks(sums):
        found = _of_cells(sums[rows].T.contiguous(), None if relief is None else relief[rows])
        light[rows], of_cells[rows, 1:] = found[:2].T, found[2:].T
    del sums
    spread = of_cells.index_select(0, grid.cell_of)
    for rows in chunks(spread):
        mean, deviation = light.index_select(0, grid.cell_of[rows]).unbind(1)
        spread[rows, 0] = (terms[rows, 1] - terms[rows, 0] * mean) / deviation
    return spread


def _of_cells(sums: Tensor, relief: Tensor | None) -> Tensor:
    """From [14, cells]: the brightness's mean and deviation, then the columns that faces share."""
    moments = sums[1:] / sums[0].clamp(min=1)
    means, squares, cube, height, products = moments.split([4, 4, 1, 1, 3])
    least = means.new_tensor(_LEAST_DEVIATIONS)[:, None]
    deviations = (squares - means**2).clamp(min=0).sqrt() + least
    skew = (cube - 3 * means[0] * squares[0] + 2 * means[0] ** 3) / deviations[0] ** 3
    columns = [means[:1], deviations[:1], skew, (deviations / least).log()]
    if relief is not None:
        columns.append((products - height * means[:3]) / (relief + _LEAST_RELIEF))
    return torch.cat(columns)
