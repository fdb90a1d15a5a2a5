"""The model that training starts from: a fresh one, or an earlier one on new classes."""

import torch
from torch import Tensor

from meshseg.errors import InputError
from meshseg.face_classifier import FaceClassifier, face_features
from meshseg.mesh.classes import ClassTable, plain_name
from meshseg.model import Model
from meshseg.preparation.augmentation import augment
from meshseg.preparation.batch import make_batch
from meshseg.settings import Settings
from meshseg.training.sampling import WindowSampler
from meshseg.training.survey import Survey

_WINDOWS_MEASURED = 256
_FACES_MEASURED = 1 << 18
_SMALLEST_DEVIATION = 1e-3


def fresh_model(settings: Settings, found: Survey, sampler: WindowSampler) -> Model:
    """Random weights. Local features are standardised as the first training windows show them."""
    length = found.face_length(settings)
    local = settings.inputs.features == "local"
    count = max(1, min(_WINDOWS_MEASURED, _FACES_MEASURED // sampler.window_faces)) if local else 1
    windows, _, seeds = sampler.examples([range(count)])[0]
    windows = augment(windows, settings, seeds)
    features = make_batch(windows, settings, length).inputs.features
    of_faces = torch.empty(0, 0)
    if settings.recipe.classifier_share:
        of_faces = face_features(windows, slice(None), settings.inputs)
    torch.manual_seed(settings.seed)
    model = Model(settings, found.classes, length, features.shape[1], of_faces.shape[1])
    if local:
        _standardise(model, features)
    if model.classifier is not None:
        _standardise(model.classifier.requires_grad_(False), of_faces)
    return model


def _standardise(reader: Model | FaceClassifier, features: Tensor) -> None:
    deviation, mean = torch.std_mean(features, dim=0, correction=0)
    reader.feature_mean.copy_(mean)
    reader.feature_scale.copy_(1 / deviation.where(deviation > _SMALLEST_DEVIATION, 1))


def adopt_weights(model: Model, source: Model) -> None:
    """Copy `source` into `model`. In each head, classes of the same name keep their rows."""
    state, earlier = model.state_dict(), source.state_dict()
    new_rows, old_rows = _shared_classes(model.classes, source.classes)
    last_layer = [name for name, _ in model.named_modules() if name.startswith("network.head")][-1]
    both = model.classifier is not None and source.classifier is not None
    left_out = ("vote_strength", "classifier.share" if both else "classifier.")
    for name in sorted(state.keys() | earlier.keys()):
        if name.startswith(left_out):
            continue
        # The first dimension that has to agree:
        first = int(name.startswith((last_layer, "classifier.head")))
        if (
            name not in state
            or name not in earlier
            or state[name].shape[first:] != earlier[name].shape[first:]
        ):
            raise InputError(
                f"--from: the model does not fit these settings and tiles ({name} differs); keep "
                "its network, inputs and up settings, and give it texture only if it had texture"
            )
        if first:
            state[name][new_rows] = earlier[name][old_rows].cpu()
        else:
            state[name].copy_(earlier[name])


def _shared_classes(new: ClassTable, old: ClassTable) -> tuple[list[int], list[int]]:
    old_rows = {plain_name(name): row for row, name in enumerate(old.names)}
    names = [plain_name(name) for name in new.names]
    new_rows = [row for row, name in enumerate(names) if name in old_rows]
    return new_rows, [old_rows[names[row]] for row in new_rows]
