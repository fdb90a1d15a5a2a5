"""Colour spread and object parts, on shapes whose values are known."""

import numpy as np
import pytest
import torch
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from meshseg.preparation.color_spread import color_spread, spread_terms
from meshseg.preparation.geodesic import geodesic_profile
from meshseg_kernels import CellGrid


def spread_in_one_cell(greys, heights, textured):
    """Of grey faces with no contrast."""
    zeros = torch.zeros_like(greys)
    colors = torch.stack([greys, greys, greys, zeros, zeros, zeros + 1], 1) * textured[:, None]
    grid = CellGrid.build(torch.zeros(len(greys), 3, dtype=torch.int32))
    relief = heights[textured if textured.any() else ~textured].double().std(correction=0)[None]
    return color_spread(spread_terms(colors, 3, heights), grid, relief).double()


@given(st.integers(0, 2**32 - 1))
def test_the_spread_is_that_of_the_textured_faces(seed):
    random = np.random.default_rng(seed)
    greys, heights, textured = random.random(40), 9 * random.random(40), random.random(40) < 0.7
    found = spread_in_one_cell(
        *map(torch.tensor, (np.float32(greys), np.float32(heights), textured))
    )
    light, heights = np.log(greys[textured] + 0.05), heights[textured]
    deviation, centred = light.std() + 0.02, light - light.mean()
    expected = {
        0: centred / deviation,
        1: np.mean(centred**3) / deviation**3,
        2: np.log(deviation / 0.02),
        6: np.mean(centred * heights) / (heights.std() + 0.1),
    }
    for column, values in expected.items():
        assert np.allclose(found[textured, column], values, atol=5e-3)
    assert not found[~textured, 0].any()


def test_a_block_without_texture_has_no_spread():
    assert not spread_in_one_cell(torch.rand(5), torch.rand(5), torch.zeros(5).bool()).any()


def test_parts_find_the_tips_of_a_rod_in_any_pose_and_size():
    ball = trimesh.creation.icosphere(3)
    rod, faces = torch.tensor(ball.vertices * [1, 1, 8]), torch.tensor(ball.faces)
    profile = geodesic_profile(rod, faces, parts=True).float()
    along = rod[faces][..., 2].mean(dim=1).abs() / 8
    remoteness = profile[:, 20]  # from 0 at the object's middle to 1 at its tips
    assert remoteness[along > 0.97].min() > 0.85 and remoteness[along < 0.1].max() < 0.2
    moved = geodesic_profile(100 * rod[:, [2, 0, 1]] + 7, faces, parts=True).float()
    assert (moved - profile).abs().mean() == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(
    "vertices", [torch.zeros(6, 3), torch.eye(6, 3) + torch.arange(6)[:, None]]
)
def test_parts_are_finite_for_loose_pieces_and_for_no_area(vertices):
    faces = torch.arange(6).view(2, 3)
    assert geodesic_profile(vertices.double(), faces, parts=True).isfinite().all()
