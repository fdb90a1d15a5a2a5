"""The settings that are left to the data, and the rules that read them off it."""

import math
from collections import Counter

from meshseg.settings import Settings, overridden
from meshseg.training.survey import Survey

_AGREEING_SHARE = 0.7
_SIZE_SPREAD = 4
_LARGEST_OBJECT = 8192  # faces
_WHOLE_TILE_MARGIN = 1.5  # tiles this much larger than the largest trained on still go in whole
_TILE_NOISE, _RECAPTURED_NOISE, _OBJECT_NOISE, _FEW_TILES = 0.5, 0.25, 0.1, 16
_MOST_DECAY, _LEAST_DECAY, _OBJECT_DECAY, _FEW_FACES = 1.5, 0.05, 0.2, 400_000
_MOST_CLASSIFIER_SHARE, _LEAST_CLASSIFIER_SHARE = 0.7, 0.1
_COLOR_VOTE = 1.4
_MOST_RECAPTURED_FACES, _MOST_RECAPTURED_TILES = 6_000_000, 1000


def settled(settings: Settings, found: Survey) -> Settings:
    """`settings` with all that was left to the data filled in, and unused branches turned off."""
    inputs = settings.inputs
    wanted = settings.model == "mamba" or settings.transformer.texture != "none"
    appearance = inputs.appearance and wanted and any(t.has_appearance for t in found.training)
    largest = max(tile.label_counts.total() for tile in found.training)
    ((up, votes),) = Counter(tile.up for tile in found.training).most_common(1)
    up = up if votes >= _AGREEING_SHARE * len(found.training) else "none"
    up = up if settings.up == "auto" else settings.up
    lengths = [tile.face_length for tile in found.training if tile.face_length]
    mixed_sizes = up == "none" and max(lengths) > _SIZE_SPREAD * min(lengths)
    whole = inputs.whole_objects
    if whole is None:
        whole = up == "none" and largest <= _LARGEST_OBJECT
    window, batch = inputs.window_faces, settings.recipe.batch_windows
    whole_tile = max(16, int(_WHOLE_TILE_MARGIN * largest))
    if whole and window is not None and window < whole_tile:  # a step keeps its size in faces
        window, batch = whole_tile, max(min(batch, 2), batch * window // largest)
    recapturable = inputs.features == "local" and not whole and (appearance or up != "none")
    recaptures = settings.augmentation.recaptures if recapturable else 0
    vote = settings.recipe.color_vote
    if vote is None:
        of_faces = inputs.features == "local" and inputs.sample_spacing is None
        vote = _COLOR_VOTE if of_faces and not whole else 0.0
    changes: dict = {
        "up": up,
        "unit_area": mixed_sizes if settings.unit_area is None else settings.unit_area,
        "inputs": {
            "appearance": appearance,
            "whole_objects": whole,
            "window_faces": window or whole_tile,
        },
        "augmentation": {"recaptures": recaptures},
        "recipe": {"batch_windows": batch, "color_vote": vote if appearance else 0.0},
    }
    if not appearance:
        changes |= {"transformer": {"texture": "none"}, "mamba": {"texture_heads": 0}}
    if inputs.sample_spacing is not None:  # a sample has one colour and no edges
        changes["mamba"] = {"texture_heads": 0, "neighbour_mixing": False}
    return _regularised(overridden(settings, changes), found)


def _regularised(settings: Settings, found: Survey) -> Settings:
    """Guards against learning the tiles by heart, which little data invites."""
    inputs, changes = settings.inputs, settings.augmentation
    noise, decay = changes.feature_noise, settings.recipe.weight_decay
    share, few = settings.recipe.classifier_share, min(1, _FEW_FACES / sum(found.class_counts()))
    if noise is None:
        most = _RECAPTURED_NOISE if changes.recaptures else _TILE_NOISE
        most = _OBJECT_NOISE if inputs.whole_objects and inputs.object_parts else most
        noise = round(most * min(1, math.sqrt(_FEW_TILES / len(found.training))), 3)
    if decay is None:
        decay = max(_LEAST_DECAY, _MOST_DECAY * few)
        decay = _OBJECT_DECAY if inputs.whole_objects else round(decay, 3)
    if share is None:
        share = round(_MOST_CLASSIFIER_SHARE * few, 3)
        if share < _LEAST_CLASSIFIER_SHARE or inputs.whole_objects or inputs.features != "local":
            share = 0.0
    recipe = {"weight_decay": decay, "classifier_share": share}
    return overridden(settings, {"augmentation": {"feature_noise": noise}, "recipe": recipe})


def recaptures_of(settings: Settings, found: Survey, processes: int = 1) -> int:
    """Of each training tile. Much data has its own variety, and copies would fill the disk."""
    faces = sum(tile.label_counts.total() for tile in found.training)
    room = min(_MOST_RECAPTURED_FACES // faces, _MOST_RECAPTURED_TILES // len(found.training))
    if settings.steps and settings.inputs.window_faces:  # a short run would not get round to them
        windows = settings.steps * settings.recipe.batch_windows * processes
        room = min(room, windows * settings.inputs.window_faces // faces)
    return min(settings.augmentation.recaptures, room)
