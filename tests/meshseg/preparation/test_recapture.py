"""Copies of a tile with other light and relief."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from meshseg.preparation.recapture import recaptured
from meshseg.preparation.tile import TileSettings, prepare_tile
from meshseg.settings import Settings
from tests.support.towns import town

UPRIGHT = TileSettings.of(Settings(up="z"), 2.0)


@pytest.fixture(scope="module")
def tile():
    return prepare_tile(town(), UPRIGHT, labelled=True)


@settings(max_examples=10)
@given(st.integers(0, 2**32 - 1))
def test_a_recapture_keeps_the_plan_and_stretches_all_heights_alike(tile, seed):
    copy = recaptured(tile, UPRIGHT, np.random.default_rng(seed))
    before, after = tile.vertices[::17], copy.vertices[::17]
    assert torch.allclose(torch.pdist(after[:, :2]), torch.pdist(before[:, :2]))
    stretch = after[:, 2].std() / before[:, 2].std()
    assert 0.5 <= stretch <= 2
    assert torch.allclose(after[:, 2].diff(), stretch * before[:, 2].diff())
    for name in ("faces", "labels", "positions", "texel_offsets"):
        assert torch.equal(getattr(copy, name), getattr(tile, name))


def test_surroundings_follow_the_new_colours_and_heights(tile):
    copy = recaptured(tile, UPRIGHT, np.random.default_rng(0))
    means = torch.segment_reduce(copy.texels.float(), "mean", offsets=copy.texel_offsets) / 255
    assert torch.allclose(copy.color_context[:, 0, :4].float(), means, atol=2e-3)
    assert not torch.allclose(tile.color_context[:, 0, :4].float(), means, atol=2e-3)
    above_lowest, stretch = -2, copy.vertices[:, 2].std() / tile.vertices[:, 2].std()
    heights = [t.shape_context[:, above_lowest].float().expm1().max() for t in (tile, copy)]
    assert abs(stretch - 1) > 0.1 and abs(heights[1] / heights[0] - stretch) < 0.02


def test_without_an_up_only_colours_change():
    loose = replace(UPRIGHT, up="none")
    tile = prepare_tile(town(), loose)
    copy = recaptured(tile, loose, np.random.default_rng(0))
    assert torch.equal(copy.shape_context, tile.shape_context)
    assert not torch.equal(copy.texels, tile.texels)
