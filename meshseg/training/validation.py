"""Scoring a model on the validation tiles, and checking that its face classifier does no harm."""

from collections.abc import Sequence
from typing import Any

import torch

from meshseg.distributed import World
from meshseg.model import Model, Prediction
from meshseg.preparation.tile import Tile
from meshseg.scores import Confusion
from meshseg.settings import RecipeSettings

_LUCK = 0.06  # the share of its error by which a blend may trail another on a few tiles, by chance


def validate(
    model: Model, tiles: Sequence[Tile], ignored: Sequence[int], world: World
) -> dict[str, Any]:
    """Scores of `model`, predicting as it will for users. Each tile goes to one process.

    This also sets the face classifier's share: the settings', or half or none of it.
    """
    classifier, recipe = model.classifier, model.settings.recipe
    most = recipe.classifier_share or 0.0
    fractions = [0.0] if classifier is None else [1.0, 0.5, 0.0]
    if classifier is not None:
        classifier.share.fill_(most)

    @torch.inference_mode()
    def confusions_of(tile: Tile) -> list[Confusion]:
        assert tile.labels is not None and tile.areas is not None
        blended = of_network = model.network_probabilities(tile)
        if classifier is not None:
            blended = classifier.blend_(of_network.clone(), tile, model.settings.inputs)
        confusions = [Confusion() for _ in fractions]
        for fraction, confusion in zip(fractions, confusions, strict=True):
            probabilities = of_network.lerp(blended, fraction)
            labels = Prediction(probabilities.cpu().numpy(), model.classes).labels
            confusion.add(tile.labels.numpy(), labels, tile.areas.double().numpy())
        return confusions

    by_share = zip(*world.map(confusions_of, tiles), strict=True)
    scores = [Confusion.pooled(parts).scores(model.classes, ignored) for parts in by_share]
    chosen = first_within_luck([selection_score(entry, recipe) for entry in scores])
    if classifier is not None:
        classifier.share.fill_(most * fractions[chosen])
    return scores[chosen]


def selection_score(scores: dict[str, Any], recipe: RecipeSettings) -> float:
    weighting, measure = recipe.select_by.split(".")
    return scores[weighting][measure]


def first_within_luck(scores: Sequence[float]) -> int:
    """The first of `scores`, out of 1, that is not clearly below the best."""
    return next(n for n, score in enumerate(scores) if 1 - score <= (1 + _LUCK) * (1 - max(scores)))
