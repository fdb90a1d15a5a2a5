"""Scoring a model on the validation tiles, and checking that its classifier and vote do no harm."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from meshseg.color_vote import ColorVote
from meshseg.distributed import World
from meshseg.model import Model
from meshseg.preparation.tile import Tile
from meshseg.scores import Confusion
from meshseg.settings import RecipeSettings

# The share of its error by which a setting may trail a weaker one on a few tiles, by chance.
_CLASSIFIER_LUCK, _VOTE_LUCK = 0.06, 0.02


def validate(
    model: Model, tiles: Sequence[Tile], ignored: Sequence[int], world: World
) -> dict[str, Any]:
    """Scores of `model`, predicting as it will for users. Each tile goes to one process.

    This also sets the face classifier's share and the colour vote's strength: each is the
    settings', or half or none of it.
    """
    recipe, ids = model.settings.recipe, np.array(model.classes.ids)
    shares = _tried(None if model.classifier is None else recipe.classifier_share)
    strengths = _tried(recipe.color_vote)
    if model.classifier is not None:
        model.classifier.share.fill_(shares[0])

    @torch.inference_mode()
    def confusions_of(tile: Tile) -> list[Confusion]:
        assert tile.labels is not None and tile.areas is not None
        confusions, areas = [], tile.areas.double().numpy()
        for probabilities in _predictions(model, tile, shares, strengths):
            confusions.append(Confusion())
            confusions[-1].add(
                tile.labels.numpy(), ids[probabilities.argmax(1).numpy(force=True)], areas
            )
        return confusions

    def chosen(options: Sequence[tuple[float, float]], luck: float) -> tuple[float, float]:
        return options[
            first_within_luck([selection_score(scores[o], recipe) for o in options], luck)
        ]

    by_option = zip(*world.map(confusions_of, tiles), strict=True)
    scores = {
        option: Confusion.pooled(parts).scores(model.classes, ignored)
        for option, parts in zip(itertools.product(shares, strengths), by_option, strict=True)
    }
    for_each_share = [chosen([(share, s) for s in strengths], _VOTE_LUCK) for share in shares]
    share, strength = chosen(for_each_share, _CLASSIFIER_LUCK)
    if model.classifier is not None:
        model.classifier.share.fill_(share)
    if model.vote_strength is not None:
        model.vote_strength.fill_(strength)
    return scores[share, strength]


def _tried(most: float | None) -> list[float]:
    return [most, most / 2, 0.0] if most else [0.0]


def _predictions(
    model: Model, tile: Tile, shares: Sequence[float], strengths: Sequence[float]
) -> Iterator[Tensor]:
    """Probabilities for each share and, within it, each strength. `model` has the first share."""
    tile = tile.to(model.preparing_device)
    blended = of_network = model.network_probabilities(tile)
    if model.classifier is not None:
        blended = model.classifier.blend_(of_network.clone(), tile, model.settings.inputs)
    vote = ColorVote(tile, model.face_length) if strengths[0] else None
    for share in shares:
        probabilities = of_network.lerp(blended, share / shares[0]) if share else of_network
        for strength in strengths:
            yield vote(probabilities, strength) if vote else probabilities


def selection_score(scores: dict[str, Any], recipe: RecipeSettings) -> float:
    weighting, measure = recipe.select_by.split(".")
    return scores[weighting][measure]


def first_within_luck(scores: Sequence[float], luck: float) -> int:
    """The first of `scores`, out of 1, that is not clearly below the best."""
    return next(n for n, score in enumerate(scores) if 1 - score <= (1 + luck) * (1 - max(scores)))
