"""Fitting the face classifier. It comes before the network's first step, on the CPU."""

import copy
import math
import time

import numpy as np
import torch
from torch import Tensor

from meshseg.distributed import World
from meshseg.face_classifier import FaceClassifier, face_features
from meshseg.preparation.features import standardised
from meshseg.settings import RecipeSettings, Settings
from meshseg.training.learner import adamw, class_weights, learning_rate
from meshseg.training.sampling import WindowSampler
from meshseg.training.survey import Survey
from meshseg_models.losses import focal_loss

_MOST_STEPS, _STEPS_A_MINUTE = 1500, 1000  # a longer fit learns the tiles by heart
_BATCH_FACES, _MOST_FACES = 1024, 1 << 19
_DECAY, _NOISE, _HIDDEN_SHARE = 0.5, 0.25, 0.1


def fit_classifier(
    classifier: FaceClassifier,
    sampler: WindowSampler,
    found: Survey,
    settings: Settings,
    world: World,
) -> float:
    """Fit in the first process and share the weights. Returns the seconds that it took."""

    def fitted() -> tuple[dict[str, Tensor], float]:
        started, pupil = time.monotonic(), copy.deepcopy(classifier).requires_grad_()
        _fit(pupil, *_drawn_faces(sampler, found, settings), found, settings)
        return pupil.state_dict(), time.monotonic() - started

    weights, seconds = world.once(fitted)
    classifier.load_state_dict(weights)
    return seconds


def _steps(settings: Settings) -> int:
    """A very short run gets a short fit."""
    allowed = _STEPS_A_MINUTE * settings.minutes if settings.minutes else settings.steps
    return min(_MOST_STEPS, math.ceil(allowed or _MOST_STEPS))


def _drawn_faces(
    sampler: WindowSampler, found: Survey, settings: Settings
) -> tuple[Tensor, Tensor]:
    """The features and targets of labelled faces, drawn evenly from all tiles and their copies."""
    random = np.random.default_rng([settings.seed, 3])
    wanted = min(_MOST_FACES, _steps(settings) * _BATCH_FACES)
    labelled = np.array([found.labelled_faces(tile) for tile in found.training])
    features, targets = [], []
    counts = random.multinomial(wanted, labelled / labelled.sum())
    for captures, count in zip(sampler.tiles, counts, strict=True):
        of_tile = sampler.targets(captures[0], np.arange(len(captures[0])))
        drawn = random.choice(np.flatnonzero(of_tile >= 0), count)
        for capture, faces in zip(captures, np.array_split(drawn, len(captures)), strict=True):
            if len(faces):
                faces.sort()
                features.append(face_features(capture, torch.from_numpy(faces), settings.inputs))
                targets.append(torch.from_numpy(of_tile[faces]))
    return torch.cat(features), torch.cat(targets)


@torch.enable_grad()
def _fit(
    classifier: FaceClassifier, features: Tensor, targets: Tensor, found: Survey, settings: Settings
) -> None:
    recipe, steps = settings.recipe, _steps(settings)
    alpha = class_weights(found.class_counts(), recipe.class_weight_power)
    optimizer = adamw(classifier, _DECAY)
    torch.manual_seed(settings.seed)
    for step in range(steps):
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(RecipeSettings(), step / steps)
        rows = torch.randint(len(targets), (_BATCH_FACES,))
        truth, batch = targets[rows], features.index_select(0, rows)
        batch = standardised(batch, classifier.feature_mean, classifier.feature_scale)
        logits = classifier(_noisy(batch))
        losses = focal_loss(
            logits, truth, alpha=alpha, gamma=0, label_smoothing=recipe.label_smoothing
        )
        (losses.sum() / alpha[truth].sum()).backward()
        optimizer.step()
        optimizer.zero_grad()


def _noisy(features: Tensor) -> Tensor:
    features = features.add(torch.randn_like(features), alpha=_NOISE)
    return features.mul_(torch.rand_like(features).ge_(_HIDDEN_SHARE)).div_(1 - _HIDDEN_SHARE)
