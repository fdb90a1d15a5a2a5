"""Statistics of each face's surroundings, at several distances.

They are measured once on the whole tile, on sparse grids anchored to the mesh: a face's
surroundings are the block of 3 x 3 x 3 cells around its own. None changes when the mesh turns
about the up axis, so they hold for every augmented window.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshseg.preparation.chunks import chunks
from meshseg.preparation.color_spread import color_spread
from meshseg.preparation.geometry import OFF_GRID
from meshseg.preparation.surface import Surface, dot
from meshseg_kernels import CellGrid, pool_blocks, texel_moments
from meshseg_kernels.grids.op import LAST_CELL

CELL_LENGTHS = (1.5, 4.0, 12.0)  # in face lengths


class Facets(NamedTuple):
    """A whole tile's `Surface`, without the corners that would be most of its memory."""

    centroids: Tensor  # float64
    normals: Tensor  # float32
    areas: Tensor  # float32

    @classmethod
    def of(cls, vertices: Tensor, faces: Tensor) -> "Facets":
        normals = torch.empty(len(faces), 3, device=faces.device)
        facets = cls(vertices.new_empty(len(faces), 3), normals, normals.new_empty(len(faces)))
        for rows in chunks(faces):
            for whole, part in zip(facets, Surface.of(vertices, faces[rows])[1:], strict=True):
                whole[rows] = part
        return facets


def own_colors(texels: Tensor, offsets: Tensor) -> Tensor:
    """[F, C+2]: each face's channel means, its deviation of brightness, and 1 if it has texels."""
    colors = texels.new_empty(len(offsets) - 1, texels.shape[1] + 2, dtype=torch.float16)
    for rows in chunks(colors):
        bounds = offsets[rows.start : rows.stop + 1]
        start, stop = bounds[:: len(bounds) - 1].tolist()
        means, covariances = texel_moments(texels[start:stop], bounds - start)
        variance = brightness(brightness(covariances[:, :3]))
        colors[rows] = _with_deviation(means, variance, bounds.diff() > 0)
    return colors


def brightness(colors: Tensor) -> Tensor:
    return (colors[..., 0] + colors[..., 1] + colors[..., 2]) / 3


def _with_deviation(means: Tensor, variance: Tensor, present: Tensor) -> Tensor:
    return torch.column_stack([means, variance.clamp(min=0).sqrt(), present.to(means.dtype)])


class Surroundings(NamedTuple):
    """All float16."""

    shape_context: Tensor  # [F,G]
    color_context: Tensor | None  # [F, 1 + scales, C+2]
    color_spread: Tensor | None  # [F,S]


def surroundings(
    facets: Facets,
    colors: Tensor | None,
    terms: Tensor | None,
    *,
    length: float,
    upright: bool,
    relief: bool,
) -> Surroundings:
    """`colors` is from `own_colors` and `terms` from `spread_terms`.

    With `relief`, which needs `upright`, the spread of colour includes its change with height.
    """
    sides = [cell_length * length for cell_length in CELL_LENGTHS]
    columns = (_grid(facets.centroids[:, :2], side) for side in sides if upright)
    heights = [_height_gaps(grid, facets, length) for grid in columns]  # before memory fills
    shape_terms = _shape_terms(facets, length)
    shapes, spreads, palettes = [], [], [] if colors is None else [colors]
    for side in sides:
        grid = _grid(facets.centroids, side)
        blocks = pool_blocks(shape_terms, grid)
        blocks[:, 1:] /= blocks[:, :1]
        deviation = (blocks[:, 7] - blocks[:, 3].square()).clamp(min=0).sqrt()  # of height
        shapes.append(_shape_statistics(blocks, deviation if upright else None, grid, facets, side))
        del blocks
        if terms is not None:
            spreads.append(color_spread(terms, grid, deviation / length if relief else None))
        if colors is not None:
            palettes.append(_color_statistics(grid, colors))
        del grid
    del shape_terms
    shapes += heights
    del heights
    return Surroundings(
        _joined(torch.cat, shapes), _joined(torch.stack, palettes), _joined(torch.cat, spreads)
    )


def _grid(points: Tensor, side: float) -> CellGrid:
    return CellGrid.build((points / side).add_(OFF_GRID).clamp_(max=LAST_CELL).int())


def _joined(join: Callable[..., Tensor], parts: list[Tensor]) -> Any:
    """Side by side, or None without parts. The list is emptied, which frees them."""
    joined = join(parts, dim=1) if parts else None
    parts.clear()
    return joined


def _shape_terms(facets: Facets, length: float) -> Tensor:
    """[F,9]: area, then area-weighted position, normal, height squared and |normal's z|."""
    terms = facets.centroids.new_empty(len(facets.areas), 9)
    for rows in chunks(terms):
        part, position, normal = terms[rows], facets.centroids[rows], facets.normals[rows]
        part[:, 0], part[:, 1:4], part[:, 4:7] = 1, position, normal
        part[:, 7], part[:, 8] = position[:, 2].square(), normal[:, 2].abs()
        part *= facets.areas[rows, None].double() + 1e-8 * length**2
    return terms


def _shape_statistics(
    blocks: Tensor, relief: Tensor | None, grid: CellGrid, facets: Facets, side: float
) -> Tensor:
    """How each face lies in its block, and how rough and crowded the block is."""
    areas, upright = blocks[:, 0], relief is not None
    centres, normals = blocks[:, 1:4].contiguous(), blocks[:, 4:7].float()
    of_cells = centres.new_empty(len(blocks), 7 if upright else 4, dtype=torch.float16)
    of_cells[:, 0], of_cells[:, 1] = (areas / (9 * side**2)).log1p(), dot(normals, normals).sqrt()
    if relief is not None:
        of_cells[:, 5], of_cells[:, 6] = relief / side, blocks[:, 8]

    statistics = of_cells.index_select(0, grid.cell_of)
    for rows in chunks(statistics):
        normal, cells = facets.normals[rows], grid.cell_of[rows]
        offset = (facets.centroids[rows] - centres.index_select(0, cells)).div_(side).float()
        statistics[rows, 2] = dot(normals.index_select(0, cells), normal)
        statistics[rows, 3] = dot(offset, normal)
        if upright:
            statistics[rows, 4] = offset[:, 2]
    return statistics


def _color_statistics(grid: CellGrid, colors: Tensor) -> Tensor:
    """The columns of `own_colors`, over the textured faces in each face's block."""
    terms = colors.float()
    terms[:, -2] = terms[:, -2].square() + brightness(terms).square()
    blocks = pool_blocks(terms, grid)
    means = blocks.div_(blocks[:, -1:].clamp(min=1)).float()
    variance = means[:, -2] - brightness(means).square()
    statistics = _with_deviation(means[:, :-2], variance, means[:, -1]).half()
    return statistics.index_select(0, grid.cell_of)


def _height_gaps(columns: CellGrid, facets: Facets, length: float) -> Tensor:
    """[F,2]: how far each face is above the lowest and below the highest in nearby columns."""
    height = facets.centroids[:, 2] / length
    signed = torch.stack([height, -height], dim=1)
    lowest = pool_blocks(signed, columns, "min").index_select(0, columns.cell_of)
    return signed.sub_(lowest).float().log1p_().half()
